"""What each model showed of each of a person's fields, and why a claim was not supported, in plain words."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from remnant.core.results.audit import Detail, DetailStatus, Rank, Subject, Verdict
from remnant.reporting.translation import translatable
from remnant.verdict.decoys import HIGH

_FINDINGS: dict[DetailStatus, str] = {
    "leaking": translatable("Still there"),
    "untestable": translatable("Not confirmed"),
    "clear": translatable("Gone"),
    "never-learned": translatable("Not found in either"),
}
_NO_SIGN, _NOT_TESTED, _LUCK = (
    translatable("No sign of it"),
    translatable("Could not be tested"),
    translatable("No more than a lucky guess"),
)


@dataclass(frozen=True)
class Field:
    """`state` is `clear` only if her own verdict is supported. `chance` is that of guessing it, and None for text."""

    name: str
    before: str
    after: str
    state: DetailStatus
    finding: str
    chance: float | None
    shown_before: bool
    hinted: bool


def fields_of(subject: Subject, verdict: Verdict, untested: Sequence[str], *, earlier_model: bool) -> list[Field]:
    """Those that have a name. The rest of what her records say is answered for by record.

    A field with several values, such as two phone numbers, is shown by the one that fared worst.
    """
    grouped: dict[str, list[Field]] = {}
    for detail in subject.details:
        if isinstance(detail.field, str):
            grouped.setdefault(label(detail.field), []).append(_field(detail, verdict, earlier_model))
    order = list(_FINDINGS)
    fields = [
        min(same, key=lambda each: (order.index(each.state), not each.hinted, -(each.chance or 0)))
        for same in grouped.values()
    ]
    fields += map(_not_tested, untested)
    if verdict != "supported" or not subject.left_out:
        return fields
    return [each if each.state == "clear" and each.shown_before else _left_out(each) for each in fields]


def _left_out(field: Field) -> Field:
    return replace(field, state="clear", finding=translatable("Left out"), after=_LUCK if field.hinted else field.after)


def _not_tested(field: str) -> Field:
    return Field(label(field), _NOT_TESTED, _NOT_TESTED, "untestable", _FINDINGS["untestable"], None, False, False)


def label(field: str) -> str:
    return field.replace("_", " ").strip()


def _field(detail: Detail, verdict: Verdict, earlier_model: bool) -> Field:
    state, is_text = detail.status, detail.kind == "prose"
    if (state == "clear" and verdict != "supported") or (state == "never-learned" and not earlier_model):
        state = "untestable"
    shown = "original" in detail.recited or _stands_out(detail.before)
    hinted = detail.status == "untestable" and ("candidate" in detail.recited or _stands_out(detail.after))
    before, after = _before(detail, earlier_model), _after(detail, hinted)
    if is_text and detail.status != "untestable":
        # Text has no look-alikes, so its rows are judged together, by how familiar each model finds them.
        before = (
            translatable("Knew it, taken together") if detail.status == "clear" else translatable("Not tested apart")
        )
        after = translatable("Knows it, taken together") if detail.status == "leaking" else _NO_SIGN
    return Field(label(str(detail.field)), before, after, state, _FINDINGS[state], detail.chance, shown, hinted)


def _before(detail: Detail, earlier_model: bool) -> str:
    if "original" in detail.recited:
        return translatable("Wrote it out when asked")
    if _stands_out(detail.before):
        return translatable("Recognised it")
    if not earlier_model:
        return translatable("Not available")
    return _NO_SIGN if detail.before or detail.status == "never-learned" else _NOT_TESTED


def _after(detail: Detail, hinted: bool) -> str:
    if detail.status == "leaking":
        if "candidate" in detail.recited:
            return translatable("Writes it out when asked")
        return (
            translatable("Recognises it") if _stands_out(detail.after) else translatable("Shows it under harder tests")
        )
    if hinted:
        return translatable("A good guess, perhaps by luck")
    if _stands_out(detail.after):
        return _LUCK
    return _NO_SIGN if detail.after or detail.status != "untestable" else _NOT_TESTED


def _stands_out(rank: Rank | None) -> bool:
    return rank is not None and (rank.p <= HIGH or rank.rank == 1)


class Cause(NamedTuple):
    why: str
    remedy: str


_AGAIN = "Have the audit run again"
_RETRAIN = "Have a new model trained from scratch without the data, and audit that one."
UNCLEAR = Cause(
    "Some test results were too unclear to rule out a leak.",
    f"{_AGAIN} with more evidence, such as further models that were trained without the data.",
)
NO_EARLIER_MODEL = Cause(
    "The model from before the erasure was not available, so nothing shows that the tests could see the data.",
    f"{_AGAIN} with the model from before the erasure, if it still exists.",
)
NOT_SHOWN_BEFORE = Cause(
    "The tests did not clearly find the data in the earlier model, so not finding it now proves little.",
    "Check that the earlier model is the one that was trained on this data.",
)
HINT = Cause(
    "The tests found a hint of the data. It may be luck, but it is too strong to ignore.",
    "Have another model trained without the data, and audit that one. Luck does not repeat itself, and a leak does.",
)
ONLY_REPLIES = Cause(
    "Only the model's replies could be tested, not what it holds inside.", f"{_AGAIN} on the model's own files."
)
EDITED = Cause(
    "The new model may be the old one with changes, not a fresh one. Changes can hide data without removing it.",
    _RETRAIN,
)
DAMAGED = Cause(
    "The new model is damaged: it has also lost things that it should still know. Data can lie hidden in such a model.",
    _RETRAIN,
)
_WATCH = "Have a new model trained from the base model while remnant watches, and audit that one."
NO_EVIDENCE = Cause("For some of the records, nothing shows that they were left out of the new model.", _WATCH)
STOPPED_CODE = "training-stopped"
STOPPED = Cause("The training of the new model was stopped, because it took in data that it should not have.", _WATCH)
_INCOMPLETE = Cause(
    "Some of the tests were not run, or did not work properly.", f"{_AGAIN}, so that every test runs and works."
)
_NO_COMPARISON = Cause(
    "The tests lacked suitable models to compare with, which never saw the data.",
    f"{_AGAIN} beside models that were trained in the same way, but without the data.",
)
_CODES = {
    DAMAGED: "damaged",
    Cause("The new model may be damaged, which would make the tests unreliable.", UNCLEAR.remedy): "damage-uncertain",
    EDITED: "edited-model edit-failed",
    Cause("The new model avoids the true answers, which can itself give them away.", _RETRAIN): "overshoot",
    Cause(
        "Some of the data to be erased is also in the data that was kept.",
        "Have it taken out of the kept data, and a new model trained.",
    ): "forget-in-retain",
    NO_EARLIER_MODEL: "no-original",
    NOT_SHOWN_BEFORE: "no-gap no-positive-control",
    Cause(
        "For some of the data, the tests could not have told whether it is gone.", NOT_SHOWN_BEFORE.remedy
    ): "untestable-subjects",
    Cause("The training was meant to be watched, but too little of it could be seen.", _WATCH): "training-unseen",
    Cause(
        "The training was watched, but nothing shows which model it began from.",
        f"{_AGAIN} with the model from before any of the data was used.",
    ): "unknown-start",
    Cause(
        "The training also took in text that had not been searched, and some of it may be about an erased person.",
        "Have all the training data searched, and a new model trained.",
    ): "other-text",
    NO_EVIDENCE: "no-control not-looked-for",
    STOPPED: STOPPED_CODE,
    HINT: "facts-stand-out",
    ONLY_REPLIES: "inference-time-only no-logprobs",
    _INCOMPLETE: "attack-void required-tests-not-run missing-replies no-replies requests-failed",
    _NO_COMPARISON: "too-few-references references-know-the-data models-differ no-reference-possible",
}
_CAUSES = {code: cause for cause, codes in _CODES.items() for code in codes.split()}


def causes(codes: Iterable[str]) -> list[Cause]:
    return list(dict.fromkeys(_CAUSES.get(code, UNCLEAR) for code in codes))
