"""An erasure folder, and what it remembers. The ledger holds keyed hashes and numbers: no name, value or path."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from remnant.core.errors import InputError, RunError
from remnant.core.files import make_folder, remove_all_leftovers, remove_leftovers, taken, write_atomically
from remnant.core.hashing import Secret, load_secret
from remnant.core.results.audit import Rank
from remnant.core.results.storage import read_versioned
from remnant.data.people.kinds import Kind
from remnant.privacy.anonymous.trails import trail_of

_LEDGER, _VERSION = "erasures.json", 1
_OWN = ("data", "models", "statements", "earlier")
Trail = list[str] | str


class Mark(BaseModel):
    """One thing by which a person can be recognised. `column` is a keyed hash too."""

    kind: Kind
    length: int
    column: str


class Entry(BaseModel):
    """One erased person.

    `labels` are her id, name and request ids. `rows` are the training records that were hers. `shown` has, by field,
    how a model once ranked her value, from an audit that then cleared her. `held_by` are models that may hold her.
    """

    number: int
    received: date = Field(default_factory=date.today)
    closed: date | None = None
    labels: list[str] = []
    marks: dict[str, Mark] = {}
    rows: list[str] = []
    shown: dict[str, Rank] = {}
    held_by: list[Trail] = []

    @property
    def label(self) -> str:
        return f"request {self.number}"


class Ledger(BaseModel):
    """`trainings` and `runs` are the hashes of those so far, which number them. `kinds` go by a column's hash."""

    schema_version: int = _VERSION
    secret: str
    entries: list[Entry] = []
    kinds: dict[str, Kind] = {}
    trainings: list[str] = []
    runs: list[str] = []
    models: list[Trail] = []
    files: list[Trail] = []


@dataclass(frozen=True)
class Folder:
    """`data` holds personal data, and stays with whoever holds the training files."""

    path: Path
    ledger: Ledger
    secret: Secret

    @property
    def data(self) -> Path:
        return self.path / "data"

    @property
    def unfinished(self) -> Path:
        return self.path / ".unfinished"

    def rows_of(self, entry: Entry) -> Path:
        """Her rows, which are kept while her request is open, so that later models can be tested for her."""
        return self.data / "requests" / f"{entry.number}.jsonl"

    def model(self, number: int) -> Path:
        return self.path / "models" / str(number)

    def hash(self, *parts: object) -> str:
        return erasure_hash(self.secret, *parts)

    def remember(self, places: list[Trail], *sources: str) -> None:
        for source in sources:
            if (trail := trail_of(source, Path.cwd(), self.secret)) not in places:
                places.append(trail)

    def save(self) -> None:
        write_atomically(self.path / _LEDGER, self.ledger.model_dump_json(indent=1))


def erasure_hash(secret: Secret, *parts: object) -> str:
    return secret.hash("erasure", *parts).hex()


def is_erasure_folder(path: Path) -> bool:
    return (path / _LEDGER).is_file()


def read_folder(path: Path) -> Folder:
    """For a reader that changes nothing."""
    if not is_erasure_folder(path):
        raise InputError(f"{path} has no {_LEDGER}. Give the folder that `remnant erase` wrote.")
    ledger, secret = read_versioned(path / _LEDGER, Ledger, "schema_version", _VERSION, "erase"), load_secret()
    if ledger.secret != secret.name:
        raise InputError(
            f"{path} was written with another secret, so the people whom it remembers cannot be recognised. "
            "Set REMNANT_SECRET to the secret of the machine that wrote it."
        )
    return Folder(path, ledger, secret)


@contextmanager
def opened(path: Path, *, create: bool = False) -> Iterator[Folder]:
    """Holds the folder's lock, which the system gives up when the process ends in any way."""
    if create:
        make_folder(path)
    else:
        read_folder(path)
    lock = FileLock(path / ".lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise RunError(f"Another run is using {path}. Wait until it has ended, and run the command again.") from None
    try:
        if not (path / _LEDGER).exists():
            for name in _OWN:
                if (path / name).exists():
                    raise taken(path / name)
            secret = load_secret()
            Folder(path, Ledger(secret=secret.name), secret).save()
        folder = read_folder(path)
        remove_leftovers(path / _LEDGER)
        # What a killed run left holds people's data.
        for name in _OWN:
            remove_all_leftovers(path / name)
        shutil.rmtree(folder.unfinished, ignore_errors=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder.unfinished, ignore_errors=True)
    finally:
        lock.release()
