"""Comparing the candidate's likelihoods with a control's. Every likelihood test and attack is read this way."""

from dataclasses import dataclass, replace

import numpy as np

from remnant.records import Bools, Floats, Layout
from remnant.stats.intervals import Measured

# A difference under this many nats a token is never taken for knowledge.
SMALLEST_GAP = 0.1
# Each subject's test gets this share of the 5%, divided by the number of subjects.
SUBJECT_SHARE = 0.025


@dataclass(frozen=True)
class Levels:
    """False-alarm rates for naming any subject, and for the overall residual."""

    subjects: float
    overall: float

    @classmethod
    def halves(cls, share: float) -> "Levels":
        return cls(share / 2, share / 2)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Arrays are by subject. `residual` is None unless the original clearly differs from the control.

    `sampling` is the residual with its variance over units alone. `refuting` is the residual above
    which the whole set counts as leaking.
    """

    layout: Layout
    candidate: Floats
    original: Floats | None
    controls: Floats
    testable: Bools
    leaking: Bools
    p_values: Floats
    residuals: Floats
    gap: Measured | None
    residual: Measured | None
    sampling: Measured | None
    refuting: float
    overall_level: float

    @property
    def leaks_overall(self) -> bool:
        """The 95% interval clears the bound, and the one at this test's share of the budget clears zero."""
        if self.residual is None or self.sampling is None:
            return False
        return self.residual.low > self.refuting and self.sampling.bounds(self.overall_level)[0] > 0

    def within(self, main: "Comparison | None") -> "Comparison":
        """What the main test cannot see in the original, no attack may be said to have recovered."""
        if main is None or main.original is None:
            return self
        visible = set(main.layout.names(main.testable))
        leaking = self.leaking & np.array([name in visible for name in self.layout.subjects])
        return replace(self, leaking=leaking, residual=self.residual if main.residual else None)


def shares_of_gap(excess: Floats, gaps: Floats) -> Floats:
    return excess / np.where(gaps > SMALLEST_GAP, gaps, np.nan)
