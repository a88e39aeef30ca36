"""The store: numbers in SQLite, under keyed hashes of whatever determines them."""

import hashlib
import io
import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from remnant.core import progress
from remnant.core.errors import InputError, RunError
from remnant.core.files import make_folder
from remnant.core.hashing import Secret, load_secret

STORE_VERSION = 3
_FILE = "store.sqlite"
_KEYS_PER_QUERY = 500
# Of a person's hash. A clash would only remove an entry too many.
_DIGITS = 16
_SECONDS_TO_WAIT_FOR_LOCK = 120
_IN_MEMORY = "file:remnant-store?mode=memory&cache=shared"
# Keyed hashes of the people whom an entry is about. None means that it could be anyone.
Owners = frozenset[str] | None
NOBODY: Owners = frozenset()
# A database in memory lasts as long as some connection to it.
_kept_in_memory: list[sqlite3.Connection] = []


def store_folder() -> Path:
    if chosen := os.environ.get("REMNANT_CACHE"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "remnant"


def keep_in_memory() -> None:
    """From now on this process has a store of its own, which leaves nothing on its machine."""
    if not _kept_in_memory:
        _kept_in_memory.append(sqlite3.connect(_IN_MEMORY, uri=True))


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
    purge_owned(None)


def purge_owned(people: Collection[str] | None) -> None:
    """Removes every entry that is about one of these people, or could be. With None, that is all of them."""
    path = store_folder() / _FILE
    if not path.exists():
        return
    with _explained(path):
        try:
            with closing(_connect(path)) as database:
                with database:
                    if people is None:
                        database.execute("DELETE FROM entries")
                    theirs = "SELECT owners FROM people WHERE person IN (SELECT value FROM json_each(?))"
                    listed = json.dumps([each[:_DIGITS] for each in people or ()])
                    database.execute(f"DELETE FROM entries WHERE owners IS NULL OR owners IN ({theirs})", [listed])
                    database.execute("DELETE FROM people WHERE owners NOT IN (SELECT owners FROM entries)")
                # Deleted rows stay in the file's free pages until it is rebuilt.
                database.execute("VACUUM")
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

    `owners` are whom new entries are about. `owners_at` says so for single rows of the data, by their places.
    """

    def __init__(self, folder: Path | None = None, secret: Secret | None = None, *, owners: Owners = None) -> None:
        in_memory = bool(_kept_in_memory) and folder is None
        self.path = (folder or store_folder()) / _FILE
        if not in_memory:
            make_folder(self.path.parent)
        self.owners, self.owners_at = owners, dict[str, Owners]()
        self.secret = secret or load_secret()
        self._found_damage = False
        with _explained(self.path):
            self._db = _connect(self.path, in_memory=in_memory)

    @contextmanager
    def about(self, owners: Owners) -> Iterator[None]:
        before, self.owners = self.owners, owners
        try:
            yield
        finally:
            self.owners = before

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
                        progress.warn("{} has damaged entries. They are computed again.", self.path)
        return found

    def put(self, key: bytes, value: bytes) -> None:
        self.put_many([(key, value)])

    def put_many(self, entries: Iterable[tuple[bytes, bytes]], owners: Mapping[bytes, Owners] | None = None) -> None:
        """`owners` are those of single entries, by key."""
        with _explained(self.path), self._db:
            name = cache(self._name_of)
            rows = [
                (key, value, _checksum(key, value), name((owners or {}).get(key, self.owners)))
                for key, value in entries
            ]
            self._db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?)", rows)

    def owners_of(self, places: Iterable[tuple[bytes, str]]) -> dict[bytes, Owners]:
        """For keys that each come with the place of a row."""
        return {key: self.owners_at[where] for key, where in places if where in self.owners_at}

    def _name_of(self, owners: Owners) -> bytes | None:
        """Many entries have the same owners, so each such group is listed once, under a name."""
        if owners is None:
            return None
        name = _group_name(owners)
        if not self._db.execute("SELECT 1 FROM people WHERE owners = ?", [name]).fetchone():
            self._db.executemany(
                "INSERT OR IGNORE INTO people VALUES (?, ?)", ((name, each[:_DIGITS]) for each in owners)
            )
        return name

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


@lru_cache(maxsize=256)
def _group_name(owners: frozenset[str]) -> bytes:
    return hashlib.sha256("".join(sorted(owners)).encode()).digest()[:12]


def _connect(path: Path, *, in_memory: bool = False) -> sqlite3.Connection:
    database = sqlite3.connect(_IN_MEMORY if in_memory else path, timeout=_SECONDS_TO_WAIT_FOR_LOCK, uri=in_memory)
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
            "{} was written by a newer remnant (store version {}). Upgrade, or point REMNANT_CACHE at another folder.",
            path,
            version,
        )
    return version


def _upgrade(database: sqlite3.Connection, path: Path) -> None:
    database.create_function("checksum_of", 2, _checksum)
    with database:
        database.execute("BEGIN IMMEDIATE")
        # Another process may have done it while this one waited for the lock.
        if (version := _version(database, path)) < 2:
            database.execute("CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, value BLOB NOT NULL)")
            database.execute("ALTER TABLE entries ADD COLUMN checksum INTEGER")
            database.execute("UPDATE entries SET checksum = checksum_of(key, value)")
        if version < 3:
            database.execute("ALTER TABLE entries ADD COLUMN owners BLOB")
            database.execute(
                "CREATE TABLE people (owners BLOB, person TEXT, PRIMARY KEY (owners, person)) WITHOUT ROWID"
            )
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
            "The store {} cannot be used: {}. Check the disk's free space. If the file is damaged, run `remnant store "
            "purge` or delete it (it holds only what can be computed again), or point REMNANT_CACHE at another folder.",
            path,
            error,
        ) from error
