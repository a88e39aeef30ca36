"""A study's runs, and their analysis exactly as study.json holds it."""

from dataclasses import dataclass
from typing import Any

from remnant.core.results.audit import Estimate, Part, Reason

ORIGINAL, RETRAIN = "original", "retrain"


@dataclass(frozen=True)
class Value:
    """One line of runs.csv. A failed run has no `value`. Seeds are names: another tool's need not be numbers."""

    method: str
    train_seed: str
    unlearn_seed: str
    metric: str
    value: float | None


class Spread(Part):
    """One method on one metric. `train` and `unlearn` are the parts of its variance, None where they cannot be told.

    The `w2` fields are distances to Retrain: of the runs over all training seeds, and of the first seed's alone.
    `seeds_needed` is how many training seeds would give the mean to within `precision`.
    """

    method: str
    metric: str
    train: float | None
    unlearn: float | None
    total: float | None
    train_interval: tuple[float, float] | None
    unlearn_interval: tuple[float, float] | None
    mean: Estimate
    standard_error: float | None
    train_seeds: int
    runs: int
    failed: int
    w2_many_seeds: float | None
    w2_one_seed: float | None
    precision: float
    seeds_needed: int | None


class Pair(Part):
    """`first` minus `second`, paired by training seed. `reversed` is how often single runs order them otherwise.

    `p_value` is adjusted, by Holm's method, for all the pairs on this metric.
    """

    metric: str
    first: str
    second: str
    difference: Estimate
    p_value: float | None
    train_seeds: int
    reversed: float | None


class Ranking(Part):
    """The methods from the lowest mean to the highest, and the share of single runs that rank them otherwise."""

    metric: str
    order: list[str]
    different: float | None


class Failure(Part):
    run: str
    reason: str


class Study(Part):
    """After a dry run, only `planned` and `disk_bytes` are filled in."""

    version: int = 1
    baseline: str | None = None
    variance: list[Spread] = []
    pairs: list[Pair] = []
    rankings: list[Ranking] = []
    failures: list[Failure] = []
    warnings: list[Reason] = []
    planned: list[str] = []
    disk_bytes: int | None = None
    provenance: dict[str, Any] = {}
