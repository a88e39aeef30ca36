"""Getting the model without the erased people: the user's own, or one trained by their command or by remnant."""

import hashlib
import shutil
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.files import make_folder
from remnant.core.messages import as_ours, say
from remnant.models.checkpoints.checkpoint import locate
from remnant.models.checkpoints.training_record import read_training_record
from remnant.models.decoding import decoding_with
from remnant.privacy.erasing.kept_rows import Row
from remnant.privacy.erasing.ledger import Folder
from remnant.privacy.erasing.removal import RETAIN_ROWS, RETAINED, Case
from remnant.privacy.erasing.training_command import TrainingCommand
from remnant.privacy.splitting.folder import copy_names
from remnant.privacy.watching.command import WatchedRun, finished_record, watch_command
from remnant.privacy.watching.process import check_not_running
from remnant.privacy.watching.watchlist import of_erasure
from remnant.privacy.watching.wording import what_was_seen, why_unseen
from remnant.reporting.statement import Making
from remnant.settings.privacy import EraseSettings
from remnant.training.command import train
from remnant.training.record import OF_AN_ADAPTER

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
        check_not_running(folder.path / _RUNNING)
        how = (self.command.words, list(map(_digest, self.command.scripts))) if self.command else self.recipe
        # A watch speaks only for the records that it looked for.
        data = data_hash(folder, folder.unfinished), [entry.rows for entry in folder.ledger.entries if entry.rows]
        open_rows = {row for entry in folder.ledger.entries if not entry.closed for row in entry.rows}
        blanked = [
            entry.number for entry in folder.ledger.entries if entry.closed and open_rows.intersection(entry.rows)
        ]
        key = folder.hash("training", how, self.settings.base, self.settings.runtime_flags, data, *blanked)
        if key not in folder.ledger.trainings:
            folder.ledger.trainings.append(key)
        return str(folder.model(folder.ledger.trainings.index(key) + 1))

    def run(self, folder: Folder, destination: str, cases: Iterable[Case]) -> WatchedRun | None:
        """Returns the run if the training met someone, and was stopped."""
        settings, out = self.settings, Path(destination)
        if self.recipe is not None:
            train(**self.recipe | settings.runtime_flags, data=folder.data / RETAIN_ROWS, out=destination)
        if self.command is None:
            return None
        if (record := finished_record(out, settings.runtime)) and record.watch:
            progress.note("{} is already trained on this data. To train it again, delete it.", out)
            return None
        make_folder(out)
        retained, rows = folder.data / RETAINED, defaultdict[int, list[Row]](list)
        for case in cases:
            rows[case.entry.number] += case.rows
        files = [retained / name for name in copy_names(settings.files).values()]
        run = watch_command(
            of_erasure(folder, rows, decoding_with([settings.original, settings.base], settings.runtime)),
            self.command.arguments([each for each in files if each.exists()], retained, out, settings.base),
            out,
            folder.path / _RUNNING,
            settings.runtime,
            tokenizers=list(filter(None, [settings.base, settings.original])),
            silent=settings.anonymous,
        )
        if not run.sightings:
            progress.note(
                "{}",
                (
                    say("Warning: {}", as_ours(why_unseen(run.watch.blind).message))
                    if run.watch.blind
                    else what_was_seen(run.watch)
                ),
            )
            return None
        # The next run must not resume from a checkpoint of this one.
        shutil.rmtree(out)
        return run


def data_hash(folder: Folder, place: Path) -> str:
    files = sorted(file for file in (place / RETAINED).rglob("*") if file.is_file())
    # Two copies of one spreadsheet differ in the time at which they were saved, so the rows are hashed as read.
    names = [file.relative_to(place).as_posix() for file in files]
    return folder.hash(names, _digest(place / RETAIN_ROWS))


def _digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()
