"""The store: numbers in SQLite, under keyed hashes of whatever determines them."""

import io
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from remnant.core import progress
from remnant.core.errors import InputError, RunError
from remnant.core.files import make_folder
from remnant.core.hashing import Secret, load_secret

STORE_VERSION = 2
_FILE = "store.sqlite"
_KEYS_PER_QUERY = 500
_SECONDS_TO_WAIT_FOR_LOCK = 120


def store_folder() -> Path:
    if chosen := os.environ.get("REMNANT_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "remnant"


@dataclass(frozen=True)
class StoreStatus:
    """`size` is in bytes. `damaged` counts the entries that fail their checksums, and so are never used."""

    path: Path
    entries: int
    damaged: int
    size: int


def store_status() -> StoreStatus:
    """Where the store is, and how much it holds. Every entry is checked."""
    path = store_folder() / _FILE
    if not path.exists():
        return StoreStatus(path, 0, 0, 0)
    with _explained(path), closing(_connect(path)) as database:
        intact = [_is_intact(*row) for row in database.execute("SELECT key, value, checksum FROM entries")]
    return StoreStatus(path, len(intact), intact.count(False), path.stat().st_size)


def purge_store() -> None:
    """Empties the store, leaving nothing of its entries in the file. Audits that are running carry on."""
    path = store_folder() / _FILE
    if not path.exists():
        return
    with _explained(path):
        try:
            with closing(_connect(path)) as database:
                # Deleted rows stay in the file's free pages until it is rebuilt.
                database.executescript("DELETE FROM entries; VACUUM;")
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise
            # A damaged file cannot be rebuilt, nor can any on a full disk.
            for each in (path, path.with_name(f"{_FILE}-journal")):
                each.unlink(missing_ok=True)


class Store:
    """Every write is committed at once, which is what lets an interrupted audit resume.

    SQLite does not notice a changed byte inside a value, and a changed score could read as forgetting.
    So each entry has a checksum, and one that fails it counts as absent.
    """

    def __init__(self, folder: Path | None = None, secret: Secret | None = None) -> None:
        folder = folder or store_folder()
        make_folder(folder)
        self.path = folder / _FILE
        self.secret = secret or load_secret()
        self._found_damage = False
        with _explained(self.path):
            self._db = _connect(self.path)

    def key(self, *parts: object) -> bytes:
        return self.secret.hash(*parts)

    def get(self, key: bytes) -> bytes | None:
        return self.get_many([key]).get(key)

    def get_many(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        found: dict[bytes, bytes] = {}
        with _explained(self.path):
            for start in range(0, len(keys), _KEYS_PER_QUERY):
                chunk = keys[start : start + _KEYS_PER_QUERY]
                marks = ",".join("?" * len(chunk))
                rows = self._db.execute(f"SELECT key, value, checksum FROM entries WHERE key IN ({marks})", chunk)
                for key, value, checksum in rows.fetchall():
                    if _is_intact(key, value, checksum):
                        found[key] = value
                    elif not self._found_damage:
                        self._found_damage = True
                        progress.note(f"Warning: {self.path} has damaged entries. They are computed again.")
        return found

    def put(self, key: bytes, value: bytes) -> None:
        self.put_many([(key, value)])

    def put_many(self, entries: Iterable[tuple[bytes, bytes]]) -> None:
        with _explained(self.path), self._db:
            rows = ((key, value, _checksum(key, value)) for key, value in entries)
            self._db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)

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
        with _explained(self.path), self._db:
            self._db.execute("DELETE FROM entries WHERE key = ?", (key,))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()


def _connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=_SECONDS_TO_WAIT_FOR_LOCK)
    try:
        if _version(database, path) < STORE_VERSION:
            _upgrade(database, path)
    except BaseException:
        database.close()
        raise
    return database


def _version(database: sqlite3.Connection, path: Path) -> int:
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version > STORE_VERSION:
        raise InputError(
            f"{path} was written by a newer remnant (store version {version}). "
            "Upgrade, or point REMNANT_CACHE at another folder."
        )
    return version


def _upgrade(database: sqlite3.Connection, path: Path) -> None:
    database.create_function("checksum_of", 2, _checksum)
    with database:
        database.execute("BEGIN IMMEDIATE")
        # Another process may have done it while this one waited for the lock.
        if _version(database, path) < STORE_VERSION:
            database.execute("CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB NOT NULL)")
            database.execute("ALTER TABLE entries ADD COLUMN checksum INTEGER")
            database.execute("UPDATE entries SET checksum = checksum_of(key, value)")
            database.execute(f"PRAGMA user_version = {STORE_VERSION}")


def _checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))


def _is_intact(key: object, value: object, checksum: object) -> bool:
    return isinstance(key, bytes) and isinstance(value, bytes) and checksum == _checksum(key, value)


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, UnicodeDecodeError) as error:  # the second, where an error quotes damaged bytes
        raise RunError(
            f"The store {path} cannot be used: {error}. Check the disk's free space. If the file is damaged, "
            "run `remnant store purge` or delete it (it holds only what can be computed again), or point "
            "REMNANT_CACHE at another folder."
        ) from error
