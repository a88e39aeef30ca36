"""`remnant.watch`: running a training command, and leaving a signed record of what it was seen to do."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Literal, NamedTuple

import psutil

from remnant.core.errors import InputError, RunError
from remnant.core.files import make_folder
from remnant.core.runtime import Runtime
from remnant.core.signatures import signing_key
from remnant.core.store import Store
from remnant.models.checkpoints.checkpoint import locate, weights_fingerprint
from remnant.models.checkpoints.training_record import (
    TrainingRecord,
    Watch,
    read_training_record,
    samples_of,
    why_unusable,
)
from remnant.models.decoding import decoding_with
from remnant.privacy.watching import wording
from remnant.privacy.watching.session import Session
from remnant.privacy.watching.sightings import Sighting
from remnant.privacy.watching.watchlist import Watchlist, read_watchlist
from remnant.settings.base import command
from remnant.settings.privacy import WatchSettings
from remnant.training.record import write_signed

_SECONDS_TO_STOP, _SECONDS_BETWEEN_LOOKS = 10, 0.1


def check_not_running(marker: Path) -> None:
    """A run that was killed outright leaves its training behind."""
    with suppress(OSError, ValueError, psutil.Error):
        pid, started = marker.read_text().split()
        process = psutil.Process(int(pid))
        if abs(process.create_time() - float(started)) < 1 and process.status() != psutil.STATUS_ZOMBIE:
            raise RunError("An earlier run's training is still going on, as process {}. Wait for it, or stop it.", pid)


def run(arguments: Sequence[str], environment: Mapping[str, str], stop: Event, marker: Path, *, silent: bool) -> int:
    """Returns the exit code. The command's output goes to standard error, since standard output is for results."""
    output = subprocess.DEVNULL if silent else sys.__stderr__
    try:
        process = psutil.Popen(arguments, stdin=subprocess.DEVNULL, stdout=output, stderr=output, env=environment)
    except OSError as error:
        raise RunError("The training command could not be started ({}). Check it.", error.strerror) from error
    try:
        with suppress(psutil.Error):
            marker.write_text(f"{process.pid} {process.create_time()}")
        while process.poll() is None and not stop.wait(_SECONDS_BETWEEN_LOOKS):
            pass
    finally:
        _stop(process)
        marker.unlink(missing_ok=True)
    return int(process.wait() or 0)


def _stop(process: psutil.Popen) -> None:
    with suppress(psutil.Error):
        family = [*process.children(recursive=True), process] if process.poll() is None else []
        for each in family:
            with suppress(psutil.Error):
                each.terminate()
        for each in psutil.wait_procs(family, _SECONDS_TO_STOP)[1]:
            each.kill()


@dataclass(frozen=True)
class Watched:
    """`outcome` is `met` if an erased person entered the training, and `unseen` if the watch cannot tell.

    `message` says why, and `remedy` what to do. `steps` were watched, and `retained_seen` of the `retained` records.
    `other_text` is the share of the training's words that the retained files do not have.
    """

    outcome: Literal["clean", "met", "unseen"]
    message: str
    remedy: str
    steps: int
    retained: int
    retained_seen: int
    other_text: float


class WatchedRun(NamedTuple):
    """`sightings` are whom the training met, if anyone, at the `step` at which it was stopped for that."""

    watch: Watch
    sightings: list[Sighting]
    step: int


@command(WatchSettings)
def watch(settings: WatchSettings) -> Watched:
    """Runs `command`, which trains a model and saves it in `model`, and stops it if it meets an erased person.

    `folder` is only read. The signed record that is left beside the weights lets `erase` and `audit` clear the model.
    Raises RunError if the command fails.
    """
    words = split_command(settings.command) if isinstance(settings.command, str) else settings.command
    if not words or not shutil.which(words[0]):
        raise InputError("There is no program to run. Give the training command after --, as in: -- python train.py")
    runtime = Runtime(tokenizer=settings.tokenizer, allow_pickle=settings.allow_pickle)
    watchlist, out = read_watchlist(settings.folder, decoding_with([], runtime)), settings.model.absolute()
    if out.is_file():
        raise InputError("{} is a file. Give --model the folder in which the command saves its model.", out)
    marker = out.with_name(f".{out.name}.training")
    check_not_running(marker)
    found, sightings, step = watch_command(watchlist, words, out, marker, runtime)
    counts = found.steps, found.retained, found.retained_seen, found.other_text
    if sightings:
        return Watched("met", wording.why_stopped(sightings[0], step), wording.FIND_THE_SOURCE, *counts)
    pairs = zip(watchlist.people, found.people or (), strict=True)
    doubts = (wording.why_doubtful(person.label) for person, each in pairs if each.state == "unknown")
    if obstacle := wording.why_unseen(found.blind) if found.blind else next(doubts, None):
        return Watched("unseen", obstacle.message, obstacle.remedy, *counts)
    remedy = "Give the model to `remnant erase` or `audit` as --candidate, with the --base that it was trained from."
    return Watched("clean", f"{wording.what_was_seen(found)} Nobody who was erased entered it.", remedy, *counts)


def watch_command(
    watchlist: Watchlist,
    arguments: Sequence[str],
    out: Path,
    marker: Path,
    runtime: Runtime,
    *,
    tokenizers: Sequence[str] = (),
    silent: bool = False,
) -> WatchedRun:
    """`marker` is a file that names the command's process while it runs."""
    signing_key()
    make_folder(out.parent)
    session = Session(watchlist, out.with_name(f".{out.name}.watch.json"), tokenizers, runtime)
    before = finished_record(out, runtime)
    with session.listening() as environment:
        code = run(arguments, environment, session.met, marker, silent=silent)
    weights, samples = "", []
    if not session.met.is_set():
        if code:
            raise RunError(
                "The training command failed, with exit code {}. Mend the command, and run this again.", code
            )
        try:
            checkpoint = locate(str(out), runtime)
        except InputError as error:
            raise RunError(
                "The training command ended, but left no model in {}. Make it save the model and its tokenizer there. "
                "{}",
                out,
                error,
            ) from error
        with Store() as store:
            weights, samples = weights_fingerprint(checkpoint, store), samples_of(checkpoint)
    found, now = session.finish(samples), finished_record(out, runtime)
    # A command that left an earlier model as it was must not cost that model its record.
    if not (before and now and before.weights == now.weights and (found.blind or found.was_stopped)):
        blank = TrainingRecord(
            seed=-1, recipe={}, weights=weights, secret=watchlist.secret.name, unrecorded_start="the base", rows=[]
        )
        make_folder(out)
        write_signed(out, (now or blank).model_copy(update={"watch": found}), watchlist.secret)
    return WatchedRun(found, session.sightings, session.step)


def finished_record(out: Path, runtime: Runtime) -> TrainingRecord | None:
    """The folder's record, if it is about the weights that are there."""
    with suppress(InputError), Store() as store:
        if record := read_training_record(out):
            weights = weights_fingerprint(locate(str(out), runtime), store)
            return None if why_unusable(record, weights, store.secret) else record
    return None


def split_command(command: str) -> list[str]:
    """A backslash is part of a Windows path, unless it stands before a space or a quotation mark on another system."""
    own = r"\\" if os.name == "nt" else r"""\\(?![\s"'])"""
    try:
        return [word.replace("\0", "\\") for word in shlex.split(re.sub(own, "\0", command))]
    except ValueError as error:
        raise InputError("The training command has a quotation mark that is not closed. Close it.") from error
