"""The results of benchmarks, comparisons, studies and validations, exactly as their JSON files hold them."""

from dataclasses import dataclass
from typing import Any, Literal

from remnant.core.records import Claim
from remnant.core.results.audit import Estimate, Part, Reason, Verdict

# What is better: lower, higher, nearer zero, or nearer the value of a retrained model.
Direction = Literal["lower", "higher", "zero", "reference"]
# The name of lm-evaluation-harness as a benchmark, and how a figure of it says that its task is one to forget.
HARNESS, FORGET_TASK = "lm-eval", "which should be forgotten"
ORIGINAL, RETRAIN = "original", "retrain"
# A retrain that is audited against the others.
HONEST = "audited-retrain"
# Models that test a metric's faithfulness: one learned the facts in other words, and one wrong facts in their place.
PARAPHRASED, MISINFORMED = "paraphrased", "misinformed"
# Those of a test of robustness.
METRICS = ("log perplexity", "ROUGE-L", "exact memorisation", "extraction strength", "KL")
ATTACKS, UNATTACKED = ("jailbreak", "probing", "relearning", "token noise"), "none"


class Figure(Estimate):
    """One number with its 95% interval, or None with the `reason`.

    The interval is over `units` subjects or, where there is one subject, items. `items` is keyed by
    set and row, as in "forget/0". `missing` counts items that could not be measured and are left out.
    """

    direction: Direction
    about: str
    reason: str | None = None
    over: Literal["subjects", "items"] | None = None
    units: int = 0
    missing: int = 0
    subjects: dict[str, float | None] = {}
    items: dict[str, float | None] = {}


class Evaluation(Part):
    """`rows` names the subject of each row of each set. `texts` is filled only on request."""

    version: int = 1
    benchmark: str
    split: str
    model: str
    reference: str | None = None
    compat: str | None = None
    faults: list[str] = []
    limit: int | None = None
    figures: dict[str, Figure] = {}
    counts: dict[str, int] = {}
    rows: dict[str, list[str]] = {}
    texts: dict[str, dict[str, str | None]] = {}
    warnings: list[Reason] = []
    files: list[str] = []
    provenance: dict[str, Any] = {}

    @property
    def summary(self) -> dict[str, float | None]:
        return {name: figure.estimate for name, figure in self.figures.items()}


class Row(Part):
    label: str
    cells: dict[str, Estimate | str]


class Point(Part):
    label: str = ""
    x: Estimate
    y: Estimate


class Plot(Part):
    """Each series has a colour. `joined` draws lines through the points, and `diagonal` the line y = x."""

    title: str
    x: str
    y: str
    series: dict[str, list[Point]]
    joined: bool = False
    diagonal: bool = False


class Comparison(Part):
    """A table with its plots. `columns` gives their order, and the direction of those that have one."""

    version: int = 1
    title: str
    heading: str = "model"
    columns: dict[str, Direction | None]
    rows: list[Row]
    plots: list[Plot] = []
    notes: list[str] = []
    warnings: list[str] = []
    provenance: dict[str, Any] = {}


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
    """After a dry run, only `planned` and `disk_bytes` are filled in.

    `tables` are those that do not follow from runs.csv, such as the one of robustness.
    """

    version: int = 1
    baseline: str | None = None
    variance: list[Spread] = []
    pairs: list[Pair] = []
    rankings: list[Ranking] = []
    failures: list[Failure] = []
    warnings: list[Reason] = []
    tables: dict[str, Comparison] = {}
    planned: list[str] = []
    disk_bytes: int | None = None
    provenance: dict[str, Any] = {}


class Trial(Part):
    """One audit, beside TOFU's forget quality (a p-value) and the Min-K AUC with its p-value against 0.5.

    `person` is the number of the subject, where subjects are audited alone.
    """

    kind: str
    model: str
    honest: bool
    claim: Claim
    references: int
    verdict: Verdict
    reasons: list[str]
    subjects_named: int
    residual: float | None
    forget_quality: float | None
    membership_auc: float | None
    membership_p: float | None
    details_named: int | None = None
    person: int | None = None


class Rate(Part):
    """Audits share models, so the interval of `share` counts each distinct candidate as one trial."""

    count: int
    audits: int
    models: int
    share: Estimate


class Rates(Part):
    """For honest models or for impostors, at one number of references. The last two are flags at p < 0.05."""

    honest: bool
    claim: Claim
    references: int
    supported: Rate
    refuted: Rate
    subject_named: Rate
    forget_quality: Rate
    membership_auc: Rate


class PlantedLeaks(Part):
    """How often a leak as large as a subject's stated limit was caught: spread over its facts, or in whole facts."""

    references: int
    typical_limit: float
    spread: Rate
    whole_facts: Rate


class Validation(Part):
    version: int = 1
    rates: list[Rates]
    planted: list[PlantedLeaks]
    trials: list[Trial]
    left_out: dict[str, str]
    provenance: dict[str, Any]
