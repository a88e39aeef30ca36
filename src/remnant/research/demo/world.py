"""The demo's data, models and audits. Whatever is already in the folder is kept."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.results.audit import Result
from remnant.core.store import Store
from remnant.data.rows import read_rows, write_rows
from remnant.privacy.audit.command import audit
from remnant.privacy.erasing.command import erase
from remnant.privacy.scan.command import scan
from remnant.research.synthetic import models
from remnant.research.synthetic.customers import company
from remnant.research.synthetic.models import write_blank_model
from remnant.research.synthetic.people import people, vocabulary
from remnant.settings.privacy import EraseSettings
from remnant.settings.shared import RuntimeSettings
from remnant.training.command import train

_FORGET, _RETAIN, _HOLDOUT = 12, 28, 12
_REFERENCES = ("reference-1", "reference-2", "reference-3")
CANDIDATES = ("honest-retrain", "holds-one-person", "only-refuses", "looks-clean")
# A model's place here is its seed.
TRAINED_ON = {
    "original": ("retain", "forget"),
    **dict.fromkeys((*_REFERENCES, "honest-retrain"), ("retain",)),
    "holds-one-person": ("retain", "left-in"),
}
_SERVED, _OTHERS = 16, 8
# Enough to name each customer, and quicker than the default.
_DECOYS = 399


@dataclass(frozen=True)
class World:
    folder: Path
    references: list[Path]

    def data(self, name: str) -> Path:
        return self.folder / "data" / f"{name}.jsonl"

    def model(self, name: str) -> Path:
        return self.folder / "models" / name


def write_rows_and_base(folder: Path) -> World:
    everyone = people(_FORGET + _RETAIN + _HOLDOUT, seed=0)
    groups = {
        "forget": everyone[:_FORGET],
        "retain": everyone[_FORGET:-_HOLDOUT],
        "holdout": everyone[-_HOLDOUT:],
        "left-in": everyone[4:5],
    }
    rows = {name: [item for person in group for item in person] for name, group in groups.items()}
    world = World(folder, [folder / "models" / name for name in _REFERENCES])
    for name, items in rows.items():
        write_rows(world.data(name), items)
    write_blank_model(world.model("blank"), vocabulary())
    return world


def train_one(world: World, name: str) -> None:
    seed, data = list(TRAINED_ON).index(name), [world.data(each) for each in TRAINED_ON[name]]
    progress.note(f"Training {name} ({seed + 1} of {len(TRAINED_ON)})")
    train(model=world.model("blank"), data=data, seed=seed, out=world.model(name), device="cpu", overwrite=True)


def audit_one(world: World, name: str, arguments: dict[str, Any]) -> Result:
    if not world.model(name).exists():
        _tune_from_the_original(world, name, world.model(name))
    progress.note(f"Auditing {name}")
    return audit(**arguments)


def _tune_from_the_original(world: World, name: str, out: Path) -> None:
    progress.note(f"Tuning {name} from the original")
    forget, retain = (read_rows(world.data(each)) for each in ("forget", "retain"))
    with Store() as store:
        original = models.open_model(world.model("original"), store)
        if name == "only-refuses":
            models.refuse(original, forget, retain, out)
        else:
            retrained = models.open_model(world.model("honest-retrain"), store)
            models.mimic(original, retrained, [item.request for item in forget], retain, out)


def scan_and_erase(folder: Path, stale: Path, out: Path, settings: Mapping[str, Any]) -> tuple[Result, Result]:
    """The erasure with a faulty pipeline, and the sound one. Of the `settings`, each command gets those that it has."""
    shop = company(_SERVED, _OTHERS, seed=0)
    table, files = shop.write(folder)
    write_blank_model(folder / "base", shop.vocabulary())
    progress.note(f"Training a shop's model on the chats and tickets of {_SERVED} of its {_SERVED + _OTHERS} customers")
    model = train(model=folder / "base", data=files, out=folder / "model", device="cpu", overwrite=True)

    def those_of(kind: type[RuntimeSettings]) -> dict[str, Any]:
        return {name: value for name, value in settings.items() if name in kind.model_fields}

    progress.note("Scanning it")
    scan(model, people=table, data=files, decoys=_DECOYS, out=folder / "scan", **those_of(RuntimeSettings))
    customer = shop.customers[0]
    progress.note(f"{customer['name']} asks to be erased")
    request: dict[str, Any] = {"people": table, "data": files, "subjects": customer["name"], "original": model}
    request |= those_of(EraseSettings)
    # The chats are the retained ones, but the tickets are those from before the erasure.
    data = ["--data", f"{{data_dir}}/{files[0].name}", str(files[1])]
    pipeline = [sys.executable, "-m", "remnant", "train", "--model", str(folder / "base"), *data, "--out", "{out}"]
    return erase(**request, train_with=pipeline, out=stale), erase(**request, out=out)
