"""Writing and consulting the record that stands beside each model that remnant makes."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from remnant.errors import InputError
from remnant.files import write_atomically
from remnant.hashing import digest
from remnant.models import checkpoint as files
from remnant.models.checkpoint import Checkpoint
from remnant.models.lineage import LINEAGE_FILE, Lineage, read_lineage, why_unusable
from remnant.models.protocols import Runtime
from remnant.records import Item
from remnant.store import Store


def model_hash(model: Checkpoint, weights: str | None) -> str:
    return digest(weights, files.settings_fingerprint(model), files.tokenizer_fingerprint(model))


def rows_hash(rows: Sequence[Item], store: Store) -> str:
    return store.key([(row.question, row.answer, *filter(None, [row.preferred])) for row in rows]).hex()


def write_record(
    folder: Path,
    recipe: dict[str, Any],
    rows: Iterable[str],
    unrecorded_start: str | None,
    runtime: Runtime,
    store: Store,
    **more: Any,
) -> None:
    lineage = Lineage(
        seed=recipe["seed"],
        recipe=recipe,
        weights=files.weights_fingerprint(files.locate(str(folder), runtime), store),
        secret=store.secret.name,
        unrecorded_start=unrecorded_start,
        rows=sorted(set(rows)),
        **more,
    )
    write_atomically(folder / LINEAGE_FILE, lineage.model_dump_json(indent=1))


def history(start: Checkpoint, weights: str | None, store: Store) -> tuple[list[str], str | None]:
    """The rows that the starting weights are known to have seen, and the model that nothing is known of."""
    if weights is None:
        return [], None
    lineage = read_lineage(start.folder)
    if lineage is None or why_unusable(lineage, weights, store.secret):
        below = history(start.base, files.weights_fingerprint(start.base, store), store)[0] if start.base else []
        return below, start.source
    return lineage.rows, lineage.unrecorded_start


def already_made(out: Path, recipe: dict[str, Any], runtime: Runtime, store: Store) -> bool:
    try:
        lineage = read_lineage(out)
        if lineage is None or lineage.recipe != recipe:
            return False
        return lineage.weights == files.weights_fingerprint(files.locate(str(out), runtime), store)
    except InputError:
        return False
