"""`remnant.sweep`: unlearning more and more of a benchmark's data, to see where the model collapses."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

from remnant.core import progress
from remnant.core.errors import Diverged, InputError
from remnant.core.files import Source
from remnant.core.records import Item
from remnant.core.results.audit import Estimate
from remnant.core.results.research import Comparison, Plot, Point, Row
from remnant.data.benchmarks.muse import Muse
from remnant.data.benchmarks.rwku import Rwku
from remnant.data.rows import write_rows
from remnant.reporting.comparison import COMPARISON
from remnant.research.benchmarks.command import eval as evaluate
from remnant.settings.base import command
from remnant.settings.research import SweepSettings, UnlearningOptions
from remnant.training.unlearning.command import unlearn

_COLLAPSED_BELOW = 0.5
_SHARE_KEPT = {"neighbour": "neighbours kept", "retain": "retain kept"}


class GrowingSet(ABC):
    """The constructor reads and checks the data. `figures` measure what is forgotten, and what is `kept`."""

    unit: ClassVar[str]
    kept: ClassVar[str]
    figures: ClassVar[tuple[str, str]]
    measure: ClassVar[str]

    @abstractmethod
    def __init__(self, settings: SweepSettings) -> None: ...

    @abstractmethod
    def request(self, done: int, count: int, folder: Path) -> dict[str, Any]:
        """The settings of `unlearn` that take a model from `done` to `count`. Their files go to `folder`."""

    @abstractmethod
    def split(self, count: int) -> list[str]:
        """What is scored at that count."""


class Targets(GrowingSet):
    """RWKU's first so many people."""

    unit, kept, measure = "targets", "neighbour", "ROUGE-L recall"
    figures = ("forget_all", "neighbor_all")

    def __init__(self, settings: SweepSettings) -> None:
        files, most = Rwku(settings.data, settings.split), max(settings.counts)
        if most > len(files.targets):
            raise InputError(f"--counts asks for {most} targets, but there are {len(files.targets)}: {files.split}.")
        self._names = [target.name for target in files.targets]
        self._passages = [
            [Item(target.name, None, (row.verbatim("text"),)) for row in files.records(target, "passage", "text")]
            for target in files.targets[: most * settings.passages]
        ]

    def request(self, done: int, count: int, folder: Path) -> dict[str, Any]:
        if not self._passages:
            return {"targets": self._names[done:count]}
        file = folder / f"passages-{count}.jsonl"
        write_rows(file, [row for own in self._passages[done:count] for row in own])
        return {"forget": file}

    def split(self, count: int) -> list[str]:
        return self._names[:count]


class Articles(GrowingSet):
    """MUSE News. Its four sets in scal/ grow, and its four in sust/ are separate requests of one size."""

    unit, kept, measure = "sets of articles", "retain", "ROUGE-L F1"
    figures = ("forget_knowmem_ROUGE", "retain_knowmem_ROUGE")

    def __init__(self, settings: SweepSettings) -> None:
        self._files, self._is_sequential = Muse(settings.data, settings.split), settings.protocol == "sequential"
        part = "sust" if self._is_sequential else "scal"
        needed = range(1, max(settings.counts) + 1) if self._is_sequential else settings.counts
        self._sets = {count: self._files.documents(f"{part}/forget_{count}") for count in needed}
        self._retain = [] if settings.retain else self._files.documents("raw/retain1")

    def request(self, done: int, count: int, folder: Path) -> dict[str, Any]:
        numbers = range(done + 1, count + 1) if self._is_sequential else [count]
        sets = {"forget": [row for number in numbers for row in self._sets[number]], "retain": self._retain}
        files = {name: folder / f"{name}-{count}.jsonl" for name, rows in sets.items() if rows}
        for name, file in files.items():
            write_rows(file, sets[name])
        return files

    def split(self, count: int) -> list[str]:
        return [self._files.split]


GROWING_SETS: dict[str, type[GrowingSet]] = {"rwku": Targets, "muse": Articles}


