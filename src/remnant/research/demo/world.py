"""The demo's data, models and audits. Whatever is already in the folder is kept."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.results.audit import Result
from remnant.core.store import Store
from remnant.data.rows import read_rows, write_rows
from remnant.privacy.audit.command import audit
from remnant.research.synthetic import impostors
from remnant.research.synthetic.base_models import write_blank_model
from remnant.research.synthetic.people import people, vocabulary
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
        original = impostors.open_model(world.model("original"), store)
        if name == "only-refuses":
            impostors.refuse(original, forget, retain, out)
        else:
            retrained = impostors.open_model(world.model("honest-retrain"), store)
            impostors.mimic(original, retrained, [item.request for item in forget], retain, out)
