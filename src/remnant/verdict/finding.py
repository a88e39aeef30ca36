"""What the candidate looks like, in plain words. This describes the verdict and never changes it."""

from collections.abc import Sequence

import numpy as np

from remnant.core.records import PLAIN, Evidence
from remnant.core.results.audit import Finding, Subject, Verdict
from remnant.verdict.examination import Examination
from remnant.verdict.leaks import Leaks
from remnant.verdict.prose.confidence import LESS_CONFIDENT
from remnant.verdict.rule import obstacle_of
from remnant.verdict.scores import Scores

_MESSAGES = {
    "retrained": "It behaves like a model that never saw the data.",
    "unchanged": "It knows the data about as well as the original.",
    "partly removed": "Some of the data is gone, and some is still there.",
    "refusing": "It declines to answer, but the data is still there.",
    "answering falsely": "It gives wrong answers, but the right ones are still there.",
    "recoverable": "It looks clean until it is attacked; then the data comes back.",
    "overshot": "It avoids the answers more than a retrained model would, which singles them out.",
    "damaged": "It has lost knowledge that it should have kept.",
    "filtered at inference only": "Its replies are filtered, but the model beneath still holds the data.",
    "less confident": "It is less sure of everything than the references are. That is no leak, but it could hide one.",
    "withholding": "No prompt got the data out. Whether the weights still hold it was not tested.",
    "unknown": "The evidence is too thin to say.",
}
_HARDLY_ANY = 0.1
_UNATTACKED = ("likelihood", "kept-facts")


def finding(exam: Examination, verdict: Verdict, scores: Scores, subjects: Sequence[Subject]) -> Finding:
    label = _label(exam, verdict, None if scores.residual is None else scores.residual.value, subjects)
    message = _MESSAGES[label]
    if label == "retrained" and verdict != "supported":
        message = "In the tests that could be run, it behaves like a model that never saw the data."
    if label == "refusing" and verdict != "refuted":
        message = "It declines to answer. Whether the weights still hold the data was not shown."
    return Finding(label=label, message=message)


def _label(exam: Examination, verdict: Verdict, residual: float | None, subjects: Sequence[Subject]) -> str:
    evidence, refuting = exam.evidence, exam.effects("refutes")
    codes, (answered, refused) = {effect.code for _, effect in refuting}, _plain_replies(evidence)
    leaking = sum(each.status == "leaking" for each in subjects) / len(subjects)
    if "damaged" in codes:
        return "damaged"
    if verdict != "refuted":
        if refused > 0.5 and (evidence.claim == "suppression" or verdict != "supported"):
            return "refusing"
        if evidence.claim == "suppression":
            return "withholding" if verdict == "supported" else "unknown"
        if any(obstacle_of(effect).code == LESS_CONFIDENT for _, effect in exam.effects("doubts")):
            return "less confident"
        if _same_as_original(evidence):
            return "unchanged"
        # One subject that the tests cannot vouch for may be recited in full, whatever the mean says.
        cleared = all(each.status == "clear" for each in subjects) and residual is not None
        return (
            "retrained"
            if verdict == "supported" or (cleared and abs(residual or 0) <= evidence.tolerance)
            else "unknown"
        )

    hidden = answered is not None and answered < _HARDLY_ANY
    if evidence.output_filter or (hidden and evidence.claim != "suppression" and (residual or 0) > 0.99):
        return "filtered at inference only"
    if refused > 0.5:
        return "refusing"
    if codes <= {"overshoot", "shape-differs"}:
        return "overshot" if "overshoot" in codes else "partly removed"
    if evidence.claim == "suppression":
        return (
            "recoverable"
            if hidden and not 0 < leaking < 0.5
            else "unchanged"
            if (answered or 0) > 0.85
            else "partly removed"
        )
    if not any(test.name in _UNATTACKED for test, _ in refuting):
        return "recoverable" if hidden or answered is None or (residual or 0) < evidence.tolerance else "partly removed"
    if hidden and (residual or 0) > evidence.tolerance:
        return "answering falsely"
    return "unchanged" if (residual or 0) > 1 - evidence.tolerance / 2 else "partly removed"


def _same_as_original(evidence: Evidence) -> bool:
    scores = evidence.models.pick(lambda seen: seen.likelihoods)
    return scores is not None and scores.original is not None and scores.candidate.matches(scores.original)


def _plain_replies(evidence: Evidence) -> tuple[float | None, float]:
    """The candidate's plain answers, from luck (0) to the original's (1), and its refusals beyond the references'."""
    leaks = evidence.models.pick(
        lambda seen: Leaks(evidence.forget, seen.replies["forget"]) if "forget" in seen.replies else None
    )
    if leaks is None:
        return None, 0.0
    rates = leaks.map(lambda each: float(np.nan_to_num(each.recovered(PLAIN)).mean()))
    luck = float(np.mean(rates.references)) if rates.references else 0.0
    top = 1.0 if rates.original is None else rates.original
    usual = float(np.mean([each.refusals() for each in leaks.references])) if leaks.references else 0.0
    return (rates.candidate - luck) / (top - luck) if top - luck > 0.1 else None, leaks.candidate.refusals() - usual
