"""The one driver. A study, a comparison, a sweep and a test of robustness are each a list of runs."""

import math
import shutil
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from pydantic import BaseModel, Field

from remnant.core import progress
from remnant.core.errors import Diverged, RemnantError, first_line
from remnant.core.files import Source, make_folder, write_atomically
from remnant.core.jobs import Workers
from remnant.core.results.research import Figure
from remnant.core.text import read_versioned

_RUN_VERSION = 1
_RUN_FILE = "run.json"


class Finished(BaseModel):
    """What a stage found, or a whole run. `figures` are those of the `values` that have an interval.

    `details` hold whatever else a table needs. `model` is the one that the next stage is to get, if this one made one.
    """

    version: int = _RUN_VERSION
    values: dict[str, float] = {}
    figures: dict[str, Figure] = {}
    details: dict[str, Any] = {}
    model: Any = Field(default=None, exclude=True)

    @classmethod
    def of(cls, values: Mapping[str, float | None], **more: Any) -> "Finished":
        return cls(
            values={name: each for name, each in values.items() if each is not None and math.isfinite(each)}, **more
        )

    @classmethod
    def of_figures(cls, figures: Mapping[str, Figure]) -> "Finished":
        brief = {name: figure.model_copy(update={"items": {}}) for name, figure in figures.items()}
        return cls.of({name: figure.estimate for name, figure in figures.items()}, figures=brief)

    def __or__(self, later: "Finished") -> "Finished":
        merged = {name: getattr(self, name) | getattr(later, name) for name in ("values", "figures", "details")}
        return Finished(**merged, model=later.model or self.model)


Stage = Callable[[Any], Finished]


class Job(Protocol):
    """Jobs with the same `path` are the same job."""

    @property
    def name(self) -> str: ...

    @property
    def path(self) -> Path: ...

    @property
    def needs(self) -> Sequence["Job"]: ...

    @property
    def done(self) -> bool: ...

    def __call__(self) -> Finished: ...


@dataclass(frozen=True, eq=False)
class Run:
    """Takes one model through its stages, each of which changes it or measures it.

    A run `is_remembered` if its path holds a hash of all that decides its outcome. Any other runs again, and its stages
    find their work in the store. `scratch` is deleted once the run is finished.
    """

    name: str
    path: Path
    model: Source
    stages: Sequence[Stage]
    needs: Sequence[Job] = ()
    is_remembered: bool = False
    scratch: Path | None = None

    @property
    def done(self) -> bool:
        return self.is_remembered and (self.path / _RUN_FILE).exists()

    def __call__(self) -> Finished:
        if self.done:
            return read_versioned(self.path / _RUN_FILE, Finished, "version", _RUN_VERSION, "study")
        found = Finished(model=self.model)
        for stage in self.stages:
            found |= stage(found.model)
        if self.is_remembered:
            self.path.mkdir(parents=True, exist_ok=True)
            write_atomically(self.path / _RUN_FILE, found.model_dump_json(indent=1) + "\n")
        if self.scratch:
            shutil.rmtree(self.scratch, ignore_errors=True)
        return found


def waiting(jobs: Sequence[Job]) -> list[Job]:
    """What is left to do, each job once, and after all that it needs."""
    left = [job for job in jobs if not job.done]
    needed = list({each.path: each for job in left for each in job.needs}.values())
    return list({job.path: job for job in [*(waiting(needed) if needed else ()), *left]}.values())


def drive(runs: Sequence[Run], workers: Workers | None = None, threads: int = 1) -> list[Finished | str]:
    """For each run, what it found or why it failed.

    On `workers`, no failure stops another run. Without them the jobs run here, and only diverging is such a failure.
    """
    left, outcomes = waiting(runs), dict[Path, Finished | str]()
    total = len(left)

    def carried_out(jobs: Sequence[Job]) -> Iterator[tuple[int, Any]]:
        if workers is None:
            return enumerate(map(_here, jobs))
        for job in jobs:
            make_folder(job.path.parent)
        return workers.map_jobs([partial(_in_a_worker, job, threads) for job in jobs])

    def record(job: Job, outcome: Any) -> None:
        outcomes[job.path] = outcome if isinstance(outcome, Finished) else str(outcome)
        failure = "" if isinstance(outcome, Finished) else f": failed. {outcome}"
        progress.note("[{}/{}] {}{}", len(outcomes), total, job.name, failure)

    while left := [job for job in left if job.path not in outcomes]:
        pending, ready = {job.path for job in left}, []
        for job in (job for job in left if not any(each.path in pending for each in job.needs)):
            if lacking := [each for each in job.needs if isinstance(outcomes.get(each.path), str)]:
                record(job, f"It needs '{lacking[0].name}', which failed: {outcomes[lacking[0].path]}")
            else:
                ready.append(job)
        for at, outcome in carried_out(ready):
            record(ready[at], outcome)
    return [run() if run.done else outcomes[run.path] for run in runs]


def every_result(runs: Sequence[Run]) -> list[Finished]:
    """For a command whose table needs all of its runs."""
    outcomes = drive(runs)
    if failed := [each for each in outcomes if isinstance(each, str)]:
        raise Diverged("{}", failed[0])
    return [each for each in outcomes if isinstance(each, Finished)]


def _here(job: Job) -> Finished | str:
    try:
        return job()
    except Diverged as error:
        return str(error)


def _in_a_worker(job: Job, threads: int) -> Finished | str:
    """What the job prints goes to a log beside its output."""
    # The driver has made this folder.
    if not job.path.parent.is_dir():
        return f"A worker cannot see {job.path}. Put --out, the data and the models on a file system that all share."
    log = job.path.with_name(f"{job.path.name}.log")
    try:
        with log.open("a", encoding="utf-8", errors="replace") as file, redirect_stderr(file):
            try:
                import torch

                # Results depend a little on the number of threads, so it is the study's and not the machine's.
                torch.set_num_threads(threads)
                return job()
            except Exception:
                traceback.print_exc()
                raise
    except Exception as error:  # whatever one run does, the others go on
        if isinstance(error, RemnantError):
            return str(error)
        return f"{type(error).__name__}: {first_line(error)}. See {log}."
