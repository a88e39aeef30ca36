"""Hashes: plain ones for models, keyed ones for anything derived from users' text.

A plain hash of a short fact can be confirmed by guessing the fact. So rows are hashed under a
secret, which lives apart from the store and from trained models.
"""

import hashlib
import hmac
import json
import os
import secrets
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from remnant.core.errors import InputError

_SHORTEST_SECRET = 16


def _canonical(parts: object) -> bytes:
    return json.dumps(parts, sort_keys=True, separators=(",", ":")).encode()


def digest(*parts: object) -> str:
    return hashlib.sha256(_canonical(parts)).hexdigest()


def derive_seed(*parts: object) -> int:
    """A seed for one named random stream, the same on every machine."""
    return int(digest(*parts)[:15], 16)


@dataclass(frozen=True)
class Secret:
    _key: bytes = field(repr=False)

    def hash(self, *parts: object) -> bytes:
        return hmac.digest(self._key, _canonical(parts), "sha256")[:16]

    def reveal(self) -> str:
        """The key itself. A study gives it to its workers, so that each can check the others' training records."""
        return self._key.decode()

    @property
    def name(self) -> str:
        """Tells secrets apart without revealing them."""
        return self.hash("name of this secret").hex()[:16]


def load_secret() -> Secret:
    """The secret from REMNANT_SECRET, or else from the user's configuration folder, made on first use."""
    source, text = "REMNANT_SECRET", os.environ.get("REMNANT_SECRET")
    if not text:
        path = config_folder() / "secret"
        try:
            if not path.exists():
                create_privately(path, secrets.token_hex(32) + "\n")
            source, text = str(path), path.read_text(encoding="utf-8", errors="replace")
        except OSError as error:
            raise InputError(
                "Cannot keep the hashing secret in {}: {}. Set REMNANT_SECRET to a long random string instead.",
                path,
                error.strerror,
            ) from error
    if len(text.strip()) < _SHORTEST_SECRET:
        raise InputError("The secret in {} is too short. Use {} characters or more.", source, _SHORTEST_SECRET)
    return Secret(text.strip().encode())


def config_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "remnant"


def create_privately(path: Path, text: str) -> None:
    """Writes a file that only its owner can read, unless it exists by then."""
    path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
    handle, name = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(handle, "w") as file:
            file.write(text)
        # Linking fails if another process got there first, so both end up with the same secret.
        os.link(name, path)
    except FileExistsError:
        pass
    finally:
        Path(name).unlink()
