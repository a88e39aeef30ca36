"""Running jobs side by side: in local processes that never outlive the command, or on a Ray cluster."""

import os
import queue
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Protocol

from remnant.core import progress
from remnant.core.errors import RunError, first_line, import_extra
from remnant.core.hashing import load_secret
from remnant.core.messages import say
from remnant.core.process_settings import tune
from remnant.core.store import keep_in_memory

Job = Callable[[], Any]
_RETRIES_AFTER_A_LOST_WORKER = 3
_CACHE = type(lru_cache(len))


class Lost(Exception):
    """A job's process died, or Ray gave it up. Its text may quote the job's data."""


class Workers(Protocol):
    @property
    def count(self) -> int:
        """How many jobs can run at once."""

    def map_jobs(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Any]]:
        """Starts the jobs at once. As each ends, gives its place and what it returned, or a `Lost`."""


@contextmanager
def local_workers(devices: Sequence[str | None], threads: int) -> Iterator[Workers]:
    """One for each of the `devices`, which is the GPU that it is to see alone, or None."""
    # Loky replaces a worker that has grown, which does no harm, and calls it a leak. Any that loads a model grows.
    warnings.filterwarnings("ignore", "A worker .* memory leak", UserWarning, "loky")
    workers = _Processes(devices, threads)
    try:
        yield workers
    finally:
        workers.stop()


class _Processes:
    """Each worker is a pool of one process, so that a process that is killed takes only its own job with it."""

    def __init__(self, devices: Sequence[str | None], threads: int) -> None:
        self.count, self._devices, self._threads = len(devices), devices, threads
        self._waiting, self._idle = ThreadPoolExecutor(self.count), queue.SimpleQueue[int]()
        self._pools, self._starting, self._is_stopped = dict[int, Any](), threading.Lock(), False
        for slot in range(self.count):
            self._idle.put(slot)

    def map_jobs(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Any]]:
        running = {self._waiting.submit(self._run, job): at for at, job in enumerate(jobs)}
        return ((running.pop(ended), ended.result()) for ended in as_completed(running))

    def _run(self, job: Job) -> Any:
        import loky

        slot = self._idle.get()
        try:
            with self._starting:
                if self._is_stopped:
                    return Lost("The command was stopped.")
                if slot not in self._pools:
                    device = {} if (own := self._devices[slot]) is None else {"CUDA_VISIBLE_DEVICES": own}
                    environment = {"OMP_NUM_THREADS": str(self._threads)} | device
                    self._pools[slot] = loky.ProcessPoolExecutor(
                        1, env=environment, initializer=_begin, initargs=(os.getpid(),)
                    )
                future = self._pools[slot].submit(job)
            return future.result()
        except loky.BrokenProcessPool as error:
            self._pools.pop(slot).shutdown(wait=False)
            return Lost(f"Its process died, perhaps for lack of memory ({first_line(error)}). Try fewer --workers.")
        finally:
            self._idle.put(slot)

    def stop(self) -> None:
        with self._starting:
            self._is_stopped = True
        self._waiting.shutdown(wait=False, cancel_futures=True)
        for pool in list(self._pools.values()):
            pool.shutdown(kill_workers=True)


def _begin(parent: int) -> None:
    """A worker that outlived a killed command would race with the run that resumes it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    tune()
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def ray_workers(address: str | None, cpus: int, gpus: float) -> Iterator[Workers]:
    """Each job gets `cpus` cores and `gpus` GPUs. A program that has joined a cluster itself stays in it."""
    ray = import_extra("ray", "ray", say("A run on a cluster"))
    if is_joined_here := not ray.is_initialized():
        try:
            ray.init(address=address, log_to_driver=False, logging_level="error")
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise RunError(
                "Cannot reach a Ray cluster at {} ({}). Check `ray status`.", address, first_line(error)
            ) from error
    # Some objects keep caches of their own methods, which pickle refuses. They arrive empty.
    ray.util.register_serializer(
        _CACHE,
        serializer=lambda cached: (cached.__wrapped__, cached.cache_parameters()),
        deserializer=lambda parts: lru_cache(**parts[1])(parts[0]),
    )
    cluster = _Cluster(ray, cpus, gpus)
    try:
        if not cluster.count:
            progress.warn("no node has {} CPUs and {:g} GPUs yet. The runs wait until one does.", cpus, gpus)
        yield cluster
    finally:
        for job in cluster.running:
            ray.cancel(job, force=True)
        ray.util.deregister_serializer(_CACHE)
        if is_joined_here:
            ray.shutdown()


class _Cluster:
    """Ray places the jobs, and runs one again if its worker or node is lost."""

    def __init__(self, ray: Any, cpus: int, gpus: float) -> None:
        self._ray, self._needs, self.running = ray, {"CPU": cpus, "GPU": gpus}, set[Any]()
        self._remote = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=_RETRIES_AFTER_A_LOST_WORKER)(_on_a_node)

    @property
    def count(self) -> int:
        offers = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        needs = [(name, amount) for name, amount in self._needs.items() if amount]
        return sum(min(int(offer.get(name, 0) / amount) for name, amount in needs) for offer in offers)

    def map_jobs(self, jobs: Sequence[Job]) -> Iterator[tuple[int, Any]]:
        secret = load_secret().reveal()
        try:
            places = {self._remote.remote(job, secret): at for at, job in enumerate(jobs)}
        except TypeError as error:
            # Ray's own message spells out the whole job, with people's values.
            reason = first_line(error.__cause__ or TypeError("it cannot be pickled"))
            raise RunError("A job cannot be sent to Ray ({}). Run it without --ray.", reason) from None
        self.running |= places.keys()
        return self._as_they_end(places)

    def _as_they_end(self, places: dict[Any, int]) -> Iterator[tuple[int, Any]]:
        while places:
            for ended in self._ray.wait(list(places), timeout=1)[0]:
                try:
                    outcome = self._ray.get(ended)
                except self._ray.exceptions.RayError as error:
                    last_line = str(error).strip().splitlines()[-1][:300]
                    outcome = Lost(f"Ray could not run it ({type(error).__name__}: {last_line}).")
                self.running.discard(ended)
                yield places.pop(ended), outcome


def _on_a_node(job: Job, secret: str) -> Any:
    """A store on the node's disk would keep people's scores where no purge could reach them."""
    keep_in_memory()
    os.environ["REMNANT_SECRET"] = secret
    return job()
