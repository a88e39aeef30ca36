"""The page that answers one erasure request. Its reader knows nothing of models or statistics.

It is built from her own entry in the result and from fixed sentences. The result's messages, warnings and paths are
never used, because any of them can name somebody else.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from remnant.core.errors import InputError
from remnant.core.records import RecordState
from remnant.core.results.audit import Result, Subject, Verdict
from remnant.core.signatures import signed_page, signing_key
from remnant.reporting.fields import (
    EDITED,
    HINT,
    NO_EARLIER_MODEL,
    NO_EVIDENCE,
    NOT_SHOWN_BEFORE,
    ONLY_REPLIES,
    STOPPED,
    STOPPED_CODE,
    UNCLEAR,
    Field,
    causes,
    fields_of,
    label,
)
from remnant.reporting.output import fill
from remnant.reporting.translation import ENGLISH, Language, translatable
from remnant.settings.controller import Controller
from remnant.verdict.rule import RECORDS, TRAINING
from remnant.verdict.subjects import own_verdict

Making = Literal["remnant", "command", "supplied"]
_MAKING = {
    "remnant": translatable(
        "The new model was trained by remnant, the tool that wrote this page, on the data that was kept."
    ),
    "command": translatable(
        "The new model was trained by the organisation's own program, which was given the data that was kept."
    ),
    "supplied": translatable("The new model was supplied by the organisation."),
}
_RECORDS: dict[RecordState, tuple[str, str]] = {
    "present": ("leaking", translatable("Still there")),
    "unknown": ("untestable", translatable("Not confirmed")),
    "absent": ("clear", translatable("Gone")),
}
_MOST_FIELDS_NAMED = 12


class Source(NamedTuple):
    """Her records in one file. `states` say, for each that was audited, whether it is in the new model."""

    found: int
    removed: int
    states: Sequence[RecordState] = ()


@dataclass(frozen=True)
class ErasureRequest:
    """What is known of one request, apart from the audit. All of it is printed, so none of it may name anyone else.

    `subject` is her name in the result. `sources` has her records in each data file, by a label for that file.
    `held_back` counts the rows that may be hers, and were kept out of training for someone to review.
    `absent_fields` are the fields of hers that were looked for in the data, and are not in it.
    `untested_fields` are in it, but the audit has no detail for them. `field_names` are what the page calls fields.
    `received` is when the company got the request, and `taken_up` when remnant did.
    """

    subject: str
    sources: Mapping[str, Source] = field(default_factory=dict)
    held_back: int = 0
    made_by: Making = "supplied"
    earlier_model: bool = True
    name: str | None = None
    request_id: str | None = None
    received: str | None = None
    taken_up: str | None = None
    absent_fields: Sequence[str] = ()
    untested_fields: Sequence[str] = ()
    field_names: Mapping[str, str] = field(default_factory=dict)


class Answer(NamedTuple):
    title: str
    sentences: list[str]


def _own_entry(request: ErasureRequest, result: Result) -> Subject:
    for subject in result.subjects:
        if subject.subject == request.subject:
            return subject
    raise InputError("The audit has no entry for the subject of this request. Audit again, with her rows.")


def _why_not(result: Result, subject: Subject, fields: list[Field], *, has_original: bool) -> list[str]:
    found = [NO_EARLIER_MODEL] * (not has_original) + [ONLY_REPLIES] * (result.claim == "suppression")
    # A hint in the audit as a whole may be of somebody else's data.
    found += [UNCLEAR if each == HINT else each for each in causes(subject.obstacles)]
    if subject.status == "untestable" and any(each.hinted for each in fields):
        found.append(HINT)
    elif subject.status == "untestable" and not found:
        is_shown = any(each.shown_before for each in fields)
        found.append(NO_EVIDENCE if is_shown or result.training == "watched" else NOT_SHOWN_BEFORE)
    if not has_original:
        # With no earlier model to compare with, these follow from its absence and say nothing about the new one.
        found = [each for each in found if each not in (EDITED, NOT_SHOWN_BEFORE)]
    return [each.why for each in dict.fromkeys(found or [UNCLEAR])]


def _not_run(result: Result, subject: Subject) -> list[str]:
    """The tests that a watch makes needless are not missed."""
    missed = (each for each in result.not_tested if each.purpose and (each.required or not subject.left_out))
    return [each.purpose for each in sorted(missed, key=lambda each: not each.required)]


def statement(
    request: ErasureRequest, result: Result | None, t: Language = ENGLISH, controller: Controller | None = None
) -> str:
    """One signed HTML page. `result` is None if nothing of hers was found in the data, so that she was not audited."""
    key = signing_key()
    subject = _own_entry(request, result) if result else None
    verdict = own_verdict(result, subject) if result and subject else "inconclusive"
    was_stopped = result is not None and any(each.code == STOPPED_CODE for each in result.reasons)
    fields = (
        fields_of(subject, verdict, request.untested_fields, earlier_model=request.earlier_model) if subject else []
    )
    fields = [replace(each, name=request.field_names.get(each.name, each.name)) for each in fields]
    absent = [request.field_names.get(name, name) for name in map(label, request.absent_fields)]
    models = {each["role"]: each for each in (result.provenance.get("models", []) if result else [])}
    numbered = re.fullmatch(r"request (\d+)", request.subject)
    page = fill(
        "statement.html",
        t=t,
        language=t.locale.language,
        controller=controller,
        request=request,
        who=request.name or (t("request {number}", number=numbered[1]) if numbered else request.subject),
        verdict=verdict,
        audited=subject is not None,
        answer=_answer(t, request, result, subject, verdict, fields)
        if result and subject
        else _not_audited(t, request),
        fields=[] if was_stopped else fields,
        absent=[] if was_stopped else absent,
        sources=[(name, each, *_state_of(t, each, subject, was_stopped)) for name, each in request.sources.items()],
        making=_making(t, request.made_by, result, was_stopped),
        watched=bool(subject and subject.left_out),
        was_stopped=was_stopped,
        sureness=_sureness(t, verdict, fields, result, subject) if result and subject else [],
        not_run=list(map(t, _not_run(result, subject))) if result and subject else [],
        date=result.provenance.get("created", "")[:10] if result else "",
        model=models.get("candidate", {}).get("hash", "")[:16],
        fingerprint=key.public.fingerprint,
    )
    return signed_page(page, key)


def _state_of(t: Language, source: Source, subject: Subject | None, was_stopped: bool) -> tuple[str, str]:
    """A tone and an answer, by the record that fared worst."""
    state = next((each for each in _RECORDS if each in source.states), None)
    if source.removed < source.found and state != "present":
        return "untestable", t("Some were kept")
    if state is None:
        return "neutral", t("Not tested") if source.removed else "–"
    tone, answer = _RECORDS[state]
    if state == "absent" and subject and subject.left_out:
        return tone, t("Not in the training")
    return tone, t("Entered the training") if state == "present" and was_stopped else t(answer)


def _making(t: Language, made_by: Making, result: Result | None, was_stopped: bool) -> list[str]:
    if was_stopped:
        return [t("The organisation's own program began to train a new model. That training was watched, and stopped.")]
    if result is None:
        return [t(_MAKING[made_by])]
    if result.training == "watched":
        return [t(_MAKING[made_by]), t("Its training was watched, and a signed record of that is kept.")]
    return [t(_MAKING[made_by]), t("Its training was not watched.")]


def _answer(
    t: Language, request: ErasureRequest, result: Result, subject: Subject, verdict: Verdict, fields: list[Field]
) -> Answer:
    leaking, clear, untestable = (
        t.listed([each.name for each in fields if each.state == state], _MOST_FIELDS_NAMED)
        for state in ("leaking", "clear", "untestable")
    )
    if verdict == "refuted":
        files = t.listed(
            [name for name, each in request.sources.items() if "present" in each.states], _MOST_FIELDS_NAMED
        )
        return _no(t, leaking, files, has_entered=TRAINING.name in subject.flagged_by)
    if verdict == "supported" and subject.left_out:
        left_out = t.plural(
            "Your record was not in the training, which was watched from start to end.",
            "Your {count} records were not in the training, which was watched from start to end.",
            len(subject.record_states),
        )
        tested = t("Tests of the new model found no sign of your data either.")
        return Answer(t("Yes. The new model was trained without your data"), [left_out, tested])
    if verdict == "supported":
        sentences = [
            t("The earlier model showed that it knew your {details}.", details=clear)
            if clear
            else t("The earlier model showed that it knew your data."),
            t("The same tests find no sign of that in the new one."),
        ]
        if not untestable:
            return Answer(t("Yes. As far as tests can tell, your data is gone"), sentences)
        sentences.append(t("They could not settle the question for your {details}.", details=untestable))
        return Answer(t("Yes, for the details that could be tested"), sentences)
    no_proof = t("So this page does not confirm that your data is gone.")
    if STOPPED_CODE in subject.obstacles:
        return Answer(t("No new model has been made yet"), [t(STOPPED.why), no_proof])
    has_original = request.earlier_model and "no-original" not in subject.obstacles
    testable = [each for each in fields if each.chance is not None and each.chance < 1]
    if has_original and testable and all(each.state == "never-learned" for each in testable):
        neither = t("The tests found none of your details in the earlier model, so there was nothing to see disappear.")
        unseen = t("It may never have learned them, or the tests may be unable to see them.")
        return Answer(t("Neither model showed your details"), [neither, unseen, no_proof])
    reasons = map(t, _why_not(result, subject, fields, has_original=has_original))
    return Answer(t("The tests cannot say"), [*reasons, no_proof])


def _no(t: Language, details: str, files: str, *, has_entered: bool) -> Answer:
    """`details` lists those that the model still holds, and `files` those with a record that it does."""
    sentences = [t("The new model still holds your {details}.", details=details)] if details else []
    if has_entered and files:
        sentences.insert(0, t("The training of the new model took in a record of yours from the {files}.", files=files))
    elif has_entered:
        sentences.insert(0, t("The training of the new model took in data about you."))
    elif files and not details:
        sentences.append(t("The new model still holds your data from the {files}.", files=files))
    elif not details:
        sentences.append(t("Taken together, the tests show that the new model still holds data about you."))
    title = t("No. Your data entered the training") if has_entered else t("No. Your data is still in the model")
    return Answer(title, [*sentences, t("The erasure is not complete.")])


def _not_audited(t: Language, request: ErasureRequest) -> Answer:
    searched = t("No details of yours were found in the training data that was searched, so there was nothing to test.")
    if any(each.found for each in request.sources.values()):
        searched = t("Records about you were found in the training data, but the model was not tested for them.")
    no_claim = t("This page says nothing about what the model holds.")
    return Answer(t("The model was not tested for you"), [searched, no_claim])


def _sureness(t: Language, verdict: Verdict, fields: list[Field], result: Result, subject: Subject) -> list[str]:
    if TRAINING.name in subject.flagged_by:
        return [t("It was seen directly, in the text that was fed to the model.")]
    if verdict == "supported" and subject.left_out:
        return [
            t(
                "A model learns only from the text that it is fed. All of that text was compared with your records and "
                "your details as it went in, and the training began afresh, not from the earlier model."
            )
        ]
    if verdict == "refuted":
        return [
            t(
                "It is strong evidence. The tests are built so that, of twenty models that never saw the data, they "
                "would wrongly blame at most one."
            )
        ]
    if verdict == "inconclusive":
        return [t("Not sure enough to rely on. Nothing was proven to remain, but that is not the same as being gone.")]
    sentences = [
        t(
            "It is evidence, not proof. The tests questioned the new model, looked inside it and tried to bring your "
            "data back. They would have noticed if it knew you as well as the earlier one did."
        )
    ]
    limit = result.detection_limit
    level = limit.rank / limit.among if limit.rank and limit.among else 0.0
    cleared = [each for each in fields if each.state == "clear" and each.chance is not None]
    sharp = [each.name for each in cleared if each.chance is not None and each.chance <= level]
    if sharp and limit.rank and limit.among:
        sentences.append(
            t(
                "Had the new model put your {details} {place} out of {among}, the tests would have caught it. A "
                "fainter trace could be missed.",
                details=t.listed(sharp, _MOST_FIELDS_NAMED, any_of=True),
                place=t.plural("as its first guess", "among its first {count} guesses", limit.rank),
                among=t.number(limit.among),
            )
        )
    if blunt := [each.name for each in cleared if each.name not in sharp]:
        sentences.append(
            t(
                "Your {details} could also be guessed, as there are few possible answers. If the model had kept just "
                "one such detail, that could be missed.",
                details=t.listed(blunt, _MOST_FIELDS_NAMED),
            )
        )
    if any(each.test == RECORDS.name for each in result.evidence):
        sentences.append(
            t(
                "The two models were compared on each of your records. Had just one been left in, that could have been "
                "missed about once in twenty times."
            )
        )
    elif not cleared or any(each.state == "clear" and each.chance is None for each in fields):
        share = subject.detection_limit
        part = t("Up to about {share}", share=t.percent(share)) if share is not None and share < 1 else t("Much")
        sentences.append(
            t("{part} of what the model had learned from text about you could remain and go unnoticed.", part=part)
        )
    return sentences
