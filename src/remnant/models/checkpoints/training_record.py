"""The record that remnant leaves beside a model that it made: how it was made, and which rows it saw."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from remnant.core.errors import InputError, first_line
from remnant.core.hashing import Secret
from remnant.core.records import Item
from remnant.core.text import read_json
from remnant.data.rows import content

TRAINING_RECORD_FILE = "remnant-training.json"
TRAINING_RECORD_VERSION = 1


class TrainingRecord(BaseModel, frozen=True):
    """`rows` holds keyed hashes of every row that the weights saw in this and earlier recorded runs.

    `unrecorded_start` names the model that those runs began from, if its training is unknown.
    `scores` are those that an unlearning run tracked, by step.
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


def row_hashes(rows: Iterable[Item], secret: Secret) -> list[str]:
    return [secret.hash("row", *content(row)).hex() for row in rows]


def read_training_record(folder: Path) -> TrainingRecord | None:
    path = folder / TRAINING_RECORD_FILE
    if not path.exists():
        return None
    data = read_json(path)
    if isinstance(data, dict) and isinstance(data.get("version"), int) and data["version"] > TRAINING_RECORD_VERSION:
        raise InputError(f"{path} was written by a newer remnant (version {data['version']}). Upgrade.")
    try:
        return TrainingRecord.model_validate(data)
    except ValidationError as error:
        raise InputError(f"{path} is damaged ({first_line(error)}). Restore it, or delete it.") from error


def why_unusable(record: TrainingRecord | None, weights: str, secret: Secret) -> str | None:
    """Why the record cannot be trusted: it must describe these weights, and be hashed under this secret."""
    if record is None:
        return "it has no training record"
    if record.weights != weights:
        return "its weights have changed since its training record was written"
    if record.secret != secret.name:
        return "its training record was hashed under another secret"
    return None
