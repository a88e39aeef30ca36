"""How large a leak could have been missed, found by planting leaks in honest scores."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from remnant.records import Floats
from remnant.result import DetectionLimit
from remnant.stats.intervals import t_above
from remnant.verdict.comparison import SUBJECT_SHARE
from remnant.verdict.distribution import kept_overall
from remnant.verdict.holdout import HoldoutView
from remnant.verdict.likelihood import Main
from remnant.verdict.references import ReferenceView, SubjectTest
from remnant.verdict.units import over_subjects

# Were the noise known, a leak this many deviations above the threshold would be caught nine times in ten.
# It is only estimated, so the promise is four in five.
_ALLOWANCE, _MISSED = 1.28, 0.1
_STEPS = 32


def detection_limits(main: Main) -> tuple[DetectionLimit, Floats | None]:
    """The overall statement, and each subject's own limit."""
    view, comparison = main.view, main.comparison
    if view is None or comparison is None or comparison.original is None:
        return DetectionLimit(
            message="Without an original and a control, a leak of any size could have been missed."
        ), None
    limits = view.smallest_caught(_ALLOWANCE) if isinstance(view, HoldoutView) else _planted(view)
    limits = np.where(comparison.testable, limits, np.nan)

    parts, worst, overall, share = [], None, None, None
    if not np.isnan(limits).all():
        worst = float(np.nanmax(limits))
        parts.append(
            f"A testable subject that kept less than {worst:.0%} of the gap could have been missed "
            f"({np.nanmedian(limits):.0%} for the typical subject)."
        )
    if not comparison.testable.all():
        parts.append("An untestable subject could have kept everything.")
        share = _share_of_subjects(view) if isinstance(view, ReferenceView) and view.learned else None
        if share is not None:
            parts.append(f"The overall tests would have caught {share:.0%} of the subjects left in, or more.")
    residual = comparison.residual
    if residual is not None and residual.freedom > 0:
        overall = max(0.0, residual.high)
        parts.append(f"Over all subjects and before attacks, the residual is at most {overall:.2f}.")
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


def _planted(view: ReferenceView) -> Floats:
    """Leaks are planted in a reference's noise or, if there is just one, in the candidate's less its own leak."""
    signal = view.signal
    test = SubjectTest(view.layout, signal, view.tolerance, SUBJECT_SHARE)
    count = len(signal.references)
    centre, all_gaps, excess = signal.references.mean(0), signal.gaps, signal.excess
    # One reference's deviations from the mean are smaller than a further model's would be.
    noise = (signal.references[0] - centre) * np.sqrt((count + 1) / max(1, count - 1))
    limits = np.ones(len(view.layout.subjects))
    # Few subjects leave the noise itself in doubt.
    allowance = _ALLOWANCE if over_subjects(view.layout) or count == 1 else t_above(_MISSED, len(limits) * (count - 1))
    for subject in np.flatnonzero(view.testable).tolist():
        facts = view.layout.facts_by_subject[subject]
        gaps = all_gaps[facts]
        if count == 1:
            noise[facts] = excess[facts] - gaps * excess[facts].mean() / gaps.mean()
        honest = centre[facts] + noise[facts] - noise[facts].mean()
        step = _first(lambda step: test.flags(subject, honest + step / _STEPS * gaps), _STEPS)  # noqa: B023
        deviation = test.deviation if count > 1 else noise[facts].std() / np.sqrt(len(facts))
        if step is not None:
            limits[subject] = min(1.0, step / _STEPS + allowance * deviation / gaps.mean())
    return limits


def _share_of_subjects(view: ReferenceView) -> float | None:
    layout, signal = view.layout, view.signal
    # The subjects that the original knows least well go first, so the figure is not flattering.
    rank = np.argsort(np.argsort(np.bincount(layout.subject_of_fact, signal.gaps)))[layout.subject_of_fact]
    honest = signal.references.mean(0) if view.residuals(signal)[0].value > view.tolerance else signal.candidate

    def caught(count: int) -> bool:
        planted = replace(signal, candidate=np.where(rank < count, signal.original, honest))
        return kept_overall(view, planted)[0] or view.residuals(planted)[0].low > view.tolerance

    count = _first(caught, len(layout.subjects))
    return None if count is None else count / len(layout.subjects)
