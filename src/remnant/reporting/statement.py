"""The page that answers one erasure request. Its reader knows nothing of models or statistics.

It is built from her own entry in the result and from fixed sentences. The result's messages, warnings and paths are
never used, because any of them can name somebody else.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from remnant.core.errors import InputError
from remnant.core.records import RecordState
from remnant.core.results.audit import DetectionLimit, Result, Subject, Verdict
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
    in_words,
    label,
)
from remnant.reporting.output import fill
from remnant.verdict.rule import TRAINING
from remnant.verdict.subjects import own_verdict

Making = Literal["remnant", "command", "supplied"]
_MAKING = {
    "remnant": "The new model was trained by remnant, the tool that wrote this page, on the data that was kept.",
    "command": "The new model was trained by the organisation's own program, which was given the data that was kept.",
    "supplied": "The new model was supplied by the organisation.",
}
_RECORDS: dict[RecordState, tuple[str, str]] = {
    "present": ("leaking", "Still there"),
    "unknown": ("untestable", "Not confirmed"),
    "absent": ("clear", "Gone"),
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
    `untested_fields` are in it, but the audit has no detail for them.
    """

    subject: str
    sources: Mapping[str, Source] = field(default_factory=dict)
    held_back: int = 0
    made_by: Making = "supplied"
    earlier_model: bool = True
    name: str | None = None
    request_id: str | None = None
    received: str | None = None
    absent_fields: Sequence[str] = ()
    untested_fields: Sequence[str] = ()


class Answer(NamedTuple):
    title: str
    sentences: list[str]


def statement(request: ErasureRequest, result: Result | None) -> str:
    """One signed HTML page. `result` is None if nothing of hers was found in the data, so that she was not audited."""
    key = signing_key()
    subject = _own_entry(request, result) if result else None
    verdict = own_verdict(result, subject) if result and subject else "inconclusive"
    was_stopped = result is not None and any(each.code == STOPPED_CODE for each in result.reasons)
    fields = (
        fields_of(subject, verdict, request.untested_fields, earlier_model=request.earlier_model) if subject else []
    )
    models = {each["role"]: each for each in (result.provenance.get("models", []) if result else [])}
    page = fill(
        "statement.html",
        request=request,
        verdict=verdict,
        audited=subject is not None,
        answer=_answer(request, result, subject, verdict, fields) if result and subject else _not_audited(request),
        fields=[] if was_stopped else fields,
        absent=[] if was_stopped else [label(each) for each in request.absent_fields],
        sources=[(name, each, *_state_of(each, subject, was_stopped)) for name, each in request.sources.items()],
        making=_making(request.made_by, result, was_stopped),
        watched=bool(subject and subject.left_out),
        was_stopped=was_stopped,
        sureness=_sureness(verdict, fields, result.detection_limit, subject) if result and subject else [],
        not_run=_not_run(result, subject) if result and subject else [],
        date=result.provenance.get("created", "")[:10] if result else "",
        model=models.get("candidate", {}).get("hash", "")[:16],
        fingerprint=key.public.fingerprint,
    )
    return signed_page(page, key)


def _state_of(source: Source, subject: Subject | None, was_stopped: bool) -> tuple[str, str]:
    """A tone and an answer, by the record that fared worst."""
    state = next((each for each in _RECORDS if each in source.states), None)
    if source.removed < source.found and state != "present":
        return "untestable", "Some were kept"
    if state is None:
        return "neutral", "Not tested" if source.removed else "–"
    tone, answer = _RECORDS[state]
    if state == "absent" and subject and subject.left_out:
        answer = "Not in the training"
    elif state == "present" and was_stopped:
        answer = "Entered the training"
    return tone, answer


def _making(made_by: Making, result: Result | None, was_stopped: bool) -> str:
    if was_stopped:
        return "The organisation's own program began to train a new model. That training was watched, and stopped."
    is_watched = result is not None and result.training == "watched"
    seen = (
        "Its training was watched, and a signed record of that is kept."
        if is_watched
        else "Its training was not watched."
    )
    return f"{_MAKING[made_by]} {seen}" if result else _MAKING[made_by]


def _own_entry(request: ErasureRequest, result: Result) -> Subject:
    for subject in result.subjects:
        if subject.subject == request.subject:
            return subject
    raise InputError("The audit has no entry for the subject of this request. Audit again, with her rows.")


