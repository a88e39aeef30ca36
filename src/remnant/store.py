"""The store: numbers in SQLite, under keyed hashes of whatever determines them."""

import io
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np

from remnant.errors import InputError, RunError
from remnant.files import make_folder
from remnant.hashing import Secret, load_secret

STORE_VERSION = 1
_KEYS_PER_QUERY = 500
_SECONDS_TO_WAIT_FOR_LOCK = 120


def store_folder() -> Path:
    if chosen := os.environ.get("REMNANT_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "remnant"


class Store:
    """Every write is committed at once, which is what lets an interrupted audit resume."""

    def __init__(self, folder: Path | None = None, secret: Secret | None = None) -> None:
        folder = folder or store_folder()
        make_folder(folder)
        self.path = folder / "store.sqlite"
        self.secret = secret or load_secret()
        with self._explained():
            self._db = sqlite3.connect(self.path, timeout=_SECONDS_TO_WAIT_FOR_LOCK)
            version = self._db.execute("PRAGMA user_version").fetchone()[0]
            if version > STORE_VERSION:
                self._db.close()
                raise InputError(
                    f"{self.path} was written by a newer remnant (store version {version}). "
                    "Upgrade, or point REMNANT_CACHE at another folder."
                )
            if version == 0:
                self._db.executescript(
                    "BEGIN IMMEDIATE;"
                    "CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB NOT NULL);"
                    f"PRAGMA user_version = {STORE_VERSION};"
                    "COMMIT;"
                )

    def key(self, *parts: object) -> bytes:
        return self.secret.hash(*parts)

    def get(self, key: bytes) -> bytes | None:
        return self.get_many([key]).get(key)

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        with self._explained():
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                chunk = keys[start : start + _KEYS_PER_QUERY]
                marks = ",".join("?" * len(chunk))
                found.update(self._db.execute(f"SELECT key, value FROM entries WHERE key IN ({marks})", chunk))
        return found

    def put(self, key: bytes, value: bytes) -> None:
        self.put_many([(key, value)])

    def put_many(self, entries: Iterable[tuple[bytes, bytes]]) -> None:
        with self._explained(), self._db:
            self._db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", entries)

    def arrays(self, model: str, recipe: object, compute: Callable[[], Mapping[str, Any]]) -> dict[str, Any]:
        """Named arrays, computed only if the store lacks them."""
        key = self.key("arrays", model, recipe)
        blob = self.get(key)
        if blob is None:
            buffer = io.BytesIO()
            np.savez(buffer, **compute())
            self.put(key, blob := buffer.getvalue())
        with np.load(io.BytesIO(blob), allow_pickle=False) as arrays:
            return dict(arrays)

    def delete(self, key: bytes) -> None:
        with self._explained(), self._db:
            self._db.execute("DELETE FROM entries WHERE key = ?", (key,))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise RunError(
                f"The store {self.path} cannot be used: {error}. Check the disk's free space. If the file "
                "is damaged, delete it (it holds only scores that can be computed again) or point "
                "REMNANT_CACHE at another folder."
            ) from error
