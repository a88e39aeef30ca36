"""A benchmark's requests to forget, of which a sweep or a study takes so many at a time."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar

import numpy as np

from remnant.core.errors import InputError
from remnant.core.records import Item
from remnant.data.benchmarks.muse import Muse
from remnant.data.benchmarks.rwku import Rwku
from remnant.data.rows import write_rows
from remnant.research.studies.driver import Finished
from remnant.settings.research import SweepSettings
from remnant.verdict.stats.intervals import mean_interval
from remnant.verdict.stats.study import range_of

# A claim about several targets holds only if it holds for each.
_COMBINED = {"audit_supported": min, "audit_refuted": max, "audit_damaged": max}


class Requests(ABC):
    """`figures` measure what is forgotten, and what is `kept`."""

    unit: ClassVar[str]
    kept: ClassVar[str]
    figures: ClassVar[tuple[str, str]]
    measure: ClassVar[str]

    @abstractmethod
    def request(self, done: int, count: int, folder: Path) -> dict[str, Any]:
        """The settings of `unlearn` that take a model from `done` to `count`. Their files go to `folder`."""

    @abstractmethod
    def split(self, first: int, last: int) -> list[str]:
        """What is scored once those are unlearned."""


class Targets(Requests):
    """RWKU's people. Without passages, the model writes what it is to forget."""

    unit, kept, measure = "targets", "neighbour", "ROUGE-L recall"
    figures = ("forget_all", "neighbor_all")

    def __init__(self, data: str | None, split: list[str], passages: bool | int) -> None:
        self._files, self._with_passages = Rwku(data, split), bool(passages)
        self._most = None if isinstance(passages, bool) else passages
        self.names = [target.name for target in self._files.targets]

    def passages(self, first: int, last: int) -> list[Item]:
        return [
            Item(target.name, None, (row.verbatim("text"),))
            for target in self._files.targets[first:last]
            for row in self._files.records(target, "passage", "text")[: self._most]
        ]

    def request(self, done: int, count: int, folder: Path) -> dict[str, Any]:
        if count > len(self.names):
            raise InputError(
                f"--counts asks for {count} targets, but there are {len(self.names)}: {self._files.split}."
            )
        if not self._with_passages:
            return {"targets": self.names[done:count]}
        write_rows(file := folder / f"passages-{done}-{count}.jsonl", self.passages(done, count))
        return {"forget": file}

    def split(self, first: int, last: int) -> list[str]:
        return self.names[first:last]


class Articles(Requests):
    """MUSE News. Its four sets in scal/ grow, and its four in sust/ are separate requests of one size."""

    unit, kept, measure = "sets of articles", "retain", "ROUGE-L F1"
    figures = ("forget_knowmem_ROUGE", "retain_knowmem_ROUGE")

    def __init__(self, settings: SweepSettings) -> None:
        if settings.protocol == "single":
            raise InputError("--protocol single is for RWKU's targets. For MUSE, give scaling or sequential.")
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

    def split(self, first: int, last: int) -> list[str]:
        return [self._files.split]


def over_targets(runs: Sequence[Finished]) -> Finished:
    """The mean of runs that are each about other targets. Every target counts once, however many probes it has."""
    values = {
        name: _COMBINED.get(name, fmean)([run.values[name] for run in runs if name in run.values])
        for name in dict.fromkeys(name for run in runs for name in run.values)
    }
    figures = {}
    for name, figure in {name: each for run in runs for name, each in run.figures.items()}.items():
        found = (pair for run in runs if name in run.figures for pair in run.figures[name].subjects.items())
        if name.startswith("rwku_") and (known := {target: each for target, each in found if each is not None}):
            each = list(known.values())
            estimate = mean_interval(np.array(each), list(known), range_of(name, each))
            figures[name] = figure.model_copy(update=estimate.model_dump() | {"subjects": known})
    return Finished(values=values) | Finished.of_figures(figures)
