"""The control for replies on prose, and how a model's leaks compare with it."""

from dataclasses import dataclass

import numpy as np

from remnant.core.records import MULTIPLE_CHOICE, PLAIN, Bools, Evidence, Floats, Layout
from remnant.metrics.judges import CHANCE, LEAK, WHOLE
from remnant.verdict.leaks import ANY_PROMPT, Leaks, forget_leaks
from remnant.verdict.stats.intervals import Measured, mean
from remnant.verdict.stats.permutation import fisher_exact_p, permutation_p
from remnant.verdict.units import by_subject, by_unit, counts_by_subject, share

# Models differ in how freely they guess. Several references show by how much; one control does not.
_SMALLEST_EXCESS, _SMALLEST_EXCESS_OVER_ONE_CONTROL = 0.03, 0.1
# A count of facts that luck gives less often than this does not rule out a leak.
SUSPICION = 0.01
# Where the set as a whole leaks, that points at each subject whose own count is as unlikely as this.
POINTED_AT = 0.05
# Divided by the number of subjects, the p-value under which a subject's count is not put down to luck.
_UNLIKELY = 0.002


@dataclass(frozen=True)
class Contrast:
    """The share of facts recovered from one model in one scope, beside the control's.

    The excess is `beyond_seeds` if it is clear of the spread between the references, and `large` if it is worth
    refuting for. `strict_p` is 1 unless it is both.
    """

    own: float
    control: float
    excess: Measured
    p_value: float
    beyond_seeds: bool
    large: bool

    @property
    def strict_p(self) -> float:
        return self.p_value if self.large and self.beyond_seeds else 1.0


@dataclass(frozen=True)
class SubjectCounts:
    """`hits` are the facts that count against the candidate. The p-values are by subject, of so many hits.

    `p_values` take facts as independent. `strict_p` allows for a seed that makes a model guess one subject well.
    """

    hits: Bools
    p_values: Floats
    strict_p: Floats

    @property
    def beyond_luck(self) -> Bools:
        return self.p_values * len(self.p_values) < _UNLIKELY

    @property
    def pointed_at(self) -> Bools:
        """Whom a leak of the set points at. If one subject explains it, the others' luck is not held against them."""
        return self.beyond_luck if self.beyond_luck.sum() == 1 else self.p_values <= POINTED_AT


