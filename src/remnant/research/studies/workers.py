"""Where jobs run: in local processes, or on a Ray cluster. Either yields each job with why it failed, or None."""

import os
import queue
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.errors import RunError, first_line, import_extra
from remnant.core.hashing import load_secret
from remnant.research.studies.jobs import Job, attempt
from remnant.research.studies.settings import StudySettings

Execute = Callable[[Sequence[Job]], Iterator[tuple[Job, str | None]]]
_MOST_DEFAULT_WORKERS = 8
_RETRIES_AFTER_A_LOST_WORKER = 3


def local_devices(settings: StudySettings) -> list[str | None]:
    """For each worker, the GPU that it is to see alone. By default there is one for each GPU, or for each few cores."""
    import loky
    import torch

    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    wanted = settings.device in (None, "auto", "cuda") and settings.gpus != 0
    gpus: list[str | None] = [
        visible[at] if visible[0] else str(at) for at in range(torch.cuda.device_count() * wanted)
    ]
    usual = len(gpus) or min(_MOST_DEFAULT_WORKERS, max(1, loky.cpu_count() // settings.cpus))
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
                pools[slot] = loky.ProcessPoolExecutor(1, env=env, initializer=_end_with, initargs=(os.getpid(),))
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


def _end_with(parent: int) -> None:
    """A worker that outlived a killed study would race with the run that resumes it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def ray_workers(settings: StudySettings) -> Iterator[Execute]:
    """Ray places the jobs, and runs one again if its worker or node is lost."""
    ray = import_extra("ray", "ray", "A study on a cluster")
    joined = not ray.is_initialized()
    if joined:
        try:
            ray.init(address=settings.ray, log_to_driver=False, logging_level="error")
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise RunError(
                f"Cannot reach a Ray cluster at {settings.ray} ({first_line(error)}). Check `ray status`."
            ) from error
    gpus = float((settings.device or "").startswith("cuda")) if settings.gpus is None else settings.gpus
    as_task = ray.remote(num_cpus=settings.cpus, num_gpus=gpus, max_retries=_RETRIES_AFTER_A_LOST_WORKER)
    remote = as_task(_attempt_on_a_node)
    running: dict[Any, Job] = {}
    secret = load_secret().reveal()

    def execute(jobs: Sequence[Job]) -> Iterator[tuple[Job, str | None]]:
        running.update({remote.remote(job, settings.cpus, secret): job for job in jobs})
        while running:
            for task in ray.wait(list(running), timeout=1)[0]:
                try:
                    failure = ray.get(task)
                except ray.exceptions.RayError as error:
                    last_line = str(error).strip().splitlines()[-1][:300]
                    failure = f"Ray could not run it ({type(error).__name__}: {last_line})."
                yield running.pop(task), failure

    try:
        offers = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        if not any(offer.get("CPU", 0) >= settings.cpus and offer.get("GPU", 0) >= gpus for offer in offers):
            progress.note(
                f"Warning: no node has {settings.cpus} CPUs and {gpus:g} GPUs yet. The runs wait until one does."
            )
        yield execute
    finally:
        for task in running:
            ray.cancel(task, force=True)
        if joined:
            ray.shutdown()


def _attempt_on_a_node(job: Job, threads: int, secret: str) -> str | None:
    """SQLite is not safe over a network file system, so each node has a store of its own, in its temporary folder."""
    import ray

    node = f"{socket.gethostname()}-{ray.get_runtime_context().get_node_id()[:12]}"
    store = Path(tempfile.gettempdir(), f"remnant-store-{node}")
    store.mkdir(mode=0o700, exist_ok=True)
    os.environ.update(REMNANT_CACHE=str(store), REMNANT_SECRET=secret)
    return attempt(job, threads)
