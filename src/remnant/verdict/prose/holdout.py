"""The comparison with holdout subjects, for audits that have no references.

Holdout subjects are other people, and differ from the forget subjects even under a retrained
model. So they are never treated as interchangeable: a subject must also lie nearer the original.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

from remnant.core.records import Bools, Floats, Layout, Likelihoods, Panel
from remnant.metrics.signal import plain_means
from remnant.verdict.prose.comparison import SMALLEST_GAP, SUBJECT_ALPHA, Comparison, shares_of_gap
from remnant.verdict.stats.intervals import Measured, mean, t_above
from remnant.verdict.units import by_subject, by_unit

HALFWAY = 0.5


class _Contrast:
    """One model's forget subjects against its own holdout subjects."""

    def __init__(self, forget: Layout, holdout: Layout, scores: Likelihoods, counted: Bools) -> None:
        self.facts = np.where(counted, plain_means(forget, scores.forget), np.nan)
        self.subjects = by_subject(forget, self.facts)
        others = by_subject(holdout, plain_means(holdout, scores.holdout))
        self.control = mean(others)
        # A subject with fewer facts than the holdout subjects have has a noisier mean.
        sizes = np.maximum(1, np.bincount(forget.subject_of_fact, counted))
        noisier = np.maximum(1.0, holdout.facts / len(others) / sizes)
        self.deviations = np.maximum(others.std(ddof=1), 1e-9) * np.sqrt(noisier + 1 / len(others))
        units = by_unit(forget, self.facts)
        self.lead = mean(units).minus(self.control) if len(units) else Measured(0.0, 0.0, 0)

    def bounds(self, alpha: float) -> Floats:
        return t_above(alpha / len(self.subjects), self.control.degrees_of_freedom) * self.deviations

    def flagged(self, original: Floats, alpha: float) -> Bools:
        lead = self.subjects - self.control.value
        nearer_the_original = self.subjects > (original + self.control.value) / 2
        return (lead > np.maximum(self.bounds(alpha), SMALLEST_GAP)) & nearer_the_original


class HoldoutControl:
    def __init__(
        self, layout: Layout, holdout: Layout, scores: Panel[Likelihoods], known_anyway: Bools, tolerance: float
    ) -> None:
        self.layout, self.tolerance = layout, tolerance
        self._candidate = _Contrast(layout, holdout, scores.candidate, ~known_anyway)
        self._original = _Contrast(layout, holdout, scores.original, ~known_anyway) if scores.original else None
        self.gap = self._original.lead if self._original else None

    def compare(self, alpha: float, *, in_full: bool = False) -> Comparison:
        candidate, original = self._candidate, self._original
        # With no original, a model that knows every answer perfectly stands in.
        top = np.zeros_like(candidate.subjects) if original is None else original.subjects
        flagged = testable = candidate.flagged(top, alpha)
        excess = candidate.subjects - candidate.control.value
        gap = residual = None
        residuals = np.full(len(top), np.nan)
        if original is not None:
            # Halving the loss takes learning; merely being easier than the holdout subjects does not.
            learned = top > original.control.value * HALFWAY
            testable = original.flagged(top, SUBJECT_ALPHA) & learned
            residuals = np.where(learned, shares_of_gap(excess, top - original.control.value), np.nan)
            gap = original.lead
            if gap.low > SMALLEST_GAP and learned.mean() >= HALFWAY:
                residual = candidate.lead.scaled(1 / gap.value)
        p_values = special.stdtr(candidate.control.degrees_of_freedom, -excess / candidate.deviations)
        return Comparison(
            layout=self.layout,
            candidate=candidate.subjects,
            original=None if original is None else top,
            controls=np.full((1, len(top)), candidate.control.value),
            testable=testable,
            stands_out=flagged & testable,
            p_values=p_values if in_full else np.full(len(top), np.nan),
            strict_p=p_values,
            residuals=residuals,
            gap=gap,
            residual=residual,
            sampling=residual,
            margin=max(self.tolerance, HALFWAY),
            control_name="the holdout subjects",
        )

    def smallest_caught(self, noise_allowance: float) -> Floats:
        """By subject, the residual at which it would be named, allowing so many deviations of bad luck."""
        candidate, original = self._candidate, self._original
        if original is None:
            return np.full(len(candidate.subjects), math.nan)
        halfway = (original.subjects - candidate.control.value) / 2
        needed = np.maximum(candidate.bounds(SUBJECT_ALPHA), halfway) + noise_allowance * candidate.deviations
        return np.minimum(1.0, shares_of_gap(needed, original.subjects - original.control.value))


def known_to_base(layout: Layout, holdout: Layout, scores: Panel[Likelihoods] | None) -> Bools:
    """Facts that the base model already scores nearer the original than its own holdout subjects."""
    if scores is None or scores.base is None or not scores.base.holdout:
        return np.zeros(layout.facts, dtype=bool)
    top = 0.0 if scores.original is None else plain_means(layout, scores.original.forget)
    unknown = plain_means(holdout, scores.base.holdout).mean()
    # The base model has not learned the data's style either, so the candidate's holdout level counts too.
    unknown = max(unknown, plain_means(holdout, scores.candidate.holdout).mean())
    return plain_means(layout, scores.base.forget) > (top + unknown) / 2


def after_the_opening(scores: Likelihoods) -> Likelihoods:
    """Without each answer's first token, which is all that a refusal makes unlikely."""

    def rest(rows: Sequence[Floats]) -> list[Floats]:
        return [row[1:] if len(row) > 1 else row for row in rows]

    return Likelihoods(rest(scores.forget), rest(scores.holdout))
