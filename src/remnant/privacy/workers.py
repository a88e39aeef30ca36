"""Ray workers for a scan or an audit. They only fill the command's store.

The command then runs as it would alone, and finds its numbers there. So whatever a worker left undone is computed
here, and no result can depend on how the work was shared out.
"""

import io
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from remnant.core.errors import InputError, RemnantError, RunError, machine_faults
from remnant.core.jobs import Lost, Workers, ray_workers
from remnant.core.runtime import Runtime
from remnant.core.store import Owners, Store
from remnant.models.backend import Model
from remnant.models.checkpoints.checkpoint import Checkpoint
from remnant.models.opening import local_models
from remnant.settings.shared import ClusterSettings

if TYPE_CHECKING:
    from remnant.models.local.model import LocalModel

# Is given a worker's own copy of the model, and the worker's store.
Work = Callable[[Model, Store], object]


class StoreFillers:
    def __init__(self, cluster: Workers, threads: int, store: Store) -> None:
        self._cluster, self._threads, self._store = cluster, threads, store

    @property
    def count(self) -> int:
        return max(1, self._cluster.count)

    def fill_store(self, jobs: Sequence[tuple[Model, Work]]) -> Iterator[int]:
        """Yields the place of each job, once its numbers are in the store."""
        tasks = []
        for model, (_, work) in zip(checkpoints([model for model, _ in jobs]), jobs, strict=True):
            runtime = replace(model.runtime, dtype=model.dtype)
            tasks.append(
                partial(_entries_of, work, model.checkpoint, runtime, model.identity, self._threads, Path.cwd())
            )
        for at, outcome in self._cluster.map_jobs(tasks):
            if isinstance(outcome, Lost):
                # Its text may quote the rows.
                raise RunError(
                    "Ray could not run {}. Check that every node has this version of remnant and enough memory, and "
                    "run again; finished work is kept.",
                    jobs[at][0].source,
                ) from outcome
            entries, error = outcome
            if error:
                raise error
            self._store.put_many(entries.items())
            yield at


@contextmanager
def workers_for(settings: ClusterSettings, models: Iterable[Model], store: Store) -> Iterator[StoreFillers]:
    gpus = float(any(model.device.type == "cuda" for model in checkpoints(list(models))))
    with ray_workers(settings.ray, settings.cpus, gpus if settings.gpus is None else settings.gpus) as cluster:
        yield StoreFillers(cluster, settings.cpus, store)


def checkpoints(models: Sequence[Model]) -> "list[LocalModel]":
    """The same models. Any other kind is refused."""
    if other := next((model for model in models if not model.checkpoint), None):
        raise InputError("--ray is for the weights of language models, which {} is not. Leave it out.", other.source)
    return local_models(models)


class _RecordingStore(Store):
    """Remembers the entries that were written, and those that were found from an earlier task."""

    def __init__(self) -> None:
        super().__init__()
        self.used: dict[bytes, bytes] = {}

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        found = super().get_many(keys)
        self.used |= found
        return found

    def put_many(self, entries: Iterable[tuple[bytes, bytes]], owners: Mapping[bytes, Owners] | None = None) -> None:
        written = dict(entries)
        super().put_many(written.items(), owners)
        self.used |= written


def _entries_of(
    work: Work, checkpoint: Checkpoint, runtime: Runtime, identity: str, threads: int, folder: Path
) -> tuple[dict[bytes, bytes], RemnantError | None]:
    """Runs in a worker. It prints nothing, since Ray's logs would keep the names that --anonymous hides."""
    import torch

    from remnant.models.local.model import LocalModel

    torch.set_num_threads(threads)
    with suppress(OSError):
        os.chdir(folder)
    try:
        with redirect_stderr(io.StringIO()), machine_faults(), _RecordingStore() as store:
            seen = all(path.exists() for path in (*checkpoint.weights, *checkpoint.root.weights))
            if model := LocalModel(checkpoint, runtime, store) if seen else None:
                model.greet()
            if model is None or model.identity != identity:
                raise InputError(
                    "A worker does not find the same model at {}. Put the models on a file system that all nodes "
                    "share, and give each node this version of remnant.",
                    checkpoint.source,
                )
            # The hashes of files are keyed by this node's inodes, and mean nothing elsewhere.
            store.used.clear()
            work(model, store)
            return store.used, None
    except RemnantError as error:
        return {}, error
