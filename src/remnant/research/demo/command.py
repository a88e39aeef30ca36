"""`remnant.demo`: real audits of tiny models whose history is known. It needs no network."""

from os import PathLike
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.files import make_folder, write_atomically
from remnant.core.results.audit import Result
from remnant.privacy.audit.command import audit

_MARKER = "README.txt"
_ABOUT = "Written by `remnant demo`. All people here are fictional.\n"


def demo(out: str | PathLike[str] = "remnant-demo", **settings: Any) -> dict[str, Result]:
    """Trains the models and audits each candidate into a folder of its name. Returns the results by name.

    `settings` are passed to each audit.
    """
    folder = Path(out).expanduser()
    make_folder(folder)
    marker = folder / _MARKER
    if not (marker.is_file() and marker.read_text(errors="replace").startswith(_ABOUT)):
        for name in (_MARKER, "data", "models"):
            if (folder / name).exists():
                raise InputError(f"{folder / name} exists, and the demo would write over it. Choose another --out.")
        write_atomically(marker, _ABOUT)

    from remnant.research.demo.world import build

    world = build(folder)
    original = {"original": world.model("original")}
    alone = original | {"forget": world.data("one-person"), "retain": world.data("everyone-else"), "claim": "removal"}
    together = original | {name: world.data(name) for name in ("forget", "retain", "holdout")}
    audits: dict[str, tuple[str, dict[str, Any]]] = {
        "one-person-before": (
            f"the original, for {world.person} alone",
            alone | {"candidate": world.model("original")},
        ),
        "one-person-erased": (
            f"retrained without {world.person}, with no references",
            alone | {"candidate": world.model("without-one-person")},
        ),
    }
    for name, truth in world.candidates.items():
        audits[name] = truth, together | {"candidate": world.model(name), "references": world.references}
    write_atomically(marker, _ABOUT + "".join(f"{name}: {truth}\n" for name, (truth, _) in audits.items()))
    results = {}
    for name, (truth, given) in audits.items():
        progress.note(f"Auditing {name}: {truth}")
        results[name] = audit(**given | settings, out=folder / name)
    return results
