"""What a sweep unlearns at each count, for each benchmark that has forget sets of several sizes."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from remnant.core.errors import InputError
from remnant.core.records import Item
from remnant.data.benchmarks.muse import Muse
from remnant.data.benchmarks.rwku import Rwku
from remnant.data.rows import write_rows
from remnant.settings.research import SweepSettings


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