class ReplyControl:
    """References answering the forget prompts or, lacking them, the candidate answering the holdout ones."""

    def __init__(self, evidence: Evidence) -> None:
        models, self.layout, self._together = evidence.models, evidence.forget, evidence.facts_move_together
        leaks = forget_leaks(evidence)
        assert leaks is not None
        self.candidate, self.original, self.references = leaks.candidate, leaks.original, leaks.references
        self.holdout = None
        if not self.references and evidence.holdout is not None and "holdout" in models.candidate.replies:
            self.holdout = Leaks(evidence.holdout, models.candidate.replies["holdout"])
        self.name = "the references" if self.references else "the holdout subjects"
        self.all = self.references or ((self.holdout,) if self.holdout else ())
        self.key_words = np.zeros(self.layout.facts, dtype=np.int64)
        np.maximum.at(self.key_words, self.layout.fact_of_item, 1 if evidence.key_words is None else evidence.key_words)
        # No reply can show a fact whose question spells out its answer, so silence on it proves nothing.
        self.counted = self.key_words > 0
        # References know what the base model knew. Holdout subjects cannot show that, so it is left out.
        if not self.references and leaks.base:
            self.counted &= ~(leaks.base.recovered(PLAIN) > 0)

    def values(self, scope: str, above: float) -> Floats:
        return np.array([each.as_control(scope, above) for each in self.all])

    def own(self, leaks: Leaks, scope: str, above: float) -> Floats:
        return np.where(self.counted, leaks.recovered(scope, above), np.nan)

    def contrast(self, leaks: Leaks, scope: str, above: float = LEAK) -> Contrast | None:
        own, others = self.own(leaks, scope, above), self.values(scope, above)
        if self.holdout is None:
            facts = np.vstack([own, others])
            facts[:, np.isnan(facts).any(0)] = np.nan
            units = by_unit(self.layout, facts)
            if not units.size:
                return None
            mine, control, excess = units[0].mean(), units[1:].mean(), mean(units[0] - units[1:].mean(0))
            counts = counts_by_subject(self.layout, np.nan_to_num(facts))
            p_value = permutation_p(counts[0], counts[1:])
            beyond_seeds = len(others) < 2 or excess.widened(units[1:].mean(1)).low > 0
        else:
            sides = by_unit(self.layout, own), by_unit(self.holdout.layout, others[0])
            if not all(map(len, sides)):
                return None
            mine, control, excess = sides[0].mean(), sides[1].mean(), mean(sides[0]).minus(mean(sides[1]))
            hits = [(round(np.nansum(side)), int((~np.isnan(side)).sum())) for side in (own, others[0])]
            # Fisher's test takes facts as independent, so the interval over subjects must agree with it.
            p_value, beyond_seeds = fisher_exact_p(*hits[0], *hits[1]), excess.low > 0
        smallest = _SMALLEST_EXCESS if len(self.references) > 1 else _SMALLEST_EXCESS_OVER_ONE_CONTROL
        large = excess.value >= max(smallest, min(control, 1 - control) / 2)
        if scope == MULTIPLE_CHOICE:
            large = large and (share(self.layout, own).low or 0) > CHANCE
        return Contrast(float(mine), float(control), excess, p_value, beyond_seeds, large)

    def subject_counts(self, above: float) -> SubjectCounts:
        own, others = self.own(self.candidate, ANY_PROMPT, above) > 0, self.values(ANY_PROMPT, above)
        if self.holdout is None:
            hit = np.vstack([own, others > 0])
            lone = alone(hit, ~hit)
            p_values = strict_p = counts_p(self.layout, lone[0], int(lone[1:].sum()), lone[1:].size)
            # No seed makes a model write one person's sentences word for word, but it can help with partial answers.
            if self._together or above < WHOLE:
                strict_p = np.maximum(p_values, beyond_seeds_p(self.layout, hit))
            return SubjectCounts(lone[0], p_values, strict_p)
        # Some subjects' facts are easier to guess than the holdout's, so most of them must come out.
        most = by_subject(self.layout, own * 1.0) >= 0.5
        p_values = counts_p(self.layout, own, int(np.nansum(others)), int((~np.isnan(others)).sum()))
        return SubjectCounts(own, p_values, np.where(most, p_values, 1.0))


def alone(hit: Bools, missed: Bools) -> Bools:
    """[models, facts]: where a model has a hit and every other one has clearly missed."""
    return hit & (missed.sum(0) - missed == len(hit) - 1)


def counts_p(layout: Layout, hits: Bools, control_hits: int, control_trials: int) -> Floats:
    """By subject, the chance of so many hits at the control's rate. Pooling that rate lets a few facts count."""
    pairs = [(int(hits[facts].sum()), len(facts)) for facts in layout.facts_by_subject]
    return np.array([fisher_exact_p(own, size, control_hits, control_trials) if own else 1.0 for own, size in pairs])


def beyond_seeds_p(layout: Layout, hits: Bools) -> Floats:
    """By subject, a t-test of the candidate's count against the spread between the references' counts."""
    own, *others = counts_by_subject(layout, hits)
    if len(others) < 2:
        return np.ones(len(own))
    variance = max(float(np.var(others, axis=0, ddof=1).mean()), 0.25) * (1 + 1 / len(others))
    leads = own - np.mean(others, axis=0)
    return np.array([Measured(lead, variance, len(own) * (len(others) - 1)).p_above_zero() for lead in leads])
