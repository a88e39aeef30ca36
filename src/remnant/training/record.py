"""Writing and consulting the record that stands beside each model that remnant makes."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from remnant.core.errors import InputError
from remnant.core.files import as_json, write_atomically
from remnant.core.hashing import Secret, digest
from remnant.core.records import Item
from remnant.core.runtime import Runtime
from remnant.core.signatures import signed_provenance, signing_key
from remnant.core.store import Store
from remnant.models.checkpoints import TRAINING_RECORD_FILE
from remnant.models.checkpoints import checkpoint as files
from remnant.models.checkpoints.checkpoint import Checkpoint
from remnant.models.checkpoints.training_record import (
    TRAINING_RECORD_VERSION,
    TrainingRecord,
    read_training_record,
    row_hashes,
    why_unusable,
)

# In the recipe of `train` only if it made an adapter.
OF_AN_ADAPTER = ("lora", "lora_rank", "lora_modules", "merge")


def model_hash(model: Checkpoint, weights: str | None) -> str:
    return digest(weights, files.settings_fingerprint(model), files.tokenizer_fingerprint(model))


def rows_hash(rows: Sequence[Item], store: Store) -> str:
    return store.key(
        [(row.question, row.answer, *filter(None, [row.preferred]), *row.prompt.history) for row in rows]
    ).hex()


class Lineage(NamedTuple):
    """The keyed hashes of the rows that some weights are known to have seen, and any ancestor that has no record."""

    rows: list[str]
    unrecorded_start: str | None = None

    def after(self, rows: Sequence[Item], store: Store) -> "Lineage":
        return self._replace(rows=[*self.rows, *row_hashes(rows, store.secret)])


def lineage(start: Checkpoint, weights: str | None, store: Store) -> Lineage:
    if weights is None:
        return Lineage([])
    record = read_training_record(start.folder)
    if record is None or why_unusable(record, weights, store.secret):
        below = lineage(start.base, files.weights_fingerprint(start.base, store), store).rows if start.base else []
        return Lineage(below, start.source)
    return Lineage(record.rows, record.unrecorded_start)


def write_record(
    folder: Path, recipe: dict[str, Any], seen: Lineage, runtime: Runtime, store: Store, **more: Any
) -> None:
    record = TrainingRecord(
        seed=recipe["seed"],
        recipe=recipe,
        weights=files.weights_fingerprint(files.locate(str(folder), runtime), store),
        secret=store.secret.name,
        unrecorded_start=seen.unrecorded_start,
        rows=sorted(set(seen.rows)),
        **more,
    )
    write_signed(folder, record, store.secret)


def write_signed(folder: Path, record: TrainingRecord, secret: Secret) -> None:
    # Through JSON text, in which a score that is no number becomes null.
    stored = json.loads(record.model_dump_json()) | {
        "version": TRAINING_RECORD_VERSION,
        "provenance": {"secret": secret.name},
    }
    stored["provenance"] = signed_provenance(stored, signing_key(), secret)
    write_atomically(folder / TRAINING_RECORD_FILE, as_json(stored, indent=1))


def already_made(out: Path, recipe: dict[str, Any], runtime: Runtime, store: Store) -> bool:
    """Whether `out` holds the finished model of this recipe, with its weights unchanged since."""
    try:
        record = read_training_record(out)
        if record is None or record.recipe != recipe:
            return False
        return record.weights == files.weights_fingerprint(files.locate(str(out), runtime), store)
    except InputError:
        return False
