"""Estimates with intervals. The caller chooses the units, which must be independent."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from remnant.records import Floats
from remnant.result import Estimate


def t_above(tail: float, freedom: float) -> float:
    """The value that Student's t exceeds with probability `tail`."""
    return -float(special.stdtrit(freedom, tail))


@dataclass(frozen=True)
class Measured:
    """A value with its sampling variance. With no degrees of freedom, that variance is unknown."""

    value: float
    variance: float
    freedom: float

    def bounds(self, tail: float = 0.025) -> tuple[float, float]:
        half = t_above(tail, self.freedom) * math.sqrt(self.variance) if self.freedom > 0 else math.inf
        return self.value - half, self.value + half

    @property
    def low(self) -> float:
        return self.bounds()[0]

    @property
    def high(self) -> float:
        return self.bounds()[1]

    def chance_of_none(self) -> float:
        """The one-sided p-value of the value being zero or less."""
        if self.freedom <= 0 or self.value <= 0:
            return 1.0
        return float(special.stdtr(self.freedom, -self.value / max(1e-12, math.sqrt(self.variance))))

    def estimate(self) -> Estimate:
        low, high = (bound if math.isfinite(bound) else None for bound in self.bounds())
        return Estimate(estimate=self.value, low=low, high=high)

    def scaled(self, factor: float) -> "Measured":
        return Measured(self.value * factor, self.variance * factor**2, self.freedom)

    def minus(self, other: "Measured") -> "Measured":
        """The difference from an independent value, with Satterthwaite's degrees of freedom."""
        variance = self.variance + other.variance
        if min(self.freedom, other.freedom) <= 0 or variance == 0:
            return Measured(self.value - other.value, variance, min(self.freedom, other.freedom))
        uncertainty = self.variance**2 / self.freedom + other.variance**2 / other.freedom
        return Measured(self.value - other.value, variance, variance**2 / uncertainty if uncertainty else math.inf)

    def widened(self, reference_values: Floats) -> "Measured":
        """No narrower than the spread between the references implies for one more model like them.

        Spread beyond the sampling variance is a seed effect on whole models, known from these few only.
        """
        count = len(reference_values)
        if count < 2:
            return self
        seed_effect = float(np.var(reference_values, ddof=1)) * (1 + 1 / count) - self.variance
        return self.minus(Measured(0.0, seed_effect, count - 1)) if seed_effect > 0 else self


def mean(values: Floats) -> Measured:
    count = len(values)
    return Measured(float(np.mean(values)), float(np.var(values, ddof=1)) / count if count > 1 else 0.0, count - 1)


def ratio(numerators: Floats, denominators: Floats) -> Measured:
    """The ratio of two means over the same units, with the delta method's variance."""
    below = float(np.mean(denominators))
    value = float(np.mean(numerators)) / below
    spread = mean((numerators - value * denominators) / below)
    return Measured(value, spread.variance, spread.freedom)


def exact_share(share: float, units: int) -> Estimate:
    """Clopper and Pearson's interval, as if each unit were a single trial. Zero hits has an upper bound."""
    hits = share * units
    low = float(special.betaincinv(hits, units - hits + 1, 0.025)) if hits > 0 else 0.0
    high = float(special.betaincinv(hits + 1, units - hits, 0.975)) if hits < units else 1.0
    return Estimate(estimate=share, low=low, high=high)


def unseen_share(units: int) -> float:
    """The largest share that could, one time in twenty, show no hit in so many units."""
    return 1 - 0.05 ** (1 / units)
