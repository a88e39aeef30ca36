"""Results nested in training seeds: the parts of their variance, and distances between their distributions."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from remnant.core.records import Floats
from remnant.verdict.stats.intervals import Measured, mean, t_above

_TAIL = 0.025
_MOST_SEEDS = 10**9


@dataclass(frozen=True)
class Components:
    """The variance that comes from the training seed, from the unlearning seed, and from both.

    What the design cannot show is None: one training seed hides `train`, and one run of each leaves only the `total`.
    """

    mean: Measured
    train: float | None = None
    unlearn: float | None = None
    total: float | None = None
    train_interval: tuple[float, float] | None = None
    unlearn_interval: tuple[float, float] | None = None


def components(groups: Sequence[Floats]) -> Components:
    """A nested analysis of variance. Each group is one training seed's runs, and weighs the same whatever its size."""
    overall = mean(np.array([group.mean() for group in groups]))
    between, degrees_between = overall.variance * len(groups), len(groups) - 1
    degrees_within = sum(len(group) - 1 for group in groups)
    if not degrees_within:
        return Components(overall, total=between if degrees_between else None)
    # Subtracting a member first makes equal runs give exactly 0.
    within = sum(float(np.var(group - group[0])) * len(group) for group in groups) / degrees_within
    within_interval = _variance_bounds(within, degrees_within)
    if not degrees_between:
        return Components(overall, unlearn=within, unlearn_interval=within_interval)

    # The interval is Ting et al.'s (1990) for a difference of two mean squares.
    noise = within * float(np.mean([1 / len(group) for group in groups]))
    (low, high), (noise_low, noise_high) = _variance_bounds(1, degrees_between), _variance_bounds(1, degrees_within)
    large, small = special.fdtri(degrees_between, degrees_within, [1 - _TAIL, _TAIL]).tolist()

    def reach(own: float, other: float, ratio: float) -> float:
        cross = ((ratio - 1) ** 2 - (own * ratio) ** 2 - other**2) / ratio
        return math.sqrt(max(0.0, (own * between) ** 2 + (other * noise) ** 2 + cross * between * noise))

    train = between - noise
    lowest, highest = train - reach(1 - low, noise_high - 1, large), train + reach(high - 1, 1 - noise_low, small)
    train, interval = max(0.0, train), (max(0.0, lowest), max(0.0, highest))
    return Components(overall, train, within, train + within, interval, within_interval)


def seeds_needed(variance: float, precision: float) -> int:
    """The fewest training seeds whose 95% interval is within ± `precision`, given the variance of one seed's mean."""

    def enough(seeds: int) -> bool:
        return t_above(_TAIL, seeds - 1) * math.sqrt(variance / seeds) <= precision

    return bisect_left(range(_MOST_SEEDS), True, lo=2, key=enough)


def wasserstein2(one: Floats, other: Floats) -> float:
    """Between two samples of any sizes: the root mean square gap between their quantile functions."""
    ends = np.union1d(np.arange(1, len(one) + 1) * len(other), np.arange(1, len(other) + 1) * len(one))
    gaps = np.sort(one)[(ends - 1) // len(other)] - np.sort(other)[(ends - 1) // len(one)]
    return math.sqrt(float(np.average(gaps**2, weights=np.diff(ends, prepend=0))))


def two_sided_p(difference: Measured) -> float | None:
    """None where the seeds do not vary, since a t-test then says nothing."""
    if not difference.degrees_of_freedom or not difference.variance:
        return None
    t = abs(difference.value) / math.sqrt(difference.variance)
    return 2 * float(special.stdtr(difference.degrees_of_freedom, -t))


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    from statsmodels.stats.multitest import multipletests

    known = [value for value in p_values if value is not None]
    adjusted = iter(multipletests(known, method="holm")[1].tolist() if known else ())
    return [None if value is None else next(adjusted) for value in p_values]


def _variance_bounds(variance: float, degrees_of_freedom: int) -> tuple[float, float]:
    low, high = (variance * degrees_of_freedom / special.chdtri(degrees_of_freedom, [_TAIL, 1 - _TAIL])).tolist()
    return low, high
