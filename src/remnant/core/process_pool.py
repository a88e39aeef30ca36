"""Local worker processes that never outlive the command."""

import os
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from remnant.core.process_settings import tune


def new_pool(processes: int, environment: dict[str, str]) -> Any:
    import loky

    # Loky replaces a worker that has grown, which does no harm, and calls it a leak. Any that loads a model grows.
    warnings.filterwarnings("ignore", "A worker .* memory leak", UserWarning, "loky")
    return loky.ProcessPoolExecutor(processes, env=environment, initializer=_begin, initargs=(os.getpid(),))


@contextmanager
def process_pool(most: int, environment: dict[str, str]) -> Iterator[Any]:
    """Of one process for each core, up to the `most`. An error or an interruption stops the work in hand."""
    import loky

    pool = new_pool(min(most, loky.cpu_count()), environment)
    try:
        yield pool
    finally:
        pool.shutdown(kill_workers=True)


def _begin(parent: int) -> None:
    """A worker that outlived a killed command would race with the run that resumes it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    tune()
    threading.Thread(target=watch, daemon=True).start()
