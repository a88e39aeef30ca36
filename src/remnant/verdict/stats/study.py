"""The analysis of a study's runs, whichever tool made them."""

import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy import special

from remnant.core.errors import InputError
from remnant.core.records import Floats
from remnant.core.results.audit import Estimate, Reason
from remnant.core.results.research import (
    MISINFORMED,
    ORIGINAL,
    PARAPHRASED,
    RETRAIN,
    Pair,
    Ranking,
    Spread,
    Study,
    Value,
)
from remnant.verdict.stats.intervals import ANY, SHARE, Measured, mean, t_above, within

_TAIL = 0.025
_MOST_SEEDS = 10**9
# One method's values on one metric, by training seed and then unlearning seed.
Runs = dict[str, dict[str, float]]
USUAL_PRECISION = 0.01
_FEW_SEEDS = 5
_SIGNED = re.compile(r"residual|relearned|privleak|diff|delta|gap|shift")
_OPEN_ENDED = re.compile(r"cost|perplexity|ppl|fluency|time|seconds|distance|(?<!mia_)loss|(\b|_)kl(\b|_)")
_PERCENTAGES = re.compile(r"acc|percent|%|(\b|_)(ua|ra|ta|mia)(\b|_)")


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


def range_of(metric: str, values: Sequence[float]) -> tuple[float, float]:
    """What a metric can be, going by its name and by all its values, since another tool's table says no more."""
    name, largest = metric.lower(), max(values, default=0.0)
    if _SIGNED.search(name) or min(values, default=0.0) < 0:
        return (-100.0, math.inf) if "privleak" in name else ANY
    if _OPEN_ENDED.search(name):
        return 0.0, math.inf
    return SHARE if largest <= 1 else (0.0, 100.0) if largest <= 100 and _PERCENTAGES.search(name) else ANY


def _clipped(measured: Measured, low: float, high: float) -> Estimate:
    found = measured.estimate()
    if found.low is None or found.high is None:
        return found
    return Estimate(estimate=found.estimate, low=max(low, found.low), high=min(high, found.high))


def analyse(values: Sequence[Value], precision: float = USUAL_PRECISION, baseline: str | None = None) -> Study:
    methods = list(dict.fromkeys(value.method for value in values))
    if baseline is not None and baseline not in methods:
        raise InputError("There is no method '{}' to take as Retrain. There are: {}.", baseline, ", ".join(methods))
    baseline = baseline or next((name for name in methods if name.lower() in (RETRAIN, "retrained")), None)
    failed = Counter((value.method, value.metric) for value in values if value.value is None)
    variance, pairs, rankings = [], [], []
    for metric, by_method in arranged(values).items():
        retrained = over_seeds(by_method[baseline]) if baseline and by_method.get(baseline) else None
        every = [value for runs in by_method.values() for group in runs.values() for value in group.values()]
        low, high = range_of(metric, every)
        variance += [
            _spread(
                name,
                metric,
                runs,
                None if name == baseline else retrained,
                failed[name, metric],
                precision,
                (low, high),
            )
            for name, runs in by_method.items()
        ]
        rivals = {
            name: runs
            for name, runs in by_method.items()
            if runs and name not in (baseline, ORIGINAL, PARAPHRASED, MISINFORMED)
        }
        pairs += _pairs(metric, rivals, high - low)
        rankings += [_ranking(metric, rivals)] if len(rivals) > 1 else []
    return Study(
        baseline=baseline, variance=variance, pairs=pairs, rankings=rankings, warnings=_warnings(variance, baseline)
    )


def arranged(values: Sequence[Value]) -> dict[str, dict[str, Runs]]:
    """By metric and method, with seeds in order. Failed runs are left out."""

    def natural(seed: str) -> tuple[int, str]:
        return len(seed), seed

    table: dict[str, dict[str, Runs]] = {}
    for value in values:
        table.setdefault(value.metric, {}).setdefault(value.method, {})
    for value in sorted(values, key=lambda each: (natural(each.train_seed), natural(each.unlearn_seed))):
        if value.value is not None:
            table[value.metric][value.method].setdefault(value.train_seed, {})[value.unlearn_seed] = value.value
    return table


def over_seeds(runs: Runs) -> Floats:
    """Equally many runs from every training seed, so that none of them weighs more."""
    fewest = min(map(len, runs.values()))
    return np.array([value for group in runs.values() for value in list(group.values())[:fewest]])


def within_one_seed(runs: Runs) -> Floats:
    """What a study with one training seed would have seen: the runs of the first among those with the most."""
    return np.array(list(max(runs.values(), key=len).values()))


