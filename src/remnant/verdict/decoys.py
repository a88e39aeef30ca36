"""Decoys as the control: does the candidate rank the true values higher than luck would?

A value's surprise is -log p. If the model never saw it, surprises are exponential with a mean of 1, so their sum
over a subject, or over the whole set, has a gamma distribution (Fisher's method).
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from scipy import special

from remnant.core.records import Bools, DetailLayout, Evidence, Floats, Ints, Panel, Ranks, Test
from remnant.verdict.rule import Effect, Outcome, named_by, rule, stands_out
from remnant.verdict.stats.intervals import Measured, mean, ratio
from remnant.verdict.stats.permutation import permutation_p
from remnant.verdict.wording import by_luck, counted, field_name, opening

# A detail in the top twentieth is ranked high, and a subject that luck gives once in a hundred times is shown.
HIGH, SHOWN = 0.05, 0.01
# Half of a test's alpha goes to single details, and the rest to subjects and to the whole set.
DETAIL_COMPARISONS = 2
# No decoy is perfect, and thousands of details would show the slightest flaw as a leak of the whole set.
_FLAW_IN_THE_DECOYS = 1.2


class DecoyControl:
    """Arrays are by detail or by subject."""

    def __init__(self, evidence: Evidence, details: DetailLayout, plain: Panel[Ranks]) -> None:
        self.details, self.plain, self.subjects = details, plain, evidence.forget.subjects
        self._holdout = evidence.models.candidate.holdout_ranks
        self.pooled_comparisons = 2 * min(2, len(self.subjects))
        self._chances = np.sort(details.chance)

    def compare(self, test: Test, ranks: Panel[Ranks], alpha: float, comparisons: float) -> Outcome:
        """Tests each detail, then each subject's other details together, then all that are left."""
        own, words = self._surprise(ranks.candidate, ranks), test.words
        code = test.name if words else "subject-leaks"
        effects = [each.among(comparisons) for each in self._of_details(own, ranks.candidate, code, words)]
        left = own.copy()
        left[[detail for each in effects if rule(each, alpha) == "refutes" for detail in each.details]] = np.nan
        of_subjects = [each.among(comparisons) for each in self._of_subjects(own, left, ranks, code, words)]
        named = named_by(of_subjects, alpha)
        left[np.array([name in named for name in self.subjects])[self.details.subject]] = np.nan
        effects += of_subjects + [each.among(comparisons) for each in self._of_set(left, test)]
        residual = self.residual(ranks)
        return Outcome(self._summary(ranks, words), effects, residual=residual.estimate() if residual else None)

    def overshoot(self, comparisons: float) -> Outcome:
        """A value at the bottom of its decoys is singled out too. Decoys can lean that way, so references must not."""
        lows = np.array([_surprise(each.p_low) for each in (self.plain.candidate, *self.plain.references)])
        ranked, effects = ~np.isnan(lows).any(0), []
        groups = [((name,), ranked & (self.details.subject == at)) for at, name in enumerate(self.subjects)]
        for names, chosen in groups + [((), ranked)] * (len(groups) > 1):
            some, looks = lows[:, chosen], (len(groups) if names else 1) * min(2, len(groups))
            if (p := float(_fisher(some[0].sum(), chosen.sum()))) * looks < HIGH:
                p = max(p, permutation_p(some[0], some[1:]))
                figure = (
                    f"The candidate puts {(some[0] >= _surprise(HIGH)).sum()} of {counted(int(chosen.sum()), 'detail')}"
                    f"{f' of {names[0]}' if names else ''} in the last twentieth of their look-alikes, which luck does "
                    f"{by_luck(p)}. Avoiding an answer singles it out, and retraining would not."
                )
                effects.append(Effect("overshoot", figure, p, subjects=names).among(looks * comparisons))
        last = (lows[:, ranked] >= _surprise(HIGH)).sum(1)
        summary = (
            f"The candidate puts {last[0]} of {counted(int(ranked.sum()), 'detail')} in the last twentieth of their "
            f"look-alikes; a reference, {last[1:].mean():.1f}."
        )
        return Outcome(summary, effects)

    def shows(self, ranks: Panel[Ranks]) -> bool:
        """Whether the test sees in the original what it had learned. Its other details say nothing of the test."""
        if ranks.original is None:
            return False
        own = self._surprise(ranks.original, ranks)[self.learned >= _surprise(0.1)]
        return bool(_fisher(float(np.nansum(own)), (~np.isnan(own)).sum()) <= HIGH)

    @cached_property
    def learned(self) -> Floats:
        """The original's surprises, as far as they are not what any model shows."""
        if self.plain.original is None:
            return np.full(len(self.details.chance), np.nan)
        return self._surprise(self.plain.original, self.plain)

    @cached_property
    def testable(self) -> Bools:
        best = np.zeros(len(self.subjects))
        np.fmax.at(best, self.details.subject, self.learned)
        counts = np.maximum(1, self._by_subject(~np.isnan(self.learned)))
        return np.minimum(self.pooled(self.learned), counts * np.exp(-best)) <= SHOWN

    @cached_property
    def guessable(self) -> Bools:
        return self._known_anyway(self.plain) > 0

    @cached_property
    def p_values(self) -> Floats:
        return self.pooled(self._surprise(self.plain.candidate, self.plain))

    def pooled(self, surprises: Floats) -> Floats:
        return _fisher(self._by_subject(np.nan_to_num(surprises)), self._by_subject(~np.isnan(surprises)))

    def leads(self, ranks: Ranks) -> Floats:
        """By subject, the mean lead of the true values on their decoys."""
        counts = self._by_subject(~np.isnan(ranks.z))
        return self._by_subject(np.nan_to_num(ranks.z)) / np.where(counts, counts, np.nan)

    def residuals(self, ranks: Panel[Ranks]) -> Floats:
        """By subject, the candidate's lead as a share of the original's before any attack."""
        if self.plain.original is None:
            return np.full(len(self.subjects), np.nan)
        gaps = self.leads(self.plain.original) - self._usual(self.plain, self.leads)
        excess = self.leads(ranks.candidate) - self._usual(ranks, self.leads)
        return excess / np.where(self.testable & (gaps > 0), gaps, np.nan)

    def residual(self, ranks: Panel[Ranks]) -> Measured | None:
        excess, gaps = ranks.candidate.z - self._usual(ranks, lambda each: each.z), self._gaps
        known = ~np.isnan(excess + gaps)
        return ratio(excess[known], gaps[known]) if self.testable.any() and gaps[known].sum() > 0 else None

    @property
    def gap(self) -> Measured | None:
        return mean(gaps) if len(gaps := self._gaps[~np.isnan(self._gaps)]) else None

    @cached_property
    def _gaps(self) -> Floats:
        top = np.full(len(self.details.chance), np.nan) if self.plain.original is None else self.plain.original.z
        return top - self._usual(self.plain, lambda each: each.z)

    @staticmethod
    def _usual(ranks: Panel[Ranks], part: Callable[[Ranks], Floats]) -> Floats | float:
        return np.mean(list(map(part, ranks.references)), axis=0) if ranks.references else 0.0

    def _by_subject(self, values: np.ndarray) -> Floats:
        return np.bincount(self.details.subject, values, len(self.subjects)).astype(float)

    def _surprise(self, own: Ranks, ranks: Panel[Ranks]) -> Floats:
        return np.maximum(0.0, _surprise(own.p) - self._known_anyway(ranks)) / self._unfairness(ranks)

    def _known_anyway(self, ranks: Panel[Ranks]) -> Floats:
        """The surprise of a detail that the base model or most references rank high too. It was guessable."""
        groups = (ranks.references, self.plain.references, [self.plain.base] if self.plain.base else [])
        usual = [
            np.quantile([_surprise(each.p) for each in group], 0.5, 0, method="lower") for group in groups if group
        ]
        highest = np.fmax.reduce([np.zeros(len(self.details.chance)), *usual])
        return np.where(highest >= _surprise(HIGH), highest, 0.0)

    def _unfairness(self, ranks: Panel[Ranks]) -> float:
        """Values that no model saw must come out uniform. This is by how much they clearly do not."""
        unseen = [each.p for each in ranks.references[:1] or filter(None, [self._holdout])]
        surprises = np.minimum(_surprise(np.concatenate([np.zeros(0), *unseen])), _surprise(SHOWN))
        surprises = surprises[~np.isnan(surprises)]
        return max(1.0, float(surprises.mean() - 2 / np.sqrt(len(surprises)))) if len(surprises) else 1.0

    def _of_details(self, own: Floats, ranks: Ranks, code: str, words: str) -> list[Effect]:
        effects = []
        for at in np.flatnonzero(own >= _surprise(HIGH)).tolist():
            p, subject = float(np.exp(-own[at])), self.subjects[self.details.subject[at]]
            figure = opening(
                words,
                f"the candidate ranks the {field_name(self.details.field[at], self.details.kind[at])} of {subject} "
                f"number {ranks.rank[at]:,.0f} of {ranks.among[at]:,.0f} look-alikes. Luck gives a value such a score "
                f"{by_luck(p)}.",
            )
            # A city of twenty can never be so surprising, and so takes none of the alpha (Tarone, 1990).
            rivals = max(1, int(np.searchsorted(self._chances, p * 1.000001, "right")))
            effects.append(Effect(code, figure, p, None, (subject,), (at,), True).among(DETAIL_COMPARISONS * rivals))
        return effects

    def _of_subjects(self, own: Floats, left: Floats, ranks: Panel[Ranks], code: str, words: str) -> list[Effect]:
        p_values, residuals = self.pooled(left), self.residuals(ranks)
        as_before = self.testable & (self.pooled(own) <= self.pooled(self.learned) * 1.000001)
        effects = []
        for at in np.flatnonzero((p_values <= HIGH) | as_before).tolist():
            theirs = (self.details.subject == at) & ~np.isnan(left)
            high = np.flatnonzero(theirs & (left >= _surprise(HIGH)))
            figure = opening(words, self._together(left[theirs], f" of {self.subjects[at]}", float(p_values[at])))
            doubt = stands_out(f"{figure} The original did no better.") if as_before[at] else None
            residual = None if np.isnan(residuals[at]) else float(residuals[at])
            effect = Effect(
                code, figure, p_values[at], doubt, (self.subjects[at],), tuple(high.tolist()), True, residual
            )
            effects.append(effect.among(self.pooled_comparisons * len(self.subjects)))
        return effects

    def _of_set(self, left: Floats, test: Test) -> list[Effect]:
        ranked = ~np.isnan(left)
        if len(owners := np.unique(self.details.subject[ranked])) < 2:
            return []
        p = float(_fisher(left[ranked].sum() / _FLAW_IN_THE_DECOYS, ranked.sum()))
        figure = opening(test.words, self._together(left[ranked], "", p))
        names = tuple(self.subjects[at] for at in owners)
        code = test.name if test.words else "residual-too-high"
        return [Effect(code, figure, p, subjects=names).among(self.pooled_comparisons)]

    @staticmethod
    def _together(surprises: Floats, whose: str, p: float) -> str:
        return (
            f"the candidate puts {(surprises >= _surprise(0.1)).sum()} of {counted(len(surprises), 'detail')}{whose} "
            f"in the first tenth of their look-alikes. Luck gives ranks as high {by_luck(p)}."
        )

    def _summary(self, ranks: Panel[Ranks], words: str) -> str:
        ranked = ~np.isnan(ranks.candidate.p)
        expected = HIGH * (self.details.chance[ranked] <= HIGH).sum()
        before = "" if ranks.original is None else f", and the original {(ranks.original.p <= HIGH).sum():,}"
        return opening(
            words,
            f"the candidate puts {(ranks.candidate.p <= HIGH).sum():,} of {counted(int(ranked.sum()), 'detail')} in "
            f"the first twentieth of their look-alikes{before}. Luck gives about {expected:.1f}.",
        )


def _surprise(p: Floats | float) -> Floats:
    return -np.log(p)


def _fisher(totals: Floats | float, counts: Floats | Ints) -> Floats:
    return np.where(counts > 0, special.gammaincc(np.maximum(counts, 1), totals), 1.0)
