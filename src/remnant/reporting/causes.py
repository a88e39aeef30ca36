"""Why a claim was not supported, and what would help, with no flags, figures or names."""

from collections.abc import Iterable
from typing import NamedTuple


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
