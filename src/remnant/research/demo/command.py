"""`remnant.demo`: real audits of tiny models whose history is known. It needs no network."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future, as_completed
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.files import Source, make_folder, write_atomically
from remnant.core.process_pool import process_pool
from remnant.core.results.audit import Result

_MARKER, _LOG, _STALE, _ERASURE = "README.txt", "progress.log", "stale-pipeline", "erasure"
# What each of the demo's results is really about.
TRUTHS = {
    _STALE: "one customer is erased, but the training command reads an old copy of the tickets",
    _ERASURE: "the same customer, erased by a retrain on the retained files",
    "honest-retrain": "retrained without the forget set",
    "holds-one-person": "retrained, but one person was left in",
    "only-refuses": "the original, taught to refuse the forget questions",
    "looks-clean": "the original, with its last layer taught to imitate a retrained model",
}
T = TypeVar("T")
_MOST_PROCESSES = 4
_ABOUT = "Written by `remnant demo`. All people here are fictional.\n"


def demo(out: Source = "remnant-demo", **settings: Any) -> dict[str, Result]:
    """Scans a fictional shop's model, catches a faulty pipeline and erases one customer. Then audits four models.

    Returns the results, each by the name of its folder. `settings` are passed to each audit. The last four are of a
    retrain and three impostors, and stop at a refutation.
    """
    folder = Path(out).expanduser()
    make_folder(folder)
    marker = folder / _MARKER
    if not (marker.is_file() and marker.read_text(errors="replace").startswith(_ABOUT)):
        for name in (_MARKER, "data", "models", "shop", _LOG):
            if (folder / name).exists():
                raise InputError(f"{folder / name} exists, and the demo would write over it. Choose another --out.")
        write_atomically(marker, _ABOUT)

    from remnant.research.demo import shop
    from remnant.research.demo import world as generated

    world = generated.write_rows_and_base(folder)
    write_atomically(marker, _ABOUT + "".join(f"{name}: {truth}\n" for name, truth in TRUTHS.items()))
    given = {name: world.data(name) for name in ("forget", "retain", "holdout")}
    # These candidates stand for models that somebody else has made, so only the tests may speak.
    shared = given | {"original": world.model("original"), "references": world.references}
    shared |= {"quick": True, "ignore_watch": True}
    progress.note(f"Training and auditing tiny models. This takes a few minutes; {folder / _LOG} has the details.")
    (folder / _LOG).unlink(missing_ok=True)
    # Tiny models gain little from a second thread, and much from a second process.
    with process_pool(_MOST_PROCESSES, {"OMP_NUM_THREADS": "1"}) as pool:
        start = partial(pool.submit, _logged, folder / _LOG)
        at_the_shop = start(shop.scan_and_erase, folder / "shop", folder / _STALE, folder / _ERASURE, settings)
        _wait({f"trained {name}": start(generated.train_one, world, name) for name in generated.TRAINED_ON})
        audits = {}
        # The slowest goes first.
        for name in reversed(generated.CANDIDATES):
            arguments = shared | {"candidate": world.model(name)} | settings | {"out": folder / name}
            audits[name] = start(generated.audit_one, world, name, arguments)
        _wait({"scanned and erased at the shop": at_the_shop} | {f"audited {name}": audits[name] for name in audits})
        stale, erasure = at_the_shop.result()
        return {_STALE: stale, _ERASURE: erasure} | {name: audits[name].result() for name in generated.CANDIDATES}


def _logged(log: Path, work: Callable[..., T], *arguments: object) -> T:
    """In a worker. Several run at once, and their progress would be mixed up on a terminal."""
    with log.open("a") as file:
        os.dup2(file.fileno(), 2)
    return work(*arguments)


def _wait(jobs: Mapping[str, Future]) -> None:
    names = {job: name for name, job in jobs.items()}
    for job in as_completed(names):
        job.result()
        progress.note(f"  {names[job]}")
