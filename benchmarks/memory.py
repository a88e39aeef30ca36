"""The forecast of memory, beside the peak that a job really adds to a new process, on a CPU under Linux.

python benchmarks/memory.py MODEL [asking] [lora] [full]
"""

import multiprocessing
import resource
import sys
import tempfile
from pathlib import Path

import psutil

from remnant.attacks.targets import Tuning
from remnant.attacks.tuning import teaching, trainable
from remnant.core.records import Query
from remnant.core.runtime import Runtime
from remnant.core.store import Store
from remnant.models.backend import replied
from remnant.models.checkpoints.checkpoint import locate
from remnant.models.local.model import LocalModel, peak_memory
from remnant.research.synthetic.people import people
from remnant.training.loop import Schedule, Shuffled


def measure(source, job):
    runtime, requests = Runtime(device="cpu"), [item.request for person in people(16, seed=0) for item in person]
    with tempfile.TemporaryDirectory() as empty, Store(Path(empty)) as store:
        model = LocalModel(locate(source, runtime), runtime, store)
        forecast, before = peak_memory(model, [job], requests), psutil.Process().memory_info().rss
        if job == "asking":
            model.score(requests)
            replied(model, [Query(each.prompt, each.answer) for each in requests], "replying")
        else:
            tuning = Tuning(2, 1e-4, lora=job == "lora")
            with trainable(model, tuning, 0) as module:
                rows = Shuffled(model.encode(requests), tuning.taught_per_step + tuning.kept_per_step, 0)
                list(teaching(model, module, [rows], Schedule(tuning.steps, tuning.lr), 0))
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    print(f"{job}: forecast {forecast / 1e9:.2f} GB, measured {peak / 1e9:.2f} GB, ratio {forecast / peak:.2f}")


if __name__ == "__main__":
    for job in sys.argv[2:] or ["asking", "lora", "full"]:
        process = multiprocessing.get_context("spawn").Process(target=measure, args=(sys.argv[1], job))
        process.start()
        process.join()