def _spread(
    method: str,
    metric: str,
    runs: Runs,
    retrained: Floats | None,
    failed: int,
    precision: float,
    bounds: tuple[float, float],
) -> Spread:
    groups = [np.array(list(group.values())) for group in runs.values()]
    parts = components(groups) if groups else None
    several = parts is not None and len(groups) > 1
    estimate = _clipped(parts.mean, *bounds) if parts else Estimate()
    if parts and several and metric in ("audit_supported", "audit_refuted", "audit_damaged"):
        # A few runs with one verdict do not make that verdict certain.
        estimate = within(parts.mean, SHARE)
    return Spread(
        method=method,
        metric=metric,
        **{
            name: getattr(parts, name, None)
            for name in ("train", "unlearn", "total", "train_interval", "unlearn_interval")
        },
        mean=estimate,
        standard_error=math.sqrt(parts.mean.variance) if parts and several else None,
        train_seeds=len(groups),
        runs=sum(map(len, groups)),
        failed=failed,
        w2_many_seeds=wasserstein2(over_seeds(runs), retrained) if several and retrained is not None else None,
        w2_one_seed=wasserstein2(within_one_seed(runs), retrained) if groups and retrained is not None else None,
        precision=precision,
        seeds_needed=seeds_needed(parts.mean.variance * len(groups), precision) if parts and several else None,
    )


def _seed_means(runs: Runs) -> dict[str, float]:
    return {seed: float(np.mean(list(group.values()))) for seed, group in runs.items()}


def _pairs(metric: str, methods: Mapping[str, Runs], width: float) -> list[Pair]:
    pairs = []
    for first, second in combinations(methods, 2):
        one, other = _seed_means(methods[first]), _seed_means(methods[second])
        if shared := [seed for seed in one if seed in other]:
            difference = mean(np.array([one[seed] - other[seed] for seed in shared]))
            pairs.append(
                Pair(
                    metric=metric,
                    first=first,
                    second=second,
                    difference=_clipped(difference, -width, width),
                    p_value=two_sided_p(difference),
                    train_seeds=len(shared),
                    reversed=_disagreement([methods[first], methods[second]]),
                )
            )
    adjusted = holm([pair.p_value for pair in pairs])
    return [pair.model_copy(update={"p_value": value}) for pair, value in zip(pairs, adjusted, strict=True)]


def _ranking(metric: str, methods: Mapping[str, Runs]) -> Ranking:
    order = sorted(methods, key=lambda name: np.mean(list(_seed_means(methods[name]).values())))
    return Ranking(metric=metric, order=order, different=_disagreement(list(methods.values())))


def _disagreement(methods: Sequence[Runs]) -> float | None:
    """How often one run of each method puts some two of them in the opposite order to their means.

    Runs are matched by training seed, and then in turn; a method with fewer there repeats them. Ties reverse nothing.
    """
    shared = [seed for seed in methods[0] if all(seed in runs for runs in methods)]
    if len(shared) < 2:
        return None
    means = np.array([np.mean([own[seed] for seed in shared]) for own in map(_seed_means, methods)])
    shares = []
    for seed in shared:
        most = max(len(runs[seed]) for runs in methods)
        singles = np.array([np.resize(list(runs[seed].values()), most) for runs in methods])
        opposed = (singles[:, None] - singles[None]) * (means[:, None] - means[None])[..., None] < 0
        shares.append(opposed.any((0, 1)).mean())
    return float(np.mean(shares))


def _warnings(variance: Sequence[Spread], baseline: str | None) -> list[Reason]:
    def those(chosen: Sequence[Spread]) -> str:
        return ", ".join(dict.fromkeys(each.method for each in chosen))

    messages = {}
    if lone := [each for each in variance if each.train_seeds == 1]:
        messages["one-training-seed"] = (
            f"There is only one training seed for {'each method' if len(lone) == len(variance) else those(lone)}. "
            "Such a result can be luck, and more unlearning seeds cannot show that: it has no interval. "
            "Train more originals."
        )
    elif 0 < (most := max(each.train_seeds for each in variance)) < _FEW_SEEDS:
        messages["few-training-seeds"] = f"With {most} training seeds, the variance between them is only roughly known."
    if failed := [each for each in variance if each.failed]:
        messages["failed-runs"] = (
            f"Some runs of {those(failed)} failed. The figures are for the rest, which may flatter them."
        )
    if baseline is None:
        messages["no-retrain"] = (
            "No method is called 'retrain', so there are no distances to it. Name one with --baseline."
        )
    return [Reason(code=code, message=message) for code, message in messages.items()]
