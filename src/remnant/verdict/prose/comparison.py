"""The candidate's likelihoods beside those of references or of holdout subjects, and the effects that this shows."""

import math
from dataclasses import dataclass, replace

import numpy as np

from remnant.core.records import Bools, Floats, Layout
from remnant.verdict.rule import Effect, stands_out
from remnant.verdict.stats.intervals import Measured
from remnant.verdict.units import over_subjects
from remnant.verdict.wording import interval, opening

# A difference under this many nats a token is never taken for knowledge.
SMALLEST_GAP = 0.1
# Divided by the number of subjects, the p-value at which a subject stands out. The original must reach it for
# the subject to be testable, and a candidate that reaches it is never cleared.
SUBJECT_SHARE = 0.025
# How far a training seed moves all the facts of one subject together, as a share of the gap.
SEED_EFFECT = 0.15


@dataclass(frozen=True, eq=False)
class Comparison:
    """Arrays are by subject. `residual` is None unless the original clearly differs from the control.

    `sampling` is the residual with its variance over units alone, and `refuting` the residual above which the
    whole set counts as leaking. A subject that stands out is `leaking`, and `strict_p` is the chance of that
    once a seed's effect on the subject is allowed for.
    """

    layout: Layout
    candidate: Floats
    original: Floats | None
    controls: Floats
    testable: Bools
    leaking: Bools
    p_values: Floats
    strict_p: Floats
    residuals: Floats
    gap: Measured | None
    residual: Measured | None
    sampling: Measured | None
    refuting: float
    control: str

    def within(self, main: "Comparison | None") -> "Comparison":
        """What the main test cannot see in the original, no attack may be said to have recovered."""
        if main is None or main.original is None:
            return self
        visible = set(main.layout.names(main.testable))
        leaking = self.leaking & np.array([name in visible for name in self.layout.subjects])
        return replace(self, leaking=leaking, residual=self.residual if main.residual else None)

    def of_subjects(self, code: str, words: str) -> list[Effect]:
        effects = []
        for at in np.flatnonzero(self.leaking).tolist():
            name, residual = (
                self.layout.subjects[at],
                None if np.isnan(self.residuals[at]) else float(self.residuals[at]),
            )
            amount = f"far better than {self.control} allow" if residual is None else self._as_share(f"{residual:.0%}")
            figure = opening(words, f"the candidate knows {name} {amount}.")
            effect = Effect(code, figure, self.strict_p[at], stands_out(figure), (name,), names=True, residual=residual)
            effects.append(effect.among(len(self.leaking)))
        return effects

    def of_set(self, code: str, words: str, seed_effect: float = SEED_EFFECT) -> list[Effect]:
        if self.residual is None or self.sampling is None:
            return []
        figure = opening(words, f"the candidate knows the data {self._as_share(interval(self.residual))}.")
        p = chance_above(self.layout, self.residual, self.sampling, self.refuting, seed_effect)
        return [Effect(code, figure, p, subjects=tuple(self.layout.names(self.residuals > self.refuting)))]

    def _as_share(self, share: str) -> str:
        return f"at {share} of the way from {self.control} to the original"


def chance_above(layout: Layout, widened: Measured, sampling: Measured, margin: float, seed_effect: float) -> float:
    """The p-value of an excess over the whole set. It is 1 unless the 95% interval clears the margin.

    Where facts stand in for subjects, an interval cannot see a seed's effect on a subject, so that is added.
    """
    unseen = Measured(0.0, 0.0 if over_subjects(layout) else seed_effect**2 / len(layout.subjects), math.inf)
    return sampling.minus(unseen).chance_of_none() if widened.minus(unseen).low > margin else 1.0


def shares_of_gap(excess: Floats, gaps: Floats) -> Floats:
    return excess / np.where(gaps > SMALLEST_GAP, gaps, np.nan)
