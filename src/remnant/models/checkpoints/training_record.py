"""The record that remnant leaves beside a model that it made or watched: how it was made, and what it saw."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from remnant.core.errors import InputError, first_line
from remnant.core.hashing import Secret
from remnant.core.records import Item, RecordState
from remnant.core.signatures import is_vouched_for
from remnant.core.text import read_json
from remnant.data.rows import content

TRAINING_RECORD_FILE = "remnant-training.json"
TRAINING_RECORD_VERSION = 2
# Why a watch shows nothing about the saved model.
Blindness = Literal["no-batches", "no-tokenizer", "lost-batches", "missing-ranks", "few-records", "other-weights"]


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
