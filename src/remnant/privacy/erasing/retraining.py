"""Getting the model without the erased people: the user's own, or one trained by their command or by remnant."""

import hashlib
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.files import make_folder
from remnant.core.messages import as_ours, say
from remnant.models.checkpoints.checkpoint import locate
from remnant.models.checkpoints.training_record import read_training_record
from remnant.models.decoding import decoding_with
from remnant.privacy.erasing.removal import Case
from remnant.privacy.ledger.folder import RETAIN_ROWS, RETAINED, Folder
from remnant.privacy.ledger.kept_rows import Row
from remnant.privacy.splitting.folder import copy_names
from remnant.privacy.watching.command import (
    WatchedRun,
    check_not_running,
    finished_record,
    split_command,
    watch_command,
)
from remnant.privacy.watching.watchlist import of_erasure
from remnant.privacy.watching.wording import what_was_seen, why_unseen
from remnant.reporting.statement import Making
from remnant.settings.privacy import EraseSettings
from remnant.training.command import train
from remnant.training.record import OF_AN_ADAPTER

_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_-]+)\}")
_KNOWN = ("data", "data_dir", "out", "base")
_OF_A_SHELL = re.compile(r"[|&;]+|\d?[<>].*")
_OF_A_RECIPE = ("epochs", "lr", "batch_size", "weight_decay")
_RUNNING = ".training"


@dataclass(frozen=True)
class TrainingCommand:
    words: tuple[str, ...]

    @classmethod
    def parse(cls, command: str | Sequence[str], *, files: int, has_base: bool) -> "TrainingCommand":
        words = tuple(split_command(command) if isinstance(command, str) else command)
        used = {name for word in words for name in _PLACEHOLDER.findall(word)}
        if unknown := sorted(used.difference(_KNOWN)):
            raise InputError(
                "--train-with has {{{}}}. It knows {{data}}, {{data_dir}}, {{out}} and {{base}}.", unknown[0]
            )
        if "out" not in used or used.isdisjoint(("data", "data_dir")):
            raise InputError(
                "--train-with must say where the retained files and the model go, as in: "
                "'python train.py --data {data} --out {out}'."
            )
        if "base" in used and not has_base:
            raise InputError("--train-with has {base}. Give --base too.")
        # A file's name inside a script, as in sh -c "train {data}", would be run as a part of that script.
        if any(
            _OF_A_SHELL.fullmatch(word) or (_PLACEHOLDER.search(word) and re.search(r"[\s;|&`$]", word))
            for word in words
        ):
            raise InputError(
                "--train-with is not run by a shell, and each placeholder must be an argument of its own. "
                "Put pipes, redirections and further commands into a script, and give that."
            )
        if files > 1 and any("{data}" in word and word != "{data}" for word in words):
            raise InputError("{data} stands for several files, so it must stand alone. Or use {data_dir}/NAME.")
        if not shutil.which(words[0]):
            raise InputError("--train-with starts with '{}', which is no program that can be run. Check it.", words[0])
        return cls(words)

    def arguments(self, files: Sequence[Path], folder: Path, out: Path, base: str | None) -> list[str]:
        """Paths are absolute, so that none starts with a dash."""
        data = [str(file.absolute()) for file in files]
        given = {"data": data[0], "data_dir": str(folder.absolute()), "out": str(out.absolute()), "base": base or ""}
        return [
            each
            for word in self.words
            for each in (data if word == "{data}" else [_PLACEHOLDER.sub(lambda found: given[found[1]], word)])
        ]

    @property
    def scripts(self) -> list[Path]:
        """The files that it names. If one of them changes, so may the model."""
        return [path for path in map(Path, self.words[1:] + self.words[:1]) if _is_file(path)]


def _is_file(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file()
    return False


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
        watchlist = of_erasure(folder, rows, decoding_with([settings.original, settings.base], settings.runtime))
        run = watch_command(
            replace(watchlist, ray=settings.ray, processes=settings.workers),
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
