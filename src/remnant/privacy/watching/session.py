"""Receiving the reports of every process of a training, and saying in the end what they show."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path
from threading import Event, Lock, Thread
from typing import Any

import numpy as np
from pydantic import BaseModel, ValidationError

from remnant.core.files import write_atomically
from remnant.core.hashing import Secret
from remnant.core.records import Floats
from remnant.core.runtime import Runtime
from remnant.models.checkpoints.training_record import Blindness, Watch, is_blank, mark_of, marks_of
from remnant.models.decoding import Decoder, decoder_for
from remnant.privacy.watching.sightings import Sighting, Sightings, Tally
from remnant.privacy.watching.watchlist import Watchlist

# As the tap sends them, by name. None is a tensor that it cannot read.
Weights = Mapping[str, Sequence[float] | None]
# A new adapter is a random matrix times one of zeros, so the random one holds nothing. These lead from it to the zeros.
_PARTNERS = {"A": "B", "B": "A", "a": "b", "down": "up", "magnitude_vector": "B"}
_PART_OF_A_NAME = re.compile(rf"(?<![A-Za-z\d])(?:{'|'.join(_PARTNERS)})(?![A-Za-z\d])")
_MOST_STATES = 200
_HOOK = Path(__file__).with_name("hook")
# A script may hold some records back to evaluate on, or drop the longest.
_SHARE_TO_SEE = 0.5
_SECONDS_BETWEEN_LOOKS = 0.1


# Where the saved weights come from. A training may have several stretches, each of which begins with some weights. It
# may resume from a checkpoint, go back to its best one, or merge its adapter into a freshly loaded base. So each
# tensor that a stretch begins with was either made by an earlier stretch, or came from outside. Those from outside
# are the training's start, which an audit compares with the base model.


class Origin(BaseModel, frozen=True):
    """The marks of the tensors that came from outside. `trained` says that a batch has entered since."""

    marks: frozenset[str] = frozenset()
    unreadable: int = 0
    trained: bool = False

    def __or__(self, other: "Origin") -> "Origin":
        unreadable = max(self.unreadable, other.unreadable)
        return Origin(marks=self.marks | other.marks, unreadable=unreadable, trained=self.trained or other.trained)


class State(BaseModel, frozen=True):
    """A model as it was saved. Each tensor has its own mark, and then those of its roundings."""

    origin: Origin
    tensors: list[tuple[str, ...]]

    @property
    def made(self) -> set[str]:
        return {mark for marks in self.tensors if self.origin.marks.isdisjoint(marks) for mark in marks}


class Descent:
    """A `model` is anything that tells the models of all the processes apart."""

    def __init__(self, secret: Secret, states: list[State]) -> None:
        self._secret, self.states = secret, states
        self._origins: dict[object, Origin] = {}

    def start(self, model: object, weights: Weights) -> None:
        zeros = {name for name, sample in weights.items() if sample and not any(sample)}
        samples = (sample for name, sample in _readable(weights) if zeros.isdisjoint(_partners(name)))
        outside = {mark_of(sample, self._secret) for sample in samples}
        origin = Origin(unreadable=sum(sample is None for sample in weights.values()))
        for state in reversed(self.states):
            if inherited := outside & state.made:
                origin, outside = origin | state.origin, outside - inherited
        self._origins[model] = origin | Origin(marks=frozenset(outside))

    def train(self, model: object) -> None:
        if not self._origins[model].trained:
            self._origins[model] |= Origin(trained=True)

    def save(self, model: object, weights: Weights) -> bool:
        """Whether that state is a new one."""
        tensors = [marks_of(sample, self._secret) for _, sample in _readable(weights)]
        state = State(origin=self._origins[model], tensors=tensors)
        if is_new := state.origin.trained and state not in self.states:
            self.states[:] = [*self.states[1 - _MOST_STATES :], state]
        return is_new

    def origin_of(self, saved: Sequence[Floats]) -> Origin | None:
        """None unless these are the weights of a watched training, and it has changed them.

        A file may have more tensors than the model, as when experts are stored apart, or fewer, as when a second
        adapter is not saved. But it cannot have both.
        """
        marks = {mark_of(sample, self._secret) for sample in saved}
        for state in reversed(self.states):
            has_no_others = marks <= {mark for each in state.tensors for mark in each}
            lacks_none = not any(map(marks.isdisjoint, state.tensors))
            if (has_no_others or lacks_none) and not marks.isdisjoint(state.made):
                return state.origin
        return None


def _readable(weights: Weights) -> Iterator[tuple[str, Floats]]:
    samples = ((name, np.array(sample, np.float32)) for name, sample in weights.items() if sample)
    return ((name, sample) for name, sample in samples if not is_blank(sample))


def _partners(name: str) -> Iterator[str]:
    return (name[: each.start()] + _PARTNERS[each[0]] + name[each.end() :] for each in _PART_OF_A_NAME.finditer(name))


class _Journal(BaseModel):
    """What was watched up to the last checkpoint, so that a training that resumes from one is watched throughout.

    `purpose` is a hash of whom the watch looked for and what was retained. `seen` has a bit for each retained record.
    """

    version: int = 1
    purpose: str
    steps: int = 0
    seen: str = ""
    tally: Tally = Tally()
    states: list[State] = []
    blind: Blindness | None = None


class Session:
    """`tokenizers` are models whose tokenizer will do, if neither the trainer nor its model has one."""

    def __init__(self, watchlist: Watchlist, journal: Path, tokenizers: Sequence[str], runtime: Runtime) -> None:
        self.met, self.sightings, self.step = Event(), list[Sighting](), 0
        self._file, self._lock, self._ended = journal, Lock(), Event()
        self._text = Sightings(watchlist, Tally())
        people = [([record.key for record in each.records], sorted(each.marks)) for each in watchlist.people]
        self._earlier = _read_journal(journal, watchlist.secret.hash(people, self._text.retained.digest).hex())
        self._text.tally, self._blind = self._earlier.tally, self._earlier.blind
        self._descent = Descent(watchlist.secret, self._earlier.states)
        self._decoder_for = cache(lambda own, source: decoder_for(own, [*filter(None, [source]), *tokenizers], runtime))
        self._decoders: dict[object, Decoder | None] = {}
        self._ranks: dict[int, set[int]] = {}
        self._failure: Exception | None = None

    @contextmanager
    def listening(self) -> Iterator[dict[str, str]]:
        """Yields the environment in which a command is watched. Only this user can reach the socket."""
        threads: list[Thread] = []

        def start(work: Callable[..., None], *arguments: object) -> None:
            threads.append(thread := Thread(target=work, args=arguments, daemon=True))
            thread.start()

        def accept() -> None:
            while not self._ended.is_set():
                start(self._serve, listener.accept())

        with Listener(backlog=128) as listener:
            start(accept)
            path = os.pathsep.join(filter(None, [str(_HOOK), os.environ.get("PYTHONPATH")]))
            try:
                yield os.environ | {"PYTHONPATH": path, "REMNANT_WATCH": str(listener.address)}
            finally:
                self._ended.set()
                # One last caller wakes the thread that waits for callers.
                Client(listener.address).close()
                for thread in threads:
                    thread.join()
        if self._failure:
            raise self._failure

    def finish(self, saved: Sequence[Floats]) -> Watch:
        """`saved` are the samples of the model that the command left."""
        origin, seen = self._descent.origin_of(saved), int(self._seen().sum())
        tally, retained = self._text.tally, self._text.retained.count
        blind = self._blind or self._missing_ranks()
        if not blind and not (self.step or self._earlier.steps):
            blind = "no-batches"
        elif not blind and seen < _SHARE_TO_SEE * retained:
            blind = "few-records"
        elif not blind and origin is None:
            blind = "other-weights"
        self._file.unlink(missing_ok=True)
        return Watch(
            blind=blind,
            start=sorted((origin or Origin()).marks),
            unreadable=(origin or Origin()).unreadable,
            steps=self._earlier.steps + self.step,
            retained=retained,
            retained_seen=seen,
            other_text=round(tally.other_words / max(1, tally.words), 4),
            people=self._text.people(),
        )

    def _serve(self, connection: Connection) -> None:
        """A process that outlives the command, or that ends while it owes batches, has not been watched to its end."""
        owes, process = False, object()
        with connection, suppress(EOFError, OSError):
            while True:
                if connection.poll(_SECONDS_BETWEEN_LOOKS):
                    message = json.loads(connection.recv_bytes())
                    owes = message["owes"]
                    self._take(message, (process, message.get("model")))
                    # A process that has ended may have left more to read.
                    with suppress(OSError):
                        connection.send_bytes(b"stop" if self.met.is_set() else b"go")
                elif self._ended.is_set():
                    break
        if owes:
            self._blind = self._blind or "lost-batches"

    def _take(self, message: dict[str, Any], model: object) -> None:
        with self._lock:
            try:
                if not (self.met.is_set() or self._failure):
                    self._act_on(message, model)
            except Exception as error:
                # The training goes on, and this is raised when it has saved its model.
                self._failure = error

    def _act_on(self, message: dict[str, Any], model: object) -> None:
        match message["kind"]:
            case "model":
                self._decoders[model] = self._decoder_for(message["tokenizer"], message["source"])
                self._ranks.setdefault(message["ranks"], set()).add(message["rank"])
            case "start":
                self._descent.start(model, message["weights"])
            case "state" if self._descent.save(model, message["weights"]):
                self._write_journal()
            case "batch":
                self._descent.train(model)
                self.step = max(self.step, message["step"])
                self._read(message["rows"], self._decoders[model], message["step"])
            case "fault":
                self._blind = "lost-batches"

    def _read(self, rows: Sequence[Sequence[int]], decoder: Decoder | None, step: int) -> None:
        if decoder is None:
            self._blind = "no-tokenizer"
        elif sightings := [each for row in rows for each in self._text.take_in(decoder.passages(row))]:
            self.sightings, self.step = sightings, step
            self.met.set()

    def _missing_ranks(self) -> Blindness | None:
        return "missing-ranks" if any(len(ranks) < size for size, ranks in self._ranks.items()) else None

    def _seen(self) -> np.ndarray:
        earlier = np.frombuffer(bytes.fromhex(self._earlier.seen), np.uint8)
        now = self._text.retained.seen
        return now | np.unpackbits(earlier, count=len(now)).astype(bool) if len(earlier) else now

    def _write_journal(self) -> None:
        seen, blind = np.packbits(self._seen()).tobytes().hex(), self._blind or self._missing_ranks()
        now = self._earlier.model_copy(update={"steps": self._earlier.steps + self.step, "seen": seen, "blind": blind})
        write_atomically(self._file, now.model_dump_json())


def _read_journal(file: Path, purpose: str) -> _Journal:
    with suppress(OSError, ValidationError):
        if (found := _Journal.model_validate_json(file.read_bytes())).purpose == purpose:
            return found
    return _Journal(purpose=purpose)
