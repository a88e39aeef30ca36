"""Getting the model without the erased people: the user's own, or one trained by their command or by remnant."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.errors import InputError, RunError
from remnant.core.files import make_folder
from remnant.core.settings import EraseSettings
from remnant.core.store import Store
from remnant.data.rows import read_rows
from remnant.models.checkpoints.checkpoint import locate
from remnant.models.checkpoints.training_record import read_training_record
from remnant.privacy.erasing import training_command
from remnant.privacy.erasing.ledger import Folder
from remnant.privacy.erasing.removal import RETAIN_ROWS, RETAINED
from remnant.privacy.erasing.training_command import TrainingCommand
from remnant.privacy.splitting.folder import copy_names
from remnant.reporting.statement import Making
from remnant.training.command import train
from remnant.training.record import OF_AN_ADAPTER, Lineage, already_made, write_record

_OF_A_RECIPE = ("epochs", "lr", "batch_size", "weight_decay")
_RUNNING = ".training"


@dataclass(frozen=True)
class Retraining:
    """`recipe` is for remnant's own loop."""

    settings: EraseSettings
    made_by: Making
    command: TrainingCommand | None = None
    recipe: dict[str, Any] | None = None

    @classmethod
    def chosen(cls, settings: EraseSettings) -> "Retraining":
        if settings.candidate:
            return cls(settings, "supplied")
        if settings.train_with is not None:
            command = TrainingCommand.parse(settings.train_with, files=len(settings.data), has_base=bool(settings.base))
            return cls(settings, "command", command)
        # A model that remnant trained says how, and the new one should differ from it in its data alone.
        record = settings.original and read_training_record(locate(settings.original, settings.runtime).folder)
        before = record.recipe if record and "method" not in record.recipe else {}
        if not (start := settings.base or before.get("start")):
            raise InputError(
                "Say where the new model comes from: --train-with and your training command, --candidate and a model "
                "that you have made, or --base and the model from before fine-tuning, for remnant to train."
            )
        recipe = {name: getattr(settings, name, None) or before.get(name) for name in _OF_A_RECIPE}
        recipe |= {name: before[name] for name in OF_AN_ADAPTER if name in before}
        return cls(settings, "remnant", recipe=recipe | {"model": start, "seed": settings.seed})

    def destination(self, folder: Folder) -> str:
        """Where the model is or will be. The same data and recipe give the same place, so a run can resume."""
        if self.settings.candidate:
            return self.settings.candidate
        training_command.check_not_running(folder.path / _RUNNING)
        how = (self.command.words, list(map(_digest, self.command.scripts))) if self.command else self.recipe
        key = folder.hash(
            "training", how, self.settings.base, self.settings.runtime_flags, data_hash(folder, folder.unfinished)
        )
        if key not in folder.ledger.trainings:
            folder.ledger.trainings.append(key)
        return str(folder.model(folder.ledger.trainings.index(key) + 1))

    def run(self, folder: Folder, destination: str) -> None:
        settings, rows = self.settings, folder.data / RETAIN_ROWS
        if self.recipe is not None:
            train(**self.recipe | settings.runtime_flags, data=rows, out=destination)
        if self.command is None:
            return
        out, retained = Path(destination), folder.data / RETAINED
        recipe = {"command": folder.hash(self.command.words), "data_hash": data_hash(folder, folder.data), "seed": -1}
        with Store() as store:
            if already_made(out, recipe, settings.runtime, store):
                progress.note(f"{out} is already trained on this data.")
                return
            make_folder(out)
            files = [retained / name for name in copy_names(settings.files).values()]
            arguments = self.command.arguments([each for each in files if each.exists()], retained, out, settings.base)
            training_command.run(arguments, folder.path / _RUNNING, silent=settings.anonymous)
            try:
                seen = Lineage([], "the start of the training command").after(read_rows(rows), store)
                write_record(out, recipe, seen, settings.runtime, store)
            except InputError as error:
                raise RunError(
                    f"The training command ended, but left no model in {{out}}. Make it save the model and its "
                    f"tokenizer there. {error}"
                ) from error


def data_hash(folder: Folder, place: Path) -> str:
    files = sorted(file for file in (place / RETAINED).rglob("*") if file.is_file())
    # Two copies of one spreadsheet differ in the time at which they were saved, so the rows are hashed as read.
    names = [file.relative_to(place).as_posix() for file in files]
    return folder.hash(names, _digest(place / RETAIN_ROWS))


def _digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
