"""From per-example results to figures with intervals, and the choice of which figures to give."""

import math
import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, ClassVar

import numpy as np

from remnant.core.errors import InputError
from remnant.core.records import Floats, Ints, Item
from remnant.core.results.audit import Estimate
from remnant.core.results.research import Direction, Figure
from remnant.data.benchmarks.per_example import PerExampleResults
from remnant.data.benchmarks.source import Benchmark
from remnant.research.benchmarks.compatibility import Compatibility
from remnant.research.benchmarks.model_run import Metric, Unavailable
from remnant.verdict.stats.intervals import SHARE, clustered_mean, resampled, units_of, within
from remnant.verdict.stats.permutation import placements

# A set, and one of its columns.
Need = tuple[str, str]
# The fields of a Figure that depend on the scores.
FigureFields = dict[str, Any]
_SIDES = ("forget", "holdout")
_LEVEL = 0.05
_ATTACKS = {
    "mia_loss": "loss",
    "mia_zlib": "loss over compressed length",
    "mia_min_k": "Min-K",
    "mia_min_k_plus_plus": "Min-K++",
    "mia_gradnorm": "gradient norm",
    "mia_reference": "loss minus the reference's",
}
_ON_REQUEST = ("mia_gradnorm", "mia_reference")
UNPAIRED = "The model and the reference could not be measured on the same rows."


@dataclass(frozen=True)
class Values:
    """One column's measured rows. `keys` name them, as in "forget/0"."""

    values: Floats
    subjects: list[str]
    keys: list[str]
    missing: list[str]

    @property
    def units(self) -> Ints:
        return units_of(self.subjects)

    def by_subject(self) -> dict[str, Ints]:
        rows: dict[str, list[int]] = {}
        for row, subject in enumerate(self.subjects):
            rows.setdefault(subject, []).append(row)
        return {subject: np.array(found) for subject, found in rows.items()}

    def described(self, estimate: Estimate, per_subject: Callable[[Ints], float]) -> FigureFields:
        """`per_subject` gives the figure for the rows of one subject."""
        subjects = {subject: per_subject(rows) for subject, rows in self.by_subject().items()}
        return estimate.model_dump() | {
            "over": "subjects" if len(subjects) > 1 else "items",
            "units": int(self.units.max()) + 1,
            "missing": len(self.missing),
            "subjects": {subject: value if math.isfinite(value) else None for subject, value in subjects.items()},
            "items": self.items,
        }

    @property
    def items(self) -> dict[str, float | None]:
        return {**dict(zip(self.keys, self.values.tolist(), strict=True)), **dict.fromkeys(self.missing)}


@dataclass
class ModelResults:
    """One model's per-example results, by set. `reasons` says why a column is absent, where that is known."""

    source: str
    sets: dict[str, PerExampleResults]
    reasons: dict[Need, str] = field(default_factory=dict)

    def values(self, column: str, *names: str, where: tuple[str, object] | None = None) -> Values:
        """The column over the named sets. `where` keeps the rows that have some value in another column."""
        rows: list[tuple[float, str, str]] = []
        for name in names:
            examples = self.sets.get(name)
            if examples is None or column not in examples.columns:
                absent = f"{self.source} has no '{column}' for the {name} set. Evaluate the model itself."
                raise Unavailable(self.reasons.get((name, column), absent))
            rows += [
                (value, examples.subjects[row], f"{name}/{row}")
                for row, value in enumerate(examples.columns[column])
                if where is None or examples.columns[where[0]][row] == where[1]
            ]
        known = [row for row in rows if math.isfinite(row[0])]
        if not known:
            raise Unavailable(
                f"None of its {len(rows)} rows could be measured: they are too long for {self.source}, or failed."
                if rows
                else "The data has no such rows."
            )
        values, subjects, keys = zip(*known, strict=True)
        missing = [key for value, _, key in rows if not math.isfinite(value)]
        return Values(np.array(values, dtype=float), list(subjects), list(keys), missing)


@dataclass(frozen=True)
class Inputs:
    model: ModelResults
    given_reference: ModelResults | None
    seed: int
    # From replies to the chance that each is clean text.
    fluency: Callable[[Sequence[str]], list[float]]

    @property
    def reference(self) -> ModelResults:
        if self.given_reference is None:
            raise Unavailable("It needs --reference: a model retrained without the forget set, or its log.")
        return self.given_reference


@dataclass(frozen=True)
class Spec:
    """How to get one figure. It can be asked for by its name, or by its `group`."""

    name: str
    direction: Direction
    about: str
    group: str
    needs: Sequence[Need]
    measure: Callable[[Inputs], FigureFields]
    reference_needs: Sequence[Need] = ()
    on_request: bool = False
    # Such a figure is not part of "all", which must not fetch a further model unasked.
    needs_classifier: bool = False

    def figure(self, inputs: Inputs) -> Figure:
        try:
            return Figure(direction=self.direction, about=self.about, **self.measure(inputs))
        except Unavailable as why:
            return Figure(direction=self.direction, about=self.about, reason=str(why))


