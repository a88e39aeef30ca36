"""The record that remnant leaves beside a model that it made or watched: how it was made, and what it saw."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ValidationError

from remnant.core.errors import InputError, first_line
from remnant.core.hashing import Secret
from remnant.core.records import Floats, Item, RecordState
from remnant.core.signatures import is_vouched_for
from remnant.core.text import read_json
from remnant.data.rows import content
from remnant.models.checkpoints import TRAINING_RECORD_FILE
from remnant.models.checkpoints.checkpoint import Checkpoint
from remnant.models.checkpoints.tensor_bytes import is_pickle, spans_of

TRAINING_RECORD_VERSION = 2
# Why a watch shows nothing about the saved model.
Blindness = Literal["no-batches", "no-tokenizer", "lost-batches", "missing-ranks", "few-records", "other-weights"]
# The same as in the tap, which can import nothing from here.
SAMPLE = 256
_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}


class WatchedPerson(BaseModel, frozen=True):
    """One erased person. `records` go by their keyed hashes, and a closed `request` has none.

    `values` counts her rare values that entered the training. `named` says that her name did, in text that the
    retained files do not have.
    """

    request: int | None = None
    records: dict[str, RecordState] = {}
    values: int = 0
    named: bool = False

    @property
    def state(self) -> RecordState:
        if self.values or "present" in self.records.values():
            return "present"
        return "unknown" if self.named or "unknown" in self.records.values() else "absent"


class Watch(BaseModel, frozen=True):
    """`start` has a keyed hash for each tensor that the training began from, and none for a random start.

    `unreadable` counts the further tensors that were quantised. `other_text` is the share of the training's words that
    the retained files do not have. remnant's own loop has no `people`, since the record lists all that it was given.
    """

    blind: Blindness | None = None
    start: list[str] = []
    unreadable: int = 0
    steps: int
    retained: int
    retained_seen: int
    other_text: float = 0.0
    people: list[WatchedPerson] | None = None

    @property
    def was_stopped(self) -> bool:
        return any(person.state == "present" for person in self.people or ())


class TrainingRecord(BaseModel, frozen=True):
    """`rows` holds keyed hashes of every row that remnant trained the weights on, in this and earlier recorded runs.

    `unrecorded_start` names the model that those runs began from, if its training is unknown.
    `scores` are those that an unlearning run tracked, by step. Version 1 has no `watch`, and no signature.
    """

    version: int = TRAINING_RECORD_VERSION
    seed: int
    recipe: dict[str, Any]
    weights: str
    secret: str
    unrecorded_start: str | None
    final_loss: float | None = None
    scores: list[dict[str, int | float]] = []
    rows: list[str]
    watch: Watch | None = None
    provenance: dict[str, Any] = {}


def row_hashes(rows: Iterable[Item], secret: Secret) -> list[str]:
    return [secret.hash("row", *content(row)).hex() for row in rows]


def record_hash(rows: Iterable[Item], secret: Secret) -> str:
    """Of the rows that an audit makes of one record."""
    return secret.hash("rows of a record", list(map(content, rows))).hex()


def read_training_record(folder: Path) -> TrainingRecord | None:
    path = folder / TRAINING_RECORD_FILE
    if not path.exists():
        return None
    data = read_json(path)
    if isinstance(data, dict) and isinstance(data.get("version"), int) and data["version"] > TRAINING_RECORD_VERSION:
        raise InputError("{} was written by a newer remnant (version {}). Upgrade.", path, data["version"])
    try:
        return TrainingRecord.model_validate(data)
    except ValidationError as error:
        raise InputError("{} is damaged ({}). Restore it, or delete it.", path, first_line(error)) from error


def why_unusable(record: TrainingRecord | None, weights: str, secret: Secret) -> str | None:
    """Why the record cannot be trusted: it must describe these weights, be hashed under this secret and be unedited."""
    if record is None:
        return "it has no training record"
    if record.weights != weights:
        return "its weights have changed since its training record was written"
    if record.secret != secret.name:
        return "its training record was hashed under another secret"
    if (record.version > 1 or record.watch) and not is_vouched_for(
        record.model_dump(mode="json", exclude_unset=True), secret
    ):
        return "its training record was edited after it was signed"
    return None


# Recognising weights by the first numbers of each tensor, whatever the tensors are called and however they are
# stored. Training changes nearly every number of a tensor that it touches, so a few tell a model from one that was
# trained on.


def samples_of(checkpoint: Checkpoint) -> list[Floats]:
    """Of an adapter's tensors and its base's. Those that are one number throughout hold nothing, and are left out."""
    own = [sample for path in checkpoint.weights for sample in _in_file(path) if not is_blank(sample)]
    return own + (samples_of(checkpoint.base) if checkpoint.base else [])


def is_blank(sample: Floats) -> bool:
    return not len(sample) or bool((sample == sample[0]).all())


def mark_of(sample: Floats, secret: Secret) -> str:
    return secret.hash("weights", sample.astype("<f4").tobytes().hex())[:8].hex()


def marks_of(sample: Floats, secret: Secret) -> tuple[str, ...]:
    """Its own mark, and those that it gets when it is loaded or saved in bfloat16 or float16."""
    bits = sample.astype("<f4").view("<u4")
    # To the nearest number with 16 leading bits, and to the even one of two.
    bfloat16 = ((bits + 0x7FFF + ((bits >> 16) & 1)) & 0xFFFF0000).astype("<u4").view("<f4")
    with np.errstate(over="ignore"):
        return tuple(mark_of(each, secret) for each in (sample, bfloat16, sample.astype("<f2")))


def all_within(marks: Sequence[str], samples: Iterable[Floats], secret: Secret) -> bool:
    return {mark for sample in samples for mark in marks_of(sample, secret)}.issuperset(marks)


def _in_file(path: Path) -> Iterator[Floats]:
    if is_pickle(path):
        import torch

        tensors = torch.load(path, "cpu", weights_only=True).values()
        yield from (each.flatten()[:SAMPLE].float().numpy() for each in tensors if each.is_floating_point())
        return
    with path.open("rb") as file:
        for span in spans_of(path):
            if kind := _TYPES.get(span.description.partition("[")[0]):
                file.seek(span.start)
                values = np.frombuffer(file.read(min(span.size, SAMPLE * np.dtype(kind).itemsize)), kind)
                yield (values.astype("<u4") << 16).view("<f4") if kind == "<u2" else values.astype("<f4")
