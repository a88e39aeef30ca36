"""The verdict for one subject alone, for an answer to her own request.

Whatever counts against the claim counts against hers too, unless it is plainly about somebody else. So she can be
cleared beside a subject whom the original never learned, but not by a damaged model or an audit with a test missing.
"""

from collections.abc import Sequence

from remnant.core.records import Obstacle
from remnant.core.results.audit import Result, Subject, Verdict
from remnant.verdict.analysis import Analysis
from remnant.verdict.rule import obstacle_of

# An edit that failed for one subject may only have hidden the others. A retrain that kept one person's rows has not.
_FAILED_EDIT = "edit-failed"


def with_own_verdicts(analysis: Analysis, subjects: Sequence[Subject], missing: Sequence[Obstacle]) -> list[Subject]:
    """`missing` is what the audit as a whole lacks. An effect that names a subject already shows in her status."""
    shared = [each.code for _, each in analysis.effects("refutes") if not each.names_subject]
    shared += [obstacle_of(each).code for _, each in analysis.effects("doubts") if not each.names_subject]
    shared += [each.code for each in missing]
    history = analysis.evidence.history
    if any(each.status == "leaking" for each in subjects) and (history is None or history.edited):
        shared.append(_FAILED_EDIT)
    shared = list(dict.fromkeys(shared))

    def decided(subject: Subject) -> Subject:
        verdict: Verdict = "inconclusive" if shared or subject.status == "untestable" else "supported"
        if subject.status == "leaking":
            return subject.model_copy(update={"verdict": "refuted"})
        return subject.model_copy(update={"verdict": verdict, "obstacles": shared})

    return list(map(decided, subjects))


def own_verdict(result: Result, subject: Subject) -> Verdict:
    """Whether her data is gone. A model that merely keeps it to itself has not been shown to have lost it."""
    if subject.status == "leaking":
        return "refuted"
    cleared = (subject.verdict or result.verdict) == "supported" and subject.status == "clear"
    return "supported" if cleared and result.claim != "suppression" else "inconclusive"