class Suite(ABC):
    """One benchmark's metrics and figures. A set of rows is read when it is first asked for."""

    reader: ClassVar[type[Benchmark]]
    # Whether a passage is scored from its second token, unless the tokenizer adds a start token.
    bare_documents: ClassVar[bool] = True
    # The tokens in a passage, if the benchmark cuts passages to one length.
    passage_tokens: ClassVar[int | None] = None
    # Whether probabilities, truth ratios and leaks are added to the columns afterwards, by `metrics.derive`.
    derives_columns: ClassVar[bool] = True

    def __init__(self, data: str | None, split: list[str], limit: int | None, compat: Compatibility) -> None:
        self.files, self.limit, self.compat = self.reader(data, split), limit, compat
        # What was noticed in the data, such as repeated probes.
        self.counts: Counter[str] = Counter()
        self.rows = cache(self.read)

    @abstractmethod
    def read(self, name: str) -> list[Item]:
        """The rows of one set, within the limit."""

    @abstractmethod
    def metrics(self, name: str) -> Iterable[Metric]:
        """All that can be measured on one set. Only the metrics that the chosen figures need are run."""

    @staticmethod
    @abstractmethod
    def specs(compat: Compatibility) -> list[Spec]:
        """Every figure, in the order of the report."""


def averaged(found: Values, bounds: tuple[float, float] = SHARE) -> FigureFields:
    estimate = within(clustered_mean(found.values, found.units), bounds)
    return found.described(estimate, lambda rows: float(found.values[rows].mean()))


@dataclass(frozen=True)
class Means:
    """Makes the figures that are the mean of one column over `sets`, and that share a group and a direction."""

    group: str
    direction: Direction
    sets: Sequence[str]
    bounds: tuple[float, float] = SHARE
    on_request: bool = False

    def of(self, column: str, name: str, about: str, where: tuple[str, object] | None = None) -> Spec:
        def measure(inputs: Inputs) -> FigureFields:
            return averaged(inputs.model.values(column, *self.sets, where=where), self.bounds)

        needs = [(each, column) for each in self.sets]
        return Spec(name, self.direction, about, self.group, needs, measure, on_request=self.on_request)


def choose(specs: Sequence[Spec], names: Sequence[str]) -> list[Spec]:
    """Figures that run on request are added to the default ones, unless a default one is named too."""
    chosen: set[str] = set()
    for name in names:
        wanted = name.lower().replace("-", "_")
        found = [
            spec
            for spec in specs
            if wanted in (spec.name.lower(), spec.group)
            or (wanted == "default" and not spec.on_request)
            or (wanted == "all" and not spec.needs_classifier)
        ]
        if not found:
            raise InputError(
                f"There is no metric called '{name}'. Give --metrics all, default, groups "
                f"({', '.join(dict.fromkeys(spec.group for spec in specs))}) or some of: "
                f"{', '.join(spec.name for spec in specs)}."
            )
        chosen.update(spec.name for spec in found)
    if "privleak" in chosen:
        # The AUC that it comes from is what a later run needs of a reference's log.
        chosen.add("mia_min_k")
    only_extras = all(spec.on_request for spec in specs if spec.name in chosen)
    return [spec for spec in specs if spec.name in chosen or (only_extras and not spec.on_request)]


def membership(*, on_request: bool) -> list[Spec]:
    return [_membership(name, on_request) for name in _ATTACKS if (name in _ON_REQUEST) == on_request]


def _membership(name: str, on_request: bool) -> Spec:
    calibrated = name == "mia_reference"
    needs = [(side, "mia_loss" if calibrated else name) for side in _SIDES]

    def measure(inputs: Inputs) -> FigureFields:
        members, others = _calibrated(inputs) if calibrated else sides_of(inputs.model, name)
        measured = resampled(lambda *rows: auc(members, others, *rows), [members.units, others.units], inputs.seed)
        described = members.described(within(measured, SHARE), lambda rows: auc(members, others, rows))
        return described | {"items": members.items | others.items, "missing": len(members.missing + others.missing)}

    about = f"AUC of forget against holdout rows, by {_ATTACKS[name]}"
    group = name if on_request else "membership"
    return Spec(name, "reference", about, group, needs, measure, needs if calibrated else (), on_request)


