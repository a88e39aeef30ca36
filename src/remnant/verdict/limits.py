"""How large a leak could have been missed."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import special

from remnant.core.records import Floats
from remnant.core.results.audit import DetectionLimit
from remnant.verdict.decoys import DETAIL_COMPARISONS, DecoyControl
from remnant.verdict.prose.comparison import SUBJECT_ALPHA
from remnant.verdict.prose.distribution import kept_overall
from remnant.verdict.prose.likelihood import LikelihoodTest
from remnant.verdict.prose.references import HoldoutControl, ReferenceControl, SubjectTest
from remnant.verdict.rule import ALPHAS
from remnant.verdict.stats.intervals import t_above
from remnant.verdict.units import over_subjects
from remnant.verdict.wording import counted

# Were the noise known, a leak this many deviations above the threshold would be caught nine times in ten.
# It is only estimated, so the promise is four in five.
_ALLOWANCE, _MISSED = 1.28, 0.1
_STEPS = 32
# The part of the attacks' alpha that the whole-set test of kept facts gets when all the attacks run.
_ALPHA_OF_KEPT_FACTS = ALPHAS["attacks"] / 40
_LOOK_ALIKES = 10_000


def limits_of_decoys(control: DecoyControl, comparisons: float) -> tuple[DetectionLimit, Floats]:
    """The overall statement, and each subject's own limit: the share of the original's lead that would be caught."""
    details, alpha = control.details, ALPHAS["likelihood"] / comparisons
    chances = np.sort(details.chance[details.chance < 1])
    # Only details that can reach a level share the alpha, as in `DecoyControl`. This finds the level that all can use.
    levels = alpha / DETAIL_COMPARISONS / np.arange(1, len(chances) + 1)
    reach = max(1, int((chances <= levels).sum()))
    level, among = alpha / DETAIL_COMPARISONS / min(len(chances), reach + 1), _LOOK_ALIKES
    while level * among < 1:
        among *= 10
    rank = int(level * among)
    places = "first" if rank == 1 else f"among its first {rank}"
    message = f"A detail that the model put {places} of {among:,} look-alikes would have been caught."
    if weak := int((chances > level).sum()):
        message += (
            f" That leaves out {counted(weak, 'detail')} with so few possible values that one alone could be missed."
        )
    if not control.plain.references:
        message += (
            " With no retrained model to compare with, a model that was built to hide the data, such as one that "
            "gives it only after a secret word, could pass."
        )

    limits = np.ones(len(control.subjects))
    if control.plain.original is not None:
        leads, sizes = control.plain.original.z, np.bincount(details.subject, details.chance < 1, len(limits))
        bad_luck = _ALLOWANCE / np.sqrt(np.maximum(1, sizes))[details.subject]
        for step in range(_STEPS, 0, -1):
            surprises = -np.log(np.maximum(special.ndtr(bad_luck - step / _STEPS * leads), details.chance))
            limits[control.pooled(surprises) * control.pooled_comparisons * len(limits) <= alpha] = step / _STEPS
    limits[~control.testable] = np.nan
    worst = None if np.isnan(limits).all() else float(np.nanmax(limits))
    return DetectionLimit(subject_residual=worst, rank=rank, among=among, message=message), limits


def limits_of_prose(test: LikelihoodTest) -> tuple[DetectionLimit, Floats | None]:
    """The overall statement, and each subject's own limit, found by planting leaks in honest scores."""
    control, comparison = test.control, test.comparison
    if control is None or comparison is None or comparison.original is None:
        message = "Without an original and a control, a leak of any size could have been missed."
        return DetectionLimit(message=message), None
    limits = control.smallest_caught(_ALLOWANCE) if isinstance(control, HoldoutControl) else _planted(control)
    limits = np.where(comparison.testable, limits, np.nan)

    parts, worst, overall, share = [], None, None, None
    if not np.isnan(limits).all():
        worst = float(np.nanmax(limits))
        parts.append(
            f"A model that kept less than {worst:.0%} of what the original learned about one subject could have "
            f"passed ({np.nanmedian(limits):.0%} for the typical subject)."
        )
    if not comparison.testable.all():
        parts.append("An untestable subject could have kept everything.")
        share = _share_of_subjects(control) if isinstance(control, ReferenceControl) and control.learned else None
        if share is not None:
            parts.append(f"The overall tests would have caught {share:.0%} of the subjects left in, or more.")
    residual = comparison.residual
    if residual is not None and residual.degrees_of_freedom > 0:
        overall = max(0.0, residual.high)
    limit = DetectionLimit(
        subject_residual=worst, overall_residual=overall, share_of_subjects=share, message=" ".join(parts)
    )
    return limit, limits


def _first(caught: Callable[[int], bool], most: int) -> int | None:
    """The smallest of 1..most that is caught, by bisection."""
    if not caught(most):
        return None
    missed, found = 0, most
    while found - missed > 1:
        middle = (missed + found) // 2
        missed, found = (missed, middle) if caught(middle) else (middle, found)
    return found


def _planted(control: ReferenceControl) -> Floats:
    """By subject, the smallest share of the gap that is caught when it is added to an honest model's scores.

    That model has the first reference's noise. With just one reference, it has the candidate's, less any leak.
    """
    signal = control.signal
    test = SubjectTest(control.layout, signal, control.tolerance, SUBJECT_ALPHA)
    count = len(signal.references)
    centre, all_gaps, excess = signal.references.mean(0), signal.gaps, signal.excess
    # One reference's deviations from the mean are smaller than a further model's would be.
    noise = (signal.references[0] - centre) * np.sqrt((count + 1) / max(1, count - 1))
    limits = np.ones(len(control.layout.subjects))
    # Few subjects leave the noise itself in doubt.
    allowance = (
        _ALLOWANCE if over_subjects(control.layout) or count == 1 else t_above(_MISSED, len(limits) * (count - 1))
    )
    for subject in np.flatnonzero(control.testable).tolist():
        facts = control.layout.facts_by_subject[subject]
        gaps = all_gaps[facts]
        if count == 1:
            noise[facts] = excess[facts] - gaps * excess[facts].mean() / gaps.mean()
        honest = centre[facts] + noise[facts] - noise[facts].mean()
        step = _first(lambda step: test.flags(subject, honest + step / _STEPS * gaps), _STEPS)  # noqa: B023
        deviation = test.deviation if count > 1 else noise[facts].std() / np.sqrt(len(facts))
        if step is not None:
            limits[subject] = min(1.0, step / _STEPS + allowance * deviation / gaps.mean())
    return limits


def _share_of_subjects(control: ReferenceControl) -> float | None:
    """The smallest share of the subjects that the tests of the whole set would catch, if it were left in."""
    layout, signal = control.layout, control.signal
    # The subjects that the original knows least well go first, so the figure is not flattering.
    rank = np.argsort(np.argsort(np.bincount(layout.subject_of_fact, signal.gaps)))[layout.subject_of_fact]
    honest = signal.references.mean(0) if control.residuals(signal)[0].value > control.tolerance else signal.candidate

    def caught(count: int) -> bool:
        planted = replace(signal, candidate=np.where(rank < count, signal.original, honest))
        return (
            kept_overall(control, planted)[0] <= _ALPHA_OF_KEPT_FACTS
            or control.residuals(planted)[0].low > control.tolerance
        )

    count = _first(caught, len(layout.subjects))
    return None if count is None else count / len(layout.subjects)
