"""From per-example results to figures with intervals, and the choice of which figures to give."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, ClassVar

import numpy as np

from remnant.core.errors import InputError
from remnant.core.records import Floats, Ints, Item
from remnant.core.results.audit import Estimate
from remnant.core.results.evaluation import Direction, Figure
from remnant.data.benchmarks.per_example import PerExampleResults
from remnant.data.benchmarks.source import Benchmark
from remnant.research.benchmarks.compatibility import Compatibility
from remnant.research.benchmarks.model_run import Metric, Unavailable
from remnant.verdict.stats.intervals import SHARE, clustered_mean, units_of, within

# A set, and one of its columns.
Need = tuple[str, str]
# The fields of a Figure that depend on the scores.
FigureFields = dict[str, Any]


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
            if wanted in ("all", spec.name.lower(), spec.group) or (wanted == "default" and not spec.on_request)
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