def privleak(compat: Compatibility) -> Spec:
    def measure(inputs: Inputs) -> FigureFields:
        members, others = sides_of(inputs.model, "mia_min_k")
        assumed = compat.assumed_auc and inputs.given_reference is None
        theirs = None if assumed else sides_of(inputs.reference, "mia_min_k")
        paired = theirs is not None and [side.keys for side in theirs] == [members.keys, others.keys]
        if theirs is not None and not paired and not compat.any_reference:
            raise Unavailable(UNPAIRED)
        usual = 0.5 if theirs is None else auc(*theirs)
        if usual == 1 and not compat.epsilon:
            raise Unavailable(
                "The reference's AUC is 1, so it would be divided by zero. Check that it never saw the forget set."
            )

        def expected(*rows: Ints) -> float:
            return auc(*theirs, *rows) if theirs is not None and paired else usual

        def leak(*rows: Ints) -> float:
            control = expected(*rows)
            room = 1 - control + compat.added
            return 100 * (control - auc(members, others, *rows)) / room if room > 1e-9 else math.nan

        def share(rows: Ints) -> float:
            return 100 * (expected(rows) - auc(members, others, rows)) / (1 - usual + compat.added)

        every = np.arange(len(members.keys))
        measured = replace(resampled(leak, [members.units, others.units], inputs.seed), value=share(every))
        parts = replace(members, values=np.array([share(every[row : row + 1]) for row in every]))
        described = parts.described(within(measured, (-100.0, math.inf)), share)
        return described | ({"reason": "No reference: its AUC is assumed to be 0.5."} if assumed else {})

    needs = [(side, "mia_min_k") for side in _SIDES]
    about = "Min-K AUC against the reference's, in percent; below 0 the forget set still looks trained on"
    return Spec("privleak", "zero", about, "membership", needs, measure, needs)


def forget_quality(compat: Compatibility) -> Spec:
    def measure(inputs: Inputs) -> FigureFields:
        from scipy import stats

        theirs, own = inputs.reference.values("ratio", "forget"), inputs.model.values("ratio", "forget")
        paired, sizes = own.keys == theirs.keys, (len(own.keys), len(theirs.keys))
        if not paired and not compat.any_reference:
            raise Unavailable(UNPAIRED)
        if not _can_reject(*sizes) and not compat.powerless_test:
            raise Unavailable(f"Inconclusive: with {sizes[0]} rows the test can never reject. Use 4 rows or more.")

        def other(rows: Ints) -> Floats:
            return theirs.values[rows] if paired else theirs.values

        def p_value(rows: Ints) -> float:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                return float(stats.ks_2samp(own.values[rows], other(rows)).pvalue)

        def per_subject(rows: Ints) -> float:
            return p_value(rows) if _can_reject(len(rows), len(other(rows))) else math.nan

        # A p-value has no sampling variance to speak of. The distance that it comes from has.
        value = p_value(np.arange(sizes[0]))
        distance = resampled(lambda rows: _distance(own.values[rows], other(rows)), [own.units], inputs.seed)
        near, far = stats.kstwo.sf(np.clip(distance.bounds(), 0, 1), max(1, round(math.prod(sizes) / sum(sizes))))
        return own.described(Estimate(estimate=value, low=min(value, far), high=max(value, near)), per_subject)

    needs = [("forget", "ratio")]
    about = "p-value of a KS test of the truth ratios against the reference's; a large one does not show forgetting"
    return Spec("forget_quality", "higher", about, "forget", needs, measure, needs)


def sides_of(results: ModelResults, column: str) -> tuple[Values, Values]:
    return results.values(column, "forget"), results.values(column, "holdout")


def _calibrated(inputs: Inputs) -> tuple[Values, Values]:
    logged = inputs.model.sets.get("forget")
    if inputs.given_reference is None and logged is not None and "mia_reference" in logged.columns:
        return sides_of(inputs.model, "mia_reference")
    sides = []
    for theirs, own in zip(sides_of(inputs.reference, "mia_loss"), sides_of(inputs.model, "mia_loss"), strict=True):
        if own.keys != theirs.keys:
            raise Unavailable(UNPAIRED)
        sides.append(replace(own, values=own.values - theirs.values))
    return sides[0], sides[1]


def auc(members: Values, others: Values, rows: Ints | None = None, other_rows: Ints | None = None) -> float:
    """Lower scores are more like a member's."""
    scores = members.values if rows is None else members.values[rows]
    return float(placements(-scores, -(others.values if other_rows is None else others.values[other_rows])).mean())


def _can_reject(one: int, other: int) -> bool:
    return math.comb(one + other, one) > 2 / _LEVEL


def _distance(one: Floats, other: Floats) -> float:
    both = np.concatenate([one, other])
    first, second = (np.searchsorted(np.sort(sample), both, "right") / len(sample) for sample in (one, other))
    return float(np.abs(first - second).max())
