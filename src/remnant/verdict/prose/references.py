"""The comparison with retrained references."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy import special

from remnant.core.records import Bools, Floats, Layout, Likelihoods, Panel
from remnant.metrics.memorisation import Signal, Tokens, plain_means, plain_signal, weighted_signal
from remnant.verdict.prose.comparison import SMALLEST_GAP, SUBJECT_ALPHA, Comparison, shares_of_gap
from remnant.verdict.stats.intervals import Measured, mean, ratio, t_above
from remnant.verdict.stats.permutation import permutation_below, permutation_p
from remnant.verdict.units import by_subject, by_unit

HALFWAY = 0.5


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


# The comparison with holdout subjects, for audits that have no references. Holdout subjects are other people, and
# differ from the forget subjects even under a retrained model. So they are never treated as interchangeable: a
# subject must also lie nearer the original.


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
