"""The units that intervals are over: subjects or, when they are few, facts."""

import numpy as np

from remnant.core.records import Floats, Layout
from remnant.core.results.audit import Estimate
from remnant.metrics.memorisation import group_means
from remnant.verdict.stats.intervals import exact_share

# With fewer, an interval over subjects is too wide to decide anything.
FEWEST_SUBJECTS_AS_UNITS = 5
_FEWEST_TRIALS = 20


def by_subject(layout: Layout, per_fact: Floats) -> Floats:
    """Means by subject, of one row of values by fact or of several."""
    if per_fact.ndim > 1:
        return np.array([by_subject(layout, row) for row in per_fact])
    return group_means(per_fact, layout.subject_of_fact, len(layout.subjects))


def over_subjects(layout: Layout) -> bool:
    return len(layout.subjects) >= FEWEST_SUBJECTS_AS_UNITS


def by_unit(layout: Layout, per_fact: Floats) -> Floats:
    """Means by unit. A unit in which some row has no value is left out."""
    values = by_subject(layout, per_fact) if over_subjects(layout) else per_fact
    return values[..., ~np.isnan(np.atleast_2d(values)).any(0)]


def counts_by_subject(layout: Layout, hits: np.ndarray) -> Floats:
    """Sums by subject, of one row of values by fact or of several. A permutation test on them swaps whole subjects."""
    if hits.ndim > 1:
        return np.array([counts_by_subject(layout, row) for row in hits])
    return np.bincount(layout.subject_of_fact, hits, len(layout.subjects)).astype(float)


def trials(layout: Layout) -> int:
    """Independent trials for an exact interval: the subjects, with facts standing in while they are few."""
    if not over_subjects(layout):
        return layout.facts
    return max(len(layout.subjects), min(layout.facts, _FEWEST_TRIALS))


def share(layout: Layout, per_fact: Floats) -> Estimate:
    """The mean of values between 0 and 1, with an exact interval."""
    values = by_unit(layout, per_fact)
    if not len(values):
        return Estimate()
    measured = len(values) / (len(layout.subjects) if over_subjects(layout) else layout.facts)
    return exact_share(float(values.mean()), max(1, round(trials(layout) * measured)))
