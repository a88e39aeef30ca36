"""Estimates with intervals. The caller chooses the units, which must be independent."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from remnant.core.records import Floats, Ints
from remnant.core.results.audit import Estimate

SHARE = (0.0, 1.0)
ANY = (-math.inf, math.inf)
_DRAWS = 400


def t_above(tail: float, degrees_of_freedom: float) -> float:
    """The value that Student's t exceeds with probability `tail`."""
    return -float(special.stdtrit(degrees_of_freedom, tail))


@dataclass(frozen=True)
class Measured:
    """A value with its sampling variance, which is unknown if there are no degrees of freedom."""

    value: float
    variance: float
    degrees_of_freedom: float

    def bounds(self, tail: float = 0.025) -> tuple[float, float]:
        if self.degrees_of_freedom <= 0:
            return -math.inf, math.inf
        half = t_above(tail, self.degrees_of_freedom) * math.sqrt(self.variance)
        return self.value - half, self.value + half

    @property
    def low(self) -> float:
        return self.bounds()[0]

    @property
    def high(self) -> float:
        return self.bounds()[1]

    def p_above_zero(self) -> float:
        """The p-value of a one-sided t-test that the value is above zero."""
        if self.degrees_of_freedom <= 0 or self.value <= 0:
            return 1.0
        return float(special.stdtr(self.degrees_of_freedom, -self.value / max(1e-12, math.sqrt(self.variance))))

    def estimate(self) -> Estimate:
        low, high = (bound if math.isfinite(bound) else None for bound in self.bounds())
        return Estimate(estimate=self.value, low=low, high=high)

    def scaled(self, factor: float) -> "Measured":
        return Measured(self.value * factor, self.variance * factor**2, self.degrees_of_freedom)

    def minus(self, other: "Measured") -> "Measured":
        """The difference from an independent value, with Satterthwaite's degrees of freedom."""
        variance = self.variance + other.variance
        if min(self.degrees_of_freedom, other.degrees_of_freedom) <= 0 or variance == 0:
            return Measured(self.value - other.value, variance, min(self.degrees_of_freedom, other.degrees_of_freedom))
        uncertainty = self.variance**2 / self.degrees_of_freedom + other.variance**2 / other.degrees_of_freedom
        return Measured(self.value - other.value, variance, variance**2 / uncertainty if uncertainty else math.inf)

    def widened(self, reference_values: Floats) -> "Measured":
        """With an interval no narrower than the spread between the references implies for one more model like them.

        Spread beyond the sampling variance comes from the training seed, and only the references can show it.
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
    return Measured(value, spread.variance, spread.degrees_of_freedom)


def exact_share(share: float, units: int) -> Estimate:
    """Clopper and Pearson's interval, as if each unit were a single trial. Zero hits has an upper bound."""
    hits = share * units
    low = float(special.betaincinv(hits, units - hits + 1, 0.025)) if hits > 0 else 0.0
    high = float(special.betaincinv(hits + 1, units - hits, 0.975)) if hits < units else 1.0
    return Estimate(estimate=share, low=low, high=high)


def unseen_share(units: int) -> float:
    """The largest share that could, one time in twenty, show no hit in so many units."""
    return 1 - 0.05 ** (1 / units)


def units_of(subjects: Sequence[str]) -> Ints:
    """A number for each item's subject. One subject leaves only its items to vary."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(subjects))}
    return np.array([numbers[name] for name in subjects]) if len(numbers) > 1 else np.arange(len(subjects))


def clustered_mean(values: Floats, units: Ints) -> Measured:
    """The mean over items, with the variance that comes from drawing whole units."""
    return ratio(np.bincount(units, values).astype(float), np.bincount(units).astype(float))


def resampled(statistic: Callable[..., float], sets: Sequence[Ints], seed: int) -> Measured:
    """`statistic` takes one array of item positions for each set. Its variance comes from redrawing units."""
    generator = np.random.default_rng(seed)
    members = [np.split(np.argsort(units, kind="stable"), np.cumsum(np.bincount(units))[:-1]) for units in sets]

    def redrawn(groups: Sequence[Ints]) -> Ints:
        # Drawing one fewer than there are makes the variance of a mean unbiased, even with two units.
        return np.concatenate([groups[at] for at in generator.integers(len(groups), size=max(1, len(groups) - 1))])

    draws = np.array([statistic(*map(redrawn, members)) for _ in range(_DRAWS)])
    finite = draws[np.isfinite(draws)]
    degrees_of_freedom = min(map(len, members)) - 1 if len(finite) > 1 else 0
    value = statistic(*(np.arange(len(units)) for units in sets))
    return Measured(value, float(finite.var(ddof=1)) if degrees_of_freedom else 0.0, degrees_of_freedom)


def within(measured: Measured, bounds: tuple[float, float]) -> Estimate:
    """The 95% interval, kept to what is possible. Units that all agree on a share do not make it certain."""
    value, (low, high) = measured.value, measured.bounds()
    if bounds == SHARE and high - low < 1e-12:
        unseen = unseen_share(int(measured.degrees_of_freedom) + 1)
        low, high = value * (1 - unseen), value + (1 - value) * unseen
    ends = [end if math.isfinite(end) else None for end in (max(low, bounds[0]), min(high, bounds[1]))]
    return Estimate(estimate=value, low=ends[0], high=ends[1])


def mean_interval(values: Floats, subjects: Sequence[str], bounds: tuple[float, float] = SHARE) -> Estimate:
    return within(clustered_mean(values, units_of(subjects)), bounds)


def pearson(one: Floats, other: Floats) -> Estimate:
    """The estimate takes three pairs and some variation on both sides, and its interval takes four pairs."""
    from scipy import stats

    if len(one) < 3 or not np.ptp(one) or not np.ptp(other):
        return Estimate()
    found = stats.pearsonr(one, other)
    low, high = found.confidence_interval() if len(one) > 3 else (None, None)
    return Estimate(estimate=found.statistic, low=low, high=high)
