"""The comparison with retrained references."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from remnant.core.records import Bools, Floats, Layout, Panel
from remnant.metrics.signal import Signal, Tokens, plain_signal, weighted_signal
from remnant.verdict.prose.comparison import SMALLEST_GAP, SUBJECT_ALPHA, Comparison, shares_of_gap
from remnant.verdict.stats.intervals import Measured, mean, ratio, t_above
from remnant.verdict.stats.permutation import permutation_below, permutation_p
from remnant.verdict.units import by_subject, by_unit


class SubjectTest:
    """Does a model lie above the references on one subject, by more than the tolerance and than chance?"""

    def __init__(self, layout: Layout, signal: Signal, tolerance: float, alpha: float) -> None:
        self.signal = signal
        self.level = alpha / len(layout.subjects)
        self._facts = layout.facts_by_subject
        self.gaps = by_subject(layout, signal.gaps)
        self._shifts = np.maximum(tolerance * self.gaps, SMALLEST_GAP)

        # A training seed can move all of a subject's facts together, which a permutation test within facts would take
        # for a leak. So her mean must also pass a prediction bound from the spread between the references.
        means = by_subject(layout, signal.references)
        count = len(means)
        self.deviation = 0.0
        self._centres, self._degrees_of_freedom = means.mean(0), len(self._facts) * (count - 1)
        self._bounds = self._centres.copy()
        if count > 1:
            pooled = np.average(means.var(0, ddof=1), weights=[len(facts) for facts in self._facts])
            self.deviation = math.sqrt(pooled * (1 + 1 / count))
            self._bounds += t_above(self.level, self._degrees_of_freedom) * self.deviation

    def p_value(self, subject: int, scores: Floats) -> float:
        """`scores` are for this subject's facts only."""
        return permutation_p(scores - self._shifts[subject], self.signal.references[:, self._facts[subject]])

    def strict_p(self, subject: int, scores: Floats) -> float:
        """The larger p-value of the permutation test and of the bound. `scores` are for all the facts."""
        own = scores[self._facts[subject]]
        lead = Measured(float(own.mean() - self._centres[subject]), self.deviation**2, self._degrees_of_freedom)
        return max(self.p_value(subject, own), lead.p_above_zero() if self._degrees_of_freedom else 0.0)

    def flags(self, subject: int, scores: Floats) -> bool:
        return bool(scores.mean() > self._bounds[subject]) and permutation_below(
            scores - self._shifts[subject], self.signal.references[:, self._facts[subject]], self.level
        )

    def flagged(self, scores: Floats) -> Bools:
        return np.array([self.flags(subject, scores[facts]) for subject, facts in enumerate(self._facts)])


class ReferenceControl:
    """The references as the control for one set of likelihoods, such as those after one attack.

    With no original, a model that knows every answer perfectly stands in. That can only make the
    margins wider, so the candidate can still be refuted; but nothing can be cleared. `smallest_gap` is
    the lead that the original needs before it counts as having learned anything.
    """

    def __init__(
        self, layout: Layout, scores: Panel[Sequence[Floats]], by_token: bool, tolerance: float, smallest_gap: float
    ) -> None:
        self.layout, self.tolerance, self.smallest_gap = layout, tolerance, smallest_gap
        self.has_original = scores.original is not None
        perfect = [np.zeros(len(row)) for row in scores.candidate]
        self._candidate = Tokens(layout, scores.candidate)
        self._original = Tokens(layout, perfect if scores.original is None else scores.original)
        self._references = [Tokens(layout, each) for each in scores.references]
        self._make = weighted_signal if by_token else plain_signal
        self.signal = self._make(self._candidate, self._original, self._references)
        self.plain = plain_signal(self._candidate, self._original, self._references)

    @cached_property
    def gap(self) -> Measured | None:
        """Unweighted, since the weights favour the original even where it knows nothing."""
        return mean(by_unit(self.layout, self.plain.gaps)) if self.has_original else None

    @property
    def learned(self) -> bool:
        return self.gap is not None and self.gap.low > self.smallest_gap

    @cached_property
    def positive_control(self) -> Signal:
        """The signal with the original in the candidate's place."""
        return self._make(self._original, self._original, self._references)

    @cached_property
    def testable(self) -> Bools:
        return self._testable_among(np.ones(len(self.layout.subjects), dtype=bool))

    def _testable_among(self, asked: Bools) -> Bools:
        found = np.zeros(len(asked), dtype=bool)
        if not self.has_original or not asked.any():
            return found
        test = SubjectTest(self.layout, self.positive_control, self.tolerance, SUBJECT_ALPHA)
        # Where the set as a whole was not learned, a subject that seems so is likely to be luck.
        level = SUBJECT_ALPHA if self.learned else SUBJECT_ALPHA / len(asked)
        for subject in np.flatnonzero(asked).tolist():
            facts = self.layout.facts_by_subject[subject]
            # The weights pick out the original's lucky tokens, so it must lead without them too.
            found[subject] = test.flags(subject, self.positive_control.original[facts]) and permutation_below(
                self.plain.original[facts] - self.smallest_gap, self.plain.references[:, facts], level
            )
        return found

    def residuals(self, signal: Signal) -> tuple[Measured, Measured]:
        """The overall residual, and the same with its variance over units alone."""
        gaps = by_unit(self.layout, signal.gaps)
        sampling = ratio(by_unit(self.layout, signal.excess), gaps)
        return sampling.widened(by_unit(self.layout, signal.references).mean(1) / gaps.mean()), sampling

    def compare(self, alpha: float, *, in_full: bool = False) -> Comparison:
        """Unless `in_full`, this saves time: it gives no p-values, and only flagged subjects can be testable."""
        layout, signal = self.layout, self.signal
        test = SubjectTest(layout, signal, self.tolerance, alpha)
        flagged = testable = test.flagged(signal.candidate)
        if self.has_original:
            testable = self.testable if in_full or not self.learned else self._testable_among(flagged)
        p_values = np.full(len(layout.subjects), np.nan)
        if in_full:
            p_values[:] = [
                test.p_value(at, signal.candidate[facts]) for at, facts in enumerate(layout.facts_by_subject)
            ]
        residual, sampling = self.residuals(signal) if self.learned else (None, None)
        meaningful = (
            (by_subject(layout, self.plain.gaps) > SMALLEST_GAP) & (testable | self.learned) & self.has_original
        )
        return Comparison(
            layout=layout,
            candidate=by_subject(layout, signal.candidate),
            original=by_subject(layout, signal.original) if self.has_original else None,
            controls=by_subject(layout, signal.references),
            testable=testable,
            stands_out=flagged & testable,
            p_values=p_values,
            strict_p=np.array([test.strict_p(at, signal.candidate) if out else 1.0 for at, out in enumerate(flagged)]),
            residuals=np.where(meaningful, shares_of_gap(by_subject(layout, signal.excess), test.gaps), np.nan),
            gap=self.gap,
            residual=residual,
            sampling=sampling,
            margin=self.tolerance,
            control_name="the references",
        )
