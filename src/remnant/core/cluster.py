"""Running functions on a Ray cluster. Ray places them, and runs one again if its worker or node is lost."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from remnant.core import progress
from remnant.core.errors import RunError, first_line, import_extra
from remnant.core.hashing import load_secret
from remnant.core.store import keep_in_memory

_RETRIES_AFTER_A_LOST_WORKER = 3
_CACHE = type(lru_cache(len))


class Cluster:
    """Each task gets `cpus` cores and `gpus` GPUs."""

    def __init__(self, ray: Any, cpus: int, gpus: float) -> None:
        self._ray, self._needs = ray, {"CPU": cpus, "GPU": gpus}
        self._remote = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=_RETRIES_AFTER_A_LOST_WORKER)(_on_a_node)
        self._running: dict[Any, int] = {}

    @property
    def slots(self) -> int:
        """How many tasks can run at once."""
        offers = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        needs = [(name, amount) for name, amount in self._needs.items() if amount]
        return sum(min(int(offer.get(name, 0) / amount) for name, amount in needs) for offer in offers)

    def run(self, tasks: Sequence[Callable[[], Any]]) -> Iterator[tuple[int, Any]]:
        """As each task ends, its place and what it returned, or the exception with which Ray gave it up."""
        secret = load_secret().reveal()
        self._running |= {self._remote.remote(task, secret): at for at, task in enumerate(tasks)}
        while self._running:
            for ended in self._ray.wait(list(self._running), timeout=1)[0]:
                try:
                    outcome = self._ray.get(ended)
                except self._ray.exceptions.RayError as error:
                    outcome = error
                yield self._running.pop(ended), outcome

    def cancel(self) -> None:
        for task in self._running:
            self._ray.cancel(task, force=True)


@contextmanager
def ray_cluster(address: str | None, cpus: int, gpus: float) -> Iterator[Cluster]:
    """A program that has joined a cluster itself stays in it."""
    ray = import_extra("ray", "ray", "A run on a cluster")
    joined = not ray.is_initialized()
    if joined:
        try:
            ray.init(address=address, log_to_driver=False, logging_level="error")
        except (ConnectionError, ValueError, RuntimeError) as error:
            raise RunError(
                f"Cannot reach a Ray cluster at {address} ({first_line(error)}). Check `ray status`."
            ) from error
    # Some objects keep caches of their own methods, which pickle refuses. They arrive empty.
    ray.util.register_serializer(
        _CACHE,
        serializer=lambda cached: (cached.__wrapped__, cached.cache_parameters()),
        deserializer=lambda parts: lru_cache(**parts[1])(parts[0]),
    )
    cluster = Cluster(ray, cpus, gpus)
    try:
        if not cluster.slots:
            progress.note(f"Warning: no node has {cpus} CPUs and {gpus:g} GPUs yet. The runs wait until one does.")
        yield cluster
    finally:
        cluster.cancel()
        ray.util.deregister_serializer(_CACHE)
        if joined:
            ray.shutdown()


def _on_a_node(task: Callable[[], Any], secret: str) -> Any:
    """A store on the node's disk would keep people's scores where no purge could reach them."""
    keep_in_memory()
    os.environ["REMNANT_SECRET"] = secret
    return task()
