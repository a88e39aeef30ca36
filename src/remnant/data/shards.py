"""Sharing training data out among workers. The shards depend on the files alone, and so does every result."""

import io
import os
import pickle
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, redirect_stderr, suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

from remnant.core import progress
from remnant.core.errors import RemnantError, RunError
from remnant.core.jobs import Lost, Workers, local_workers, ray_workers
from remnant.core.objects import Rows
from remnant.core.text import unpacked_size
from remnant.data.documents import files_in

Shared = TypeVar("Shared")
Part = TypeVar("Part")
Done = TypeVar("Done")
# In bytes, once unpacked. A smaller shard would show too little of what its columns hold.
_SMALLEST_SHARD, _WORTH_PROCESSES = 1 << 20, 4 << 20
# Each holds an index of the people table.
_MOST_PROCESSES = 8


@dataclass(frozen=True)
class Shard:
    """Some `files` of a folder, in order, or with None the whole of the `source`."""

    source: Rows
    files: Sequence[Path] | None = None


def shards_of(data: Sequence[Rows]) -> list[Shard]:
    shards = []
    for source in data:
        if not (isinstance(source, Path) and source.is_dir()):
            shards.append(Shard(source))
            continue
        groups, size = list[list[Path]]([[]]), 0
        for file in files_in(source):
            groups[-1].append(file)
            if (size := size + unpacked_size(file, _SMALLEST_SHARD)) >= _SMALLEST_SHARD:
                groups, size = [*groups, []], 0
        if len(groups) > 1:
            groups[-2:] = [groups[-2] + groups[-1]]
        shards += [Shard(source, each) for each in groups]
    return shards


def shard_workers(
    shards: Sequence[Shard], ray: str | None = None, processes: int | None = None
) -> AbstractContextManager[Workers | None]:
    """None where this process had better do the work, as it must for rows that are in its memory."""
    if len(shards) < 2 or not all(isinstance(each.source, Path) for each in shards):
        return nullcontext()
    if ray:
        return ray_workers(ray, cpus=1, gpus=0)
    if processes is None:
        import loky

        files = (file for each in shards for file in each.files or [Path(str(each.source))])
        sizes = accumulate(unpacked_size(file, _WORTH_PROCESSES) for file in files)
        is_large = any(size >= _WORTH_PROCESSES for size in sizes)
        processes = min(loky.cpu_count(), _MOST_PROCESSES) if is_large else 1
    return local_workers([None] * min(processes, len(shards)), threads=1) if processes > 1 else nullcontext()


def map_shards(
    workers: Workers | None, work: Callable[[Shared, Part], Done], shared: Shared, parts: Sequence[Part], label: str
) -> Iterator[Done]:
    """What `work` gives for each part, in order. A worker unpacks `shared` once, and its messages are given here."""
    waiting, given = dict[int, Done](), 0
    here = enumerate(map(partial(work, shared), parts))
    with progress.task(label, len(parts)) as advance:
        for at, each in _elsewhere(workers, work, shared, parts) if workers else here:
            waiting[at] = each
            advance(1)
            while given in waiting:
                yield waiting.pop(given)
                given += 1


def _elsewhere(workers: Workers, work: Any, shared: object, parts: Sequence[object]) -> Iterator[tuple[int, Any]]:
    job = partial(_in_a_worker, work, pickle.dumps(shared), Path.cwd())
    for at, outcome in workers.map_jobs([partial(job, part) for part in parts]):
        if isinstance(outcome, Lost):
            # Its text may quote the rows.
            raise RunError(
                "A worker was lost. Try fewer --workers, in case it lacked memory. On Ray, check that every node has "
                "this version of remnant, the data and the folder --out."
            ) from outcome
        result, warnings = outcome
        for warning in warnings:
            progress.warn("{}", warning)
        if isinstance(result, RemnantError):
            raise result
        yield at, result


_unpacked = lru_cache(1)(pickle.loads)


def _in_a_worker(work: Any, shared: bytes, folder: Path, part: object) -> tuple[object, list[str]]:
    """It prints nothing itself, since only the command knows whether the run is anonymous."""
    with suppress(OSError):
        os.chdir(folder)
    with redirect_stderr(io.StringIO()), progress.warnings_noted() as warnings:
        try:
            return work(_unpacked(shared), part), warnings
        except RemnantError as error:
            return error, warnings
