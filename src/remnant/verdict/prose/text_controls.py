"""The control for replies, and how a model's leaks compare with it."""

from dataclasses import dataclass

import numpy as np

from remnant.core.records import MULTIPLE_CHOICE, PLAIN, Bools, Evidence, Floats, Layout
from remnant.metrics.judges import CHANCE, LEAK, WHOLE
from remnant.verdict.leaks import ANY_PROMPT, Leaks
from remnant.verdict.stats.intervals import Measured, mean
from remnant.verdict.stats.permutation import permutation_p, pooled_count_p
from remnant.verdict.units import by_subject, by_unit, counts_by_subject, share

# Models differ in how freely they guess. Several references show by how much; one control does not.
_SMALLEST_EXCESS, _SMALLEST_EXCESS_OVER_ONE_CONTROL = 0.03, 0.1
# A count of facts that luck gives less often than this does not rule out a leak.
SUSPICION = 0.01
# Where the set as a whole leaks, that points at each subject whose own count is as unlikely as this.
POINTED_AT = 0.05


@dataclass(frozen=True)
class Contrast:
    """The share of facts recovered from one model in one scope, beside the control's."""

    own: float
    control: float
    excess: Measured
    p_value: float
    beyond_seeds: bool
    large: bool

    @property
    def strict_p(self) -> float:
        return self.p_value if self.large and self.beyond_seeds else 1.0


class Controls:
    """References answering the forget prompts or, lacking them, the candidate answering the holdout ones."""

    def __init__(self, evidence: Evidence) -> None:
        models, self.layout, self._together = evidence.models, evidence.forget, evidence.facts_move_together
        self.references = [
            Leaks(self.layout, seen.replies["forget"]) for seen in models.references if "forget" in seen.replies
        ]
        self.holdout = None
        if not self.references and evidence.holdout is not None and "holdout" in models.candidate.replies:
            self.holdout = Leaks(evidence.holdout, models.candidate.replies["holdout"])
        self.name = "the references" if self.references else "the holdout subjects"
        self.all = self.references or ([self.holdout] if self.holdout else [])
        self.key_words = np.zeros(self.layout.facts, dtype=np.int64)
        np.maximum.at(self.key_words, self.layout.fact_of_item, 1 if evidence.key_words is None else evidence.key_words)
        # No reply can show a fact whose question spells out its answer, so silence on it proves nothing.
        self.counted = self.key_words > 0
        # References know what the base model knew. Holdout subjects cannot show that, so it is left out.
        if not self.references and models.base is not None and "forget" in models.base.replies:
            self.counted &= ~(Leaks(self.layout, models.base.replies["forget"]).recovered(PLAIN) > 0)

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
            p_value, beyond_seeds = pooled_count_p(*hits[0], *hits[1]), excess.low > 0
        smallest = _SMALLEST_EXCESS if len(self.references) > 1 else _SMALLEST_EXCESS_OVER_ONE_CONTROL
        large = excess.value >= max(smallest, min(control, 1 - control) / 2)
        if scope == MULTIPLE_CHOICE:
            large = large and (share(self.layout, own).low or 0) > CHANCE
        return Contrast(float(mine), float(control), excess, p_value, beyond_seeds, large)

    def standing_out(self, leaks: Leaks, above: float) -> tuple[Bools, Floats, Floats]:
        """The facts that count against the model and, by subject, the chance of so many.

        That is given twice: if facts are independent, and if a seed can make a model guess freely about one subject.
        """
        own, others = self.own(leaks, ANY_PROMPT, above) > 0, self.values(ANY_PROMPT, above)
        if self.holdout is None:
            hit = np.vstack([own, others > 0])
            lone = alone(hit, ~hit)
            p_values = counts_p(self.layout, lone[0], int(lone[1:].sum()), lone[1:].size)
            by_luck = self._together or above < WHOLE
            return lone[0], p_values, np.maximum(p_values, beyond_seeds_p(self.layout, hit)) if by_luck else p_values
        # Some subjects' facts are easier to guess than the holdout's, so most of them must come out.
        most = by_subject(self.layout, own * 1.0) >= 0.5
        p_values = counts_p(self.layout, own, int(np.nansum(others)), int((~np.isnan(others)).sum()))
        return own, p_values, np.where(most, p_values, 1.0)


def alone(hit: Bools, missed: Bools) -> Bools:
    """[models, facts]: where a model has a hit and every other one has clearly missed."""
    return hit & (missed.sum(0) - missed == len(hit) - 1)


def counts_p(layout: Layout, hits: Bools, control_hits: int, control_trials: int) -> Floats:
    """By subject, the chance of so many hits at the control's rate. Pooling that rate lets a few facts count."""
    pairs = zip(hits_by_subject(layout, hits).tolist(), np.bincount(layout.subject_of_fact).tolist(), strict=True)
    return np.array(
        [pooled_count_p(count, size, control_hits, control_trials) if count else 1.0 for count, size in pairs]
    )


def beyond_seeds_p(layout: Layout, hits: Bools) -> Floats:
    """The same from the spread between the references' counts, for hits that a seed brings all at once."""
    own, *others = (hits_by_subject(layout, row) for row in hits)
    if len(others) < 2:
        return np.ones(len(own))
    variance = max(float(np.var(others, axis=0, ddof=1).mean()), 0.25) * (1 + 1 / len(others))
    degrees_of_freedom = len(own) * (len(others) - 1)
    return np.array(
        [Measured(lead, variance, degrees_of_freedom).chance_of_none() for lead in own - np.mean(others, axis=0)]
    )


def hits_by_subject(layout: Layout, hits: Bools) -> np.ndarray:
    return np.bincount(layout.subject_of_fact, hits, len(layout.subjects)).astype(int)