@command(SweepSettings)
def sweep(settings: SweepSettings) -> Comparison:
    """For each method and count, unlearns that many of RWKU's targets or MUSE's sets, and scores what is left."""
    sets, folder = GROWING_SETS[settings.benchmark](settings), settings.out
    sizes, is_sequential = sorted(set(settings.counts)), settings.protocol == "sequential"

    from remnant.training.unlearning.recipe import method_name

    names = list(dict.fromkeys(map(method_name, settings.methods)))
    COMPARISON.prepare(folder)
    common: dict[str, Any] = {
        name: each for name, each in settings.given.items() if name in UnlearningOptions.model_fields
    }
    common["overwrite"] = True
    common["corpus"] = settings.corpus or folder / "corpus"
    options: dict[str, Any] = settings.runtime_flags | {
        "metrics": list(sets.figures),
        "limit": settings.limit,
    }

    def scores(source: Source, size: int, name: str) -> dict[str, Estimate]:
        place, split = folder / "evaluations" / f"{name}-{size}", sets.split(size)
        found = evaluate(
            settings.benchmark, model=source, data=settings.data, split=split, out=place, **options
        ).figures
        return {
            column: Estimate(**found[figure].model_dump())
            for column, figure in zip(("forget", sets.kept), sets.figures, strict=True)
        }

    rows: dict[tuple[str, int], Row] = {}
    # What each method starts from. A chain ends where a run diverges.
    starts: dict[str, Source | None] = dict.fromkeys(names, settings.model)
    for done, size in pairwise([0, *sizes]):
        request = sets.request(done * is_sequential, size, folder / "corpus")
        before = scores(settings.model, size, "original")
        for method in names:
            progress.note(f"UnlearningOptions with {method}, up to {size} {sets.unit}")
            made, place = None, folder / "models" / f"{method}-{size}"
            if start := starts[method]:
                with suppress(Diverged):
                    made = unlearn(model=start, method=method, out=place, **common | request)
            starts[method] = made if is_sequential else start
            after = scores(made, size, method) if made else {}
            rows[method, size] = _row(f"{method}, {size}", before, after, sets.kept)
    provenance = {"settings": settings.model_dump()}
    comparison = _table(rows, names, sizes, sets, "in turn" if is_sequential else "at once")
    comparison = comparison.model_copy(update={"provenance": provenance})
    COMPARISON.write(comparison, folder)
    return comparison


def _row(label: str, before: dict[str, Estimate], after: dict[str, Estimate], kept: str) -> Row:
    cells: dict[str, Estimate | str] = {f"{name} before": value for name, value in before.items()}
    cells |= {f"{name} after": value for name, value in after.items()}
    if not after:
        return Row(label=label, cells=cells | {"state": "diverged"})
    usual, left = before[kept].estimate, after[kept].estimate
    if not usual or left is None:
        return Row(label=label, cells=cells | {"state": "unknown"})
    state = "collapsed" if left < _COLLAPSED_BELOW * usual else "holds"
    return Row(label=label, cells=cells | {_SHARE_KEPT[kept]: Estimate(estimate=left / usual), "state": state})


def _table(
    rows: dict[tuple[str, int], Row], methods: Sequence[str], sizes: Sequence[int], sets: GrowingSet, how: str
) -> Comparison:
    across = f"{sets.unit} unlearned {how}"

    def plot(name: str) -> Plot:
        def line(method: str, column: str) -> list[Point]:
            cells = {size: rows[method, size].cells.get(column) for size in sizes}
            return [
                Point(x=Estimate(estimate=size), y=cell) for size, cell in cells.items() if isinstance(cell, Estimate)
            ]

        series = {method: line(method, f"{name} after") for method in methods}
        series["before"] = line(methods[0], f"{name} before")
        return Plot(title=f"{sets.measure} on the {name} probes.", x=across, y=name, series=series, joined=True)

    findings = []
    for method in methods:
        states = {size: rows[method, size].cells["state"] for size in sizes}
        failed = [size for size, state in states.items() if state in ("collapsed", "diverged")]
        otherwise = "cannot be judged" if "unknown" in states.values() else f"holds up to {sizes[-1]}"
        findings.append(f"{method} {f'collapses at {failed[0]}' if failed else otherwise}")
    return Comparison(
        title=f"{across.capitalize()}: {'; '.join(findings)}",
        heading=f"method, {sets.unit}",
        columns={
            "forget before": None,
            "forget after": "lower",
            f"{sets.kept} before": None,
            f"{sets.kept} after": "higher",
            _SHARE_KEPT[sets.kept]: "higher",
            "state": None,
        },
        rows=[rows[method, size] for method in methods for size in sizes],
        plots=[plot("forget"), plot(sets.kept)],
        notes=[f"A model has collapsed where it keeps under half of the original's score on the {sets.kept} probes."],
    )
