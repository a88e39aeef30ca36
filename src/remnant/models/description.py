"""What a result says about the models and the software that it came from."""

import hashlib
import platform
import sys
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remnant.core.hashing import Secret, digest
from remnant.core.store import Store
from remnant.models.checkpoints import checkpoint as files
from remnant.models.checkpoints.training_record import read_training_record, why_unusable
from remnant.models.endpoints.endpoint import Endpoint

if TYPE_CHECKING:
    from remnant.models.local.model import LocalModel

_LIBRARIES = ("remnant", "numpy", "scipy", "torch", "transformers", "peft")


def environment() -> dict[str, Any]:
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version()}
        | {name: _version(name) for name in _LIBRARIES if name in sys.modules},
    }


def describe(model: "LocalModel | Endpoint | Path", secret: Secret) -> dict[str, Any]:
    """A path stands for a saved log."""
    if isinstance(model, Path):
        return {"kind": "log", "hash": hashlib.sha256(model.read_bytes()).hexdigest()}
    if isinstance(model, Endpoint):
        return {"kind": "endpoint"}
    record = read_training_record(model.checkpoint.folder)
    return {
        "kind": "wrapper" if model.checkpoint.wrapper else "adapter" if model.checkpoint.base else "checkpoint",
        "hash": model.weights_hash,
        "tokenizer_hash": model.tokenizer_hash,
        "config_hash": _config_hash(model.checkpoint),
        "revision": model.checkpoint.revision,
        "device": str(model.device),
        "dtype": model.dtype,
        "training_seed": None if record is None or why_unusable(record, model.weights_hash, secret) else record.seed,
    }


def fingerprints(checkpoint: files.Checkpoint, store: Store) -> dict[str, str]:
    """The hashes that `describe` gives, from the files alone."""
    return {
        "hash": files.weights_fingerprint(checkpoint, store),
        "tokenizer_hash": files.tokenizer_fingerprint(checkpoint),
        "config_hash": _config_hash(checkpoint),
    }


def _config_hash(checkpoint: files.Checkpoint) -> str:
    generation = checkpoint.generation_settings | {"transformers_version": None}
    return digest(files.settings_fingerprint(checkpoint), generation)


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
