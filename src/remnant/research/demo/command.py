"""`remnant.demo`: real audits of tiny models whose history is known. It needs no network."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

from remnant.core import progress
from remnant.core.errors import InputError, RunError
from remnant.core.files import make_folder, write_atomically
from remnant.core.jobs import Lost, local_workers
from remnant.core.results.audit import Result
from remnant.settings.base import command
from remnant.settings.privacy import DemoSettings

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


@command(DemoSettings)
def demo(settings: DemoSettings) -> dict[str, Result]:
    """Scans a fictional shop's model, catches a faulty pipeline and erases one customer. Then audits four models.

    Returns the results, each by the name of its folder. The last four are of a retrain and three impostors, and stop at
    a refutation.
    """
    folder, options = settings.out, {name: each for name, each in settings.given.items() if name != "out"}
    make_folder(folder)
    marker = folder / _MARKER
    if not (marker.is_file() and marker.read_text(errors="replace").startswith(_ABOUT)):
        for name in (_MARKER, "data", "models", "shop", _LOG):
            if (folder / name).exists():
                raise InputError(f"{folder / name} exists, and the demo would write over it. Choose another --out.")
        write_atomically(marker, _ABOUT)

    from remnant.research.demo import world as generated
    from remnant.research.demo.world import scan_and_erase

    world = generated.write_rows_and_base(folder)
    write_atomically(marker, _ABOUT + "".join(f"{name}: {truth}\n" for name, truth in TRUTHS.items()))
    given = {name: world.data(name) for name in ("forget", "retain", "holdout")}
    # These candidates stand for models that somebody else has made, so only the tests may speak.
    shared = given | {"original": world.model("original"), "references": world.references}
    shared |= {"quick": True, "ignore_watch": True}
    progress.note(f"Training and auditing tiny models. This takes a few minutes; {folder / _LOG} has the details.")
    (folder / _LOG).unlink(missing_ok=True)
    # Tiny models gain little from a second thread, and much from a second process.
    with local_workers([None] * min(_MOST_PROCESSES, os.cpu_count() or 1), threads=1) as workers:

        def start(jobs: Mapping[str, Callable[[], T]], done: str) -> Iterator[tuple[str, T]]:
            names, running = (
                list(jobs),
                workers.map_jobs([partial(_logged, folder / _LOG, job) for job in jobs.values()]),
            )
            return ((names[at], _reported(outcome, f"{done} {names[at]}")) for at, outcome in running)

        at_the_shop = partial(scan_and_erase, folder / "shop", folder / _STALE, folder / _ERASURE, options)
        erasures = start({"the shop": at_the_shop}, "scanned and erased at")
        list(start({name: partial(generated.train_one, world, name) for name in generated.TRAINED_ON}, "trained"))
        # The slowest goes first.
        audits = {
            name: partial(
                generated.audit_one,
                world,
                name,
                shared | {"candidate": world.model(name)} | options | {"out": folder / name},
            )
            for name in reversed(generated.CANDIDATES)
        }
        results = dict(start(audits, "audited"))
        _, (stale, erasure) = next(erasures)
    return {_STALE: stale, _ERASURE: erasure} | {name: results[name] for name in generated.CANDIDATES}


def _logged(log: Path, work: Callable[[], T]) -> T:
    """In a worker. Several run at once, and their progress would be mixed up on a terminal."""
    with log.open("a") as file:
        os.dup2(file.fileno(), 2)
    return work()


def _reported(outcome: T, what: str) -> T:
    if isinstance(outcome, Lost):
        raise RunError("A process of the demo died, perhaps for lack of memory. Run it again to resume.") from outcome
    progress.note(f"  {what}")
    return outcome
