"""What a result says about the models and the software that it came from."""

import hashlib
import platform
import sys
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from remnant.core.hashing import digest
from remnant.core.store import Store
from remnant.models.checkpoints import checkpoint as files

_LIBRARIES = ("remnant", "numpy", "scipy", "torch", "transformers", "peft")


def environment() -> dict[str, Any]:
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version()}
        | {name: _version(name) for name in _LIBRARIES if name in sys.modules},
    }


def describe_log(path: Path) -> dict[str, Any]:
    return {"kind": "log", "hash": hashlib.sha256(path.read_bytes()).hexdigest()}


def fingerprints(checkpoint: files.Checkpoint, store: Store) -> dict[str, str]:
    """The hashes by which a result names a checkpoint, from its files alone."""
    return {
        "hash": files.weights_fingerprint(checkpoint, store),
        "tokenizer_hash": files.tokenizer_fingerprint(checkpoint),
        "config_hash": config_hash(checkpoint),
    }


def config_hash(checkpoint: files.Checkpoint) -> str:
    generation = checkpoint.generation_settings | {"transformers_version": None}
    return digest(files.settings_fingerprint(checkpoint), generation)


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None
