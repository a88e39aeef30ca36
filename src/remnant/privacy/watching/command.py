"""`remnant.watch`: running a training command, and leaving a signed record of what it was seen to do."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from remnant.core.errors import InputError, RunError
from remnant.core.files import make_folder
from remnant.core.keys import signing_key
from remnant.core.runtime import Runtime
from remnant.core.store import Store
from remnant.models.checkpoints.checkpoint import locate, weights_fingerprint
from remnant.models.checkpoints.training_record import TrainingRecord, Watch, read_training_record, why_unusable
from remnant.models.checkpoints.weight_samples import samples_of
from remnant.models.decoding import decoding_with
from remnant.privacy.erasing.training_command import words_of
from remnant.privacy.watching import process, wording
from remnant.privacy.watching.session import Session
from remnant.privacy.watching.sightings import Sighting
from remnant.privacy.watching.watchlist import Watchlist, read_watchlist
from remnant.settings.base import command
from remnant.settings.privacy import WatchSettings
from remnant.training.record import write_signed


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
    words = words_of(settings.command) if isinstance(settings.command, str) else settings.command
    if not words or not shutil.which(words[0]):
        raise InputError("There is no program to run. Give the training command after --, as in: -- python train.py")
    runtime = Runtime(tokenizer=settings.tokenizer, allow_pickle=settings.allow_pickle)
    watchlist, out = read_watchlist(settings.folder, decoding_with([], runtime)), settings.model.absolute()
    if out.is_file():
        raise InputError("{} is a file. Give --model the folder in which the command saves its model.", out)
    marker = out.with_name(f".{out.name}.training")
    process.check_not_running(marker)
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
        code = process.run(arguments, environment, session.met, marker, silent=silent)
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
