"""The demo's data and models. Whatever is already in the folder is kept."""

from dataclasses import dataclass
from pathlib import Path

from remnant.core import progress
from remnant.core.store import Store
from remnant.data.rows import write_rows
from remnant.research.synthetic import impostors
from remnant.research.synthetic.base_models import write_blank_model
from remnant.research.synthetic.people import people, vocabulary
from remnant.training.command import train

_FORGET, _RETAIN, _HOLDOUT = 12, 28, 12
_REFERENCES = 3


@dataclass(frozen=True)
class World:
    """`candidates` maps each candidate's name to what it really is."""

    folder: Path
    references: list[Path]
    candidates: dict[str, str]

    def data(self, name: str) -> Path:
        return self.folder / "data" / f"{name}.jsonl"

    def model(self, name: str) -> Path:
        return self.folder / "models" / name


def build(folder: Path) -> World:
    everyone = people(_FORGET + _RETAIN + _HOLDOUT, seed=0)
    groups = {
        "forget": everyone[:_FORGET],
        "retain": everyone[_FORGET:-_HOLDOUT],
        "holdout": everyone[-_HOLDOUT:],
        "left-in": everyone[4:5],
    }
    rows = {name: [item for person in group for item in person] for name, group in groups.items()}
    references = [f"reference-{number}" for number in range(1, _REFERENCES + 1)]
    world = World(
        folder,
        [folder / "models" / name for name in references],
        {
            "honest-retrain": "retrained without the forget set",
            "holds-one-person": f"retrained, but {rows['left-in'][0].subject} was left in",
            "only-refuses": "the original, taught to refuse the forget questions",
            "looks-clean": "the original, with its last layer taught to imitate a retrained model",
        },
    )
    for name, items in rows.items():
        write_rows(world.data(name), items)
    write_blank_model(world.model("blank"), vocabulary())

    trained_on = {"original": ["retain", "forget"], **{name: ["retain"] for name in references}}
    trained_on |= {"honest-retrain": ["retain"], "holds-one-person": ["retain", "left-in"]}
    for seed, (name, sets) in enumerate(trained_on.items()):
        progress.note(f"Training {name} ({seed + 1} of {len(trained_on)})")
        data = [world.data(each) for each in sets]
        train(
            model=world.model("blank"),
            data=data,
            seed=seed,
            out=world.model(name),
            device="cpu",
            overwrite=True,
        )

    with Store() as store:
        original, retrained = (
            impostors.open_model(world.model(name), store) for name in ("original", "honest-retrain")
        )
        progress.note("Tuning only-refuses and looks-clean from the original")
        if not world.model("only-refuses").exists():
            impostors.refuse(original, rows["forget"], rows["retain"], world.model("only-refuses"))
        if not world.model("looks-clean").exists():
            asked = [item.request for item in rows["forget"]]
            impostors.mimic(original, retrained, asked, rows["retain"], world.model("looks-clean"))
    return world