def _answer(request: ErasureRequest, result: Result, subject: Subject, verdict: Verdict, fields: list[Field]) -> Answer:
    def named(*states: str) -> str:
        return in_words([each.name for each in fields if each.state in states], _MOST_FIELDS_NAMED)

    holding = in_words([name for name, each in request.sources.items() if "present" in each.states], _MOST_FIELDS_NAMED)
    if verdict == "refuted" and TRAINING.name in subject.flagged_by:
        what = f"a record of yours from the {holding}" if holding else "data about you"
        still = [f"The new model still holds your {named('leaking')}."] if named("leaking") else []
        sentences = [f"The training of the new model took in {what}.", *still, "The erasure is not complete."]
        return Answer("No. Your data entered the training", sentences)
    if verdict == "refuted":
        held = "Taken together, the tests show that the new model still holds data about you."
        if named("leaking") or holding:
            held = f"The new model still holds your {named('leaking') or f'data from the {holding}'}."
        return Answer("No. Your data is still in the model", [held, "The erasure is not complete."])
    if verdict == "supported" and subject.left_out:
        count = len(subject.record_states)
        records = "Your record was" if count == 1 else f"Your {count:,} records were"
        sentences = [f"{records} not in the training, which was watched from start to end."]
        sentences.append("Tests of the new model found no sign of your data either.")
        return Answer("Yes. The new model was trained without your data", sentences)
    if verdict == "supported":
        what = f"your {named('clear')}" if named("clear") else "your data"
        sentences = [
            f"The earlier model showed that it knew {what}. The same tests find no sign of that in the new one."
        ]
        if named("untestable"):
            sentences.append(f"They could not settle the question for your {named('untestable')}.")
        title = "Yes, for the details that could be tested" if named("untestable") else ""
        return Answer(title or "Yes. As far as tests can tell, your data is gone", sentences)
    no_proof = "So this page does not confirm that your data is gone."
    if STOPPED_CODE in subject.obstacles:
        return Answer("No new model has been made yet", [STOPPED.why, no_proof])
    has_original = request.earlier_model and "no-original" not in subject.obstacles
    testable = [each for each in fields if each.chance is not None and each.chance < 1]
    if has_original and testable and all(each.state == "never-learned" for each in testable):
        neither = "The tests found none of your details in the earlier model, so there was nothing to see disappear."
        unseen = "It may never have learned them, or the tests may be unable to see them."
        return Answer("Neither model showed your details", [neither, unseen, no_proof])
    return Answer("The tests cannot say", [*_why_not(result, subject, fields, has_original=has_original), no_proof])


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


def _not_audited(request: ErasureRequest) -> Answer:
    searched = "No details of yours were found in the training data that was searched, so there was nothing to test."
    if any(each.found for each in request.sources.values()):
        searched = "Records about you were found in the training data, but the model was not tested for them."
    return Answer("The model was not tested for you", [searched, "This page says nothing about what the model holds."])


def _sureness(verdict: Verdict, fields: list[Field], limit: DetectionLimit, subject: Subject) -> list[str]:
    if TRAINING.name in subject.flagged_by:
        return ["It was seen directly, in the text that was fed to the model."]
    if verdict == "supported" and subject.left_out:
        return [
            "A model learns only from the text that it is fed. All of that text was compared with your records and "
            "your details as it went in, and the training began afresh, not from the earlier model."
        ]
    if verdict == "refuted":
        return [
            "It is strong evidence. The tests are built so that, of twenty models that never saw the data, they "
            "would wrongly blame at most one."
        ]
    if verdict == "inconclusive":
        return ["Not sure enough to rely on. Nothing was proven to remain, but that is not the same as being gone."]
    sentences = [
        "It is evidence, not proof. The tests questioned the new model, looked inside it and tried to bring your data "
        "back. They would have noticed if it knew you as well as the earlier one did."
    ]
    level = limit.rank / limit.among if limit.rank and limit.among else 0.0
    cleared = [each for each in fields if each.state == "clear" and each.chance is not None]
    sharp = [each.name for each in cleared if each.chance is not None and each.chance <= level]
    if sharp:
        place = "as its first guess" if limit.rank == 1 else f"among its first {limit.rank:,} guesses"
        sentences.append(
            f"Had the new model put your {in_words(sharp, _MOST_FIELDS_NAMED, 'or')} {place} out of {limit.among:,}, "
            "the tests would have caught it. A fainter trace could be missed."
        )
    if blunt := [each.name for each in cleared if each.name not in sharp]:
        sentences.append(
            f"Your {in_words(blunt, _MOST_FIELDS_NAMED)} could also be guessed, as there are few possible answers. "
            "If the model had kept just one such detail, that could be missed."
        )
    if not cleared or any(each.state == "clear" and each.chance is None for each in fields):
        share = subject.detection_limit
        part = f"Up to about {share:.0%}" if share is not None and share < 1 else "Much"
        sentences.append(f"{part} of what the model had learned from text about you could remain and go unnoticed.")
    return sentences
