"""`remnant.demo`: real audits of tiny models whose history is known. It needs no network."""

from os import PathLike
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.files import make_folder, write_atomically
from remnant.core.results.audit import Result
from remnant.privacy.audit.command import audit

_MARKER, _ERASURE = "README.txt", "erasure"
_ABOUT = "Written by `remnant demo`. All people here are fictional.\n"


def demo(out: str | PathLike[str] = "remnant-demo", **settings: Any) -> dict[str, Result]:
    """Scans a fictional shop's model and erases one customer. Then audits a retrain and three impostors.

    Returns the audits' results, each by the name of its folder. `settings` are passed to each audit.
    """
    folder = Path(out).expanduser()
    make_folder(folder)
    marker = folder / _MARKER
    if not (marker.is_file() and marker.read_text(errors="replace").startswith(_ABOUT)):
        for name in (_MARKER, "data", "models", "shop"):
            if (folder / name).exists():
                raise InputError(f"{folder / name} exists, and the demo would write over it. Choose another --out.")
        write_atomically(marker, _ABOUT)

    from remnant.research.demo.shop import scan_and_erase
    from remnant.research.demo.world import build

    results = {_ERASURE: scan_and_erase(folder / "shop", folder / _ERASURE, settings)}
    world = build(folder)
    truths = {_ERASURE: "one customer of the shop, erased by retraining"} | world.candidates
    write_atomically(marker, _ABOUT + "".join(f"{name}: {truth}\n" for name, truth in truths.items()))
    given: dict[str, Any] = {name: world.data(name) for name in ("forget", "retain", "holdout")}
    given |= {"original": world.model("original"), "references": world.references}
    for name, truth in world.candidates.items():
        progress.note(f"Auditing {name}: {truth}")
        given["candidate"] = world.model(name)
        results[name] = audit(**given | settings, out=folder / name)
    return results
