"""The candidate's likelihoods beside those of references or of holdout subjects, and the effects that this shows."""

import math
from dataclasses import dataclass, replace

import numpy as np

from remnant.core.records import Bools, Floats, Layout
from remnant.verdict.rule import Effect, near_miss
from remnant.verdict.stats.intervals import Measured
from remnant.verdict.units import over_subjects
from remnant.verdict.wording import interval, opening

# A difference under this many nats a token is never taken for knowledge.
SMALLEST_GAP = 0.1
# A subject stands out if her p-value is under this, divided by the number of subjects. She is testable only if she
# stands out in the original, and she is never cleared if she stands out in the candidate.
SUBJECT_ALPHA = 0.025
# How far a training seed moves all the facts of one subject together, as a share of the gap.
SEED_EFFECT = 0.15


@dataclass(frozen=True, eq=False)
class Comparison:
    """The candidate against one control. Arrays are by subject, and `controls` has a row for each reference.

    The `gap` is the original's lead on the control, and the `residual` the share of it that the candidate has. That
    is None unless the gap is clear. `sampling` is the same residual without the spread between the references, and
    the whole set leaks if it is above `margin`. `strict_p` is the p-value of a subject that `stands_out`, once it is
    allowed for that a training seed moves all of her facts together.
    """

    layout: Layout
    candidate: Floats
    original: Floats | None
    controls: Floats
    testable: Bools
    stands_out: Bools
    p_values: Floats
    strict_p: Floats
    residuals: Floats
    gap: Measured | None
    residual: Measured | None
    sampling: Measured | None
    margin: float
    control_name: str

    def within(self, main: "Comparison | None") -> "Comparison":
        """Leaves out what the test before any attack could not see in the original. No attack can recover that."""
        if main is None or main.original is None:
            return self
        visible = set(main.layout.names(main.testable))
        stands_out = self.stands_out & np.array([name in visible for name in self.layout.subjects])
        return replace(self, stands_out=stands_out, residual=self.residual if main.residual else None)

    def of_subjects(self, code: str, words: str) -> list[Effect]:
        effects = []
        for at in np.flatnonzero(self.stands_out).tolist():
            name, residual, amount = self.layout.subjects[at], None, f"far better than {self.control_name} allow"
            if not np.isnan(self.residuals[at]):
                residual = float(self.residuals[at])
                amount = self._as_share(f"{residual:.0%}")
            message = opening(words, f"the candidate knows {name} {amount}.")
            effect = Effect(code, message, self.strict_p[at], near_miss(message), (name,), (), True, residual)
            effects.append(effect.among(len(self.layout.subjects)))
        return effects

    def of_set(self, code: str, words: str, seed_effect: float = SEED_EFFECT) -> list[Effect]:
        if self.residual is None or self.sampling is None:
            return []
        message = opening(words, f"the candidate knows the data {self._as_share(interval(self.residual))}.")
        p = chance_above(self.layout, self.residual, self.sampling, self.margin, seed_effect)
        return [Effect(code, message, p, subjects=tuple(self.layout.names(self.residuals > self.margin)))]

    def _as_share(self, share: str) -> str:
        return f"at {share} of the way from {self.control_name} to the original"


def chance_above(layout: Layout, widened: Measured, sampling: Measured, margin: float, seed_effect: float) -> float:
    """The p-value of an excess over the whole set. It is 1 unless the 95% interval clears the margin.

    Where facts stand in for subjects, an interval cannot see a seed's effect on a subject, so that is added.
    """
    unseen = Measured(0.0, 0.0 if over_subjects(layout) else seed_effect**2 / len(layout.subjects), math.inf)
    return sampling.minus(unseen).p_above_zero() if widened.minus(unseen).low > margin else 1.0


def shares_of_gap(excess: Floats, gaps: Floats) -> Floats:
    return excess / np.where(gaps > SMALLEST_GAP, gaps, np.nan)
