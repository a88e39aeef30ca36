"""`remnant.demo`: real audits of tiny models whose history is known. It needs no network."""

from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from remnant.core.errors import InputError
from remnant.core.files import make_folder, write_atomically
from remnant.core.process_pool import process_pool
from remnant.core.results.audit import Result

_MARKER, _ERASURE = "README.txt", "erasure"
_MOST_PROCESSES = 4
_ABOUT = "Written by `remnant demo`. All people here are fictional.\n"


def demo(out: str | PathLike[str] = "remnant-demo", **settings: Any) -> dict[str, Result]:
    """Scans a fictional shop's model and erases one customer. Then audits a retrain and three impostors.

    Returns the audits' results, each by the name of its folder. `settings` are passed to each audit. The last
    four are quick ones, which stop at a refutation.
    """
    folder = Path(out).expanduser()
    make_folder(folder)
    marker = folder / _MARKER
    if not (marker.is_file() and marker.read_text(errors="replace").startswith(_ABOUT)):
        for name in (_MARKER, "data", "models", "shop"):
            if (folder / name).exists():
                raise InputError(f"{folder / name} exists, and the demo would write over it. Choose another --out.")
        write_atomically(marker, _ABOUT)

    from remnant.research.demo import world as generated
    from remnant.research.demo.shop import scan_and_erase

    world = generated.write_rows_and_base(folder)
    truths = {_ERASURE: "one customer of the shop, erased by retraining"} | world.candidates
    write_atomically(marker, _ABOUT + "".join(f"{name}: {truth}\n" for name, truth in truths.items()))
    given = {name: world.data(name) for name in ("forget", "retain", "holdout")}
    shared = given | {"original": world.model("original"), "references": world.references, "quick": True}
    # Tiny models gain little from a second thread, and much from a second process.
    with process_pool(_MOST_PROCESSES, {"OMP_NUM_THREADS": "1"}) as pool:
        erasure = pool.submit(scan_and_erase, folder / "shop", folder / _ERASURE, settings)
        list(pool.map(partial(generated.train_one, world), generated.TRAINED_ON))
        audits = {}
        # The slowest goes first.
        for name in reversed(world.candidates):
            arguments = shared | {"candidate": world.model(name)} | settings | {"out": folder / name}
            audits[name] = pool.submit(generated.audit_one, world, name, arguments)
        return {_ERASURE: erasure.result()} | {name: audits[name].result() for name in world.candidates}
