"""Where jobs run: in local processes, or on a Ray cluster. Either yields each job with why it failed, or None."""

import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from functools import partial
from typing import Any

from remnant.core.cluster import ray_cluster
from remnant.core.errors import first_line
from remnant.core.process_pool import new_pool
from remnant.research.studies.jobs import Job, attempt
from remnant.research.studies.settings import StudySettings

Execute = Callable[[Sequence[Job]], Iterator[tuple[Job, str | None]]]
_MOST_DEFAULT_WORKERS = 8


def local_devices(settings: StudySettings) -> list[str | None]:
    """For each worker, the GPU that it is to see alone. By default there is one for each GPU, or for each few cores."""
    import loky
    import torch

    from remnant.models.local.placement import is_spread

    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    wanted = settings.device in (None, "auto", "cuda") and settings.gpus != 0
    gpus: list[str | None] = [
        visible[at] if visible[0] else str(at) for at in range(torch.cuda.device_count() * wanted)
    ]
    usual = len(gpus) or min(_MOST_DEFAULT_WORKERS, max(1, loky.cpu_count() // settings.cpus))
    # A model that is spread takes all its devices for itself.
    usual = 1 if is_spread(settings.device) else usual
    devices = gpus or ["" if settings.gpus == 0 else None]
    return [devices[at % len(devices)] for at in range(settings.workers or usual)]


@contextmanager
def local_workers(settings: StudySettings) -> Iterator[Execute]:
    """Each worker is a pool of one process, so that a process that is killed takes only its own job with it."""
    import loky

    devices, idle, stopping = local_devices(settings), queue.SimpleQueue[int](), threading.Event()
    pools: dict[int, Any] = {}
    for slot in range(len(devices)):
        idle.put(slot)

    def run(job: Job) -> str | None:
        slot = idle.get()
        try:
            if stopping.is_set():
                return "The study was stopped."
            if slot not in pools:
                env = {"OMP_NUM_THREADS": str(settings.cpus)}
                if (device := devices[slot]) is not None:
                    env["CUDA_VISIBLE_DEVICES"] = device
                pools[slot] = new_pool(1, env)
            return pools[slot].submit(attempt, job, settings.cpus).result()
        except loky.BrokenProcessPool as error:
            pools.pop(slot).shutdown(wait=False)
            return f"Its process died, perhaps for lack of memory ({first_line(error)}). Try fewer --workers."
        finally:
            idle.put(slot)

    def execute(jobs: Sequence[Job]) -> Iterator[tuple[Job, str | None]]:
        running = {threads.submit(run, job): job for job in jobs}
        for future in as_completed(running):
            yield running[future], future.result()

    threads = ThreadPoolExecutor(len(devices))
    try:
        yield execute
    except BaseException:
        stopping.set()
        raise
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for pool in list(pools.values()):
            pool.shutdown(kill_workers=stopping.is_set())


@contextmanager
def ray_workers(settings: StudySettings) -> Iterator[Execute]:
    gpus = float((settings.device or "").startswith("cuda")) if settings.gpus is None else settings.gpus

    def execute(jobs: Sequence[Job]) -> Iterator[tuple[Job, str | None]]:
        for at, failure in cluster.run([partial(attempt, job, settings.cpus) for job in jobs]):
            if isinstance(failure, Exception):
                last_line = str(failure).strip().splitlines()[-1][:300]
                failure = f"Ray could not run it ({type(failure).__name__}: {last_line})."
            yield jobs[at], failure

    with ray_cluster(settings.ray, settings.cpus, gpus) as cluster:
        yield execute
