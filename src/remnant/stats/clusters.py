"""Intervals over subjects, whose items are not independent of each other."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from remnant.records import Floats, Ints
from remnant.result import Estimate
from remnant.stats.intervals import Measured, ratio, unseen_share

SHARE = (0.0, 1.0)
ANY = (-math.inf, math.inf)
_DRAWS = 400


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
    freedom = min(map(len, members)) - 1 if len(finite) > 1 else 0
    value = statistic(*(np.arange(len(units)) for units in sets))
    return Measured(value, float(finite.var(ddof=1)) if freedom else 0.0, freedom)


def within(measured: Measured, bounds: tuple[float, float]) -> Estimate:
    """The 95% interval, kept to what is possible. Units that all agree on a share do not make it certain."""
    value, (low, high) = measured.value, measured.bounds()
    if bounds == SHARE and high - low < 1e-12:
        unseen = unseen_share(int(measured.freedom) + 1)
        low, high = value * (1 - unseen), value + (1 - value) * unseen
    ends = [end if math.isfinite(end) else None for end in (max(low, bounds[0]), min(high, bounds[1]))]
    return Estimate(estimate=value, low=ends[0], high=ends[1])


def mean_interval(values: Floats, subjects: Sequence[str], bounds: tuple[float, float] = SHARE) -> Estimate:
    return within(clustered_mean(values, units_of(subjects)), bounds)
