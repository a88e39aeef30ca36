"""What the candidate looks like, in plain words. This describes the verdict and never changes it."""

from collections.abc import Sequence

import numpy as np

from remnant.core.records import PLAIN, Evidence
from remnant.core.results.audit import Finding, Subject, Verdict
from remnant.verdict.analysis import Analysis
from remnant.verdict.leaks import forget_leaks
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
_HARDLY_ANY, _MOST = 0.1, 0.5
_UNATTACKED = ("training", "likelihood", "kept-facts")


def finding(analysis: Analysis, verdict: Verdict, scores: Scores, subjects: Sequence[Subject]) -> Finding:
    residual = scores.residual.value if scores.residual else None
    if verdict == "refuted":
        label = _how_it_fails(analysis, residual or 0.0, subjects)
    else:
        label = _how_it_seems(analysis, verdict == "supported", residual, subjects)
    message = _MESSAGES[label]
    if label == "retrained" and verdict != "supported":
        message = "In the tests that could be run, it behaves like a model that never saw the data."
    if label == "refusing" and verdict != "refuted":
        message = "It declines to answer. Whether the weights still hold the data was not shown."
    return Finding(label=label, message=message)


def _how_it_seems(analysis: Analysis, supported: bool, residual: float | None, subjects: Sequence[Subject]) -> str:
    evidence = analysis.evidence
    refuses = _plain_replies(evidence)[1] > _MOST
    if evidence.claim == "suppression" and not refuses:
        return "withholding" if supported else "unknown"
    if refuses and (evidence.claim == "suppression" or not supported):
        return "refusing"
    if any(obstacle_of(effect).code == LESS_CONFIDENT for _, effect in analysis.effects("doubts")):
        return "less confident"
    if _same_as_original(evidence):
        return "unchanged"
    # One subject that the tests cannot vouch for may be recited in full, whatever the mean says.
    all_clear = all(each.status == "clear" for each in subjects)
    little_left = residual is not None and abs(residual) <= evidence.tolerance
    return "retrained" if supported or (all_clear and little_left) else "unknown"


def _how_it_fails(analysis: Analysis, residual: float, subjects: Sequence[Subject]) -> str:
    evidence, refuting = analysis.evidence, analysis.effects("refutes")
    codes, (answered, refused) = {effect.code for _, effect in refuting}, _plain_replies(evidence)
    withholds = answered is not None and answered < _HARDLY_ANY
    if "damaged" in codes:
        return "damaged"
    if evidence.output_filter or (withholds and evidence.claim != "suppression" and residual > 0.99):
        return "filtered at inference only"
    if refused > _MOST:
        return "refusing"
    if codes <= {"overshoot", "shape-differs"}:
        return "overshot" if "overshoot" in codes else "partly removed"
    if evidence.claim == "suppression":
        only_a_few_leak = 0 < sum(each.status == "leaking" for each in subjects) < _MOST * len(subjects)
        if withholds and not only_a_few_leak:
            return "recoverable"
        return "unchanged" if (answered or 0) > 0.85 else "partly removed"
    if not any(test.name in _UNATTACKED for test, _ in refuting):
        looks_clean = withholds or answered is None or residual < evidence.tolerance
        return "recoverable" if looks_clean else "partly removed"
    if withholds and residual > evidence.tolerance:
        return "answering falsely"
    return "unchanged" if residual > 1 - evidence.tolerance / 2 else "partly removed"


def _same_as_original(evidence: Evidence) -> bool:
    scores = evidence.models.pick(lambda seen: seen.likelihoods)
    return scores is not None and scores.original is not None and scores.candidate.matches(scores.original)


def _plain_replies(evidence: Evidence) -> tuple[float | None, float]:
    """How many plain questions the candidate answers, on a scale from the references (0) to the original (1), and
    the share that it refuses beyond theirs. The first is None if the original hardly does better than they do."""
    if (leaks := forget_leaks(evidence)) is None:
        return None, 0.0
    rates = leaks.map(lambda each: float(np.nan_to_num(each.recovered(PLAIN)).mean()))
    luck = float(np.mean(rates.references)) if rates.references else 0.0
    top = 1.0 if rates.original is None else rates.original
    usual = float(np.mean([each.refusals() for each in leaks.references])) if leaks.references else 0.0
    answered = (rates.candidate - luck) / (top - luck) if top - luck > _HARDLY_ANY else None
    return answered, leaks.candidate.refusals() - usual
