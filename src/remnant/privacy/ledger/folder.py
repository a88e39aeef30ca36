"""An erasure folder, and what it remembers. The ledger holds keyed hashes and numbers: no name, value or path."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel, Field

from remnant.core import progress
from remnant.core.errors import InputError, RunError
from remnant.core.files import make_folder, remove_all_leftovers, remove_leftovers, taken, write_atomically
from remnant.core.hashing import Secret, load_secret
from remnant.core.objects import Rows
from remnant.core.results.audit import Rank
from remnant.core.text import read_versioned
from remnant.data.readers.record import Record
from remnant.privacy.anonymity import trail_of

_LEDGER, _VERSION = "erasures.json", 2
# Written with the ledger, so that an older one that is put in its place brings nobody back.
_COPY = ".erasures-copy.json"
_OWN = ("data", "models", "statements", "earlier")
RETAINED, RETAIN_ROWS, FORGET_ROWS = "retain", "retain.jsonl", "forget.jsonl"
Trail = list[str] | str


class Mark(BaseModel):
    """One thing by which a person can be recognised. `column` is a keyed hash too."""

    kind: str
    length: int
    column: str


class Entry(BaseModel):
    """One erased person.

    `labels` are her id, name and request ids. `rows` are the training records that were hers. `shown` has, by field,
    how a model once ranked her value, from an audit that then cleared her. `held_by` are models that may hold her.
    """

    number: int
    received: date = Field(default_factory=date.today)
    # When the company got the request, if its file of requests says so. `received` is when remnant did.
    asked: str | None = None
    closed: date | None = None
    labels: list[str] = []
    marks: dict[str, Mark] = {}
    rows: list[str] = []
    shown: dict[str, Rank] = {}
    held_by: list[Trail] = []
    readmitted: date | None = None
    # Her rows of the table and those of her namesakes, and what tells them apart, such as a date of birth.
    own_rows: list[str] = []
    namesakes: list[str] = []
    traits: dict[str, list[str]] = {}
    # The marks that others in the table have too, and the ids whose records are no longer to be removed.
    shared: list[str] = []
    ids_in_use: list[str] = []
    # The ids under which she has signed up again, and the records that were filed under those.
    new_ids: list[str] = []
    rows_of_new_ids: list[str] = []
    # The records that the user has said are someone else's.
    overruled: list[str] = []

    @property
    def label(self) -> str:
        return f"request {self.number}"

    def marks_to_seek(self, *, has_table: bool) -> dict[str, Mark]:
        """Without a table, nothing could show that a value which she shares is the other person's."""
        others = {*self.ids_in_use, *(() if has_table else self.shared)}
        own = ((hashed, mark) for hashed, mark in self.marks.items() if hashed not in others)
        return {hashed: mark for hashed, mark in own if mark.kind == "id" or not self.readmitted}


class Ledger(BaseModel):
    """`trainings` and `runs` are the hashes of those so far, which number them. `kinds` go by a column's hash."""

    schema_version: int = _VERSION
    secret: str
    revision: int = 0
    entries: list[Entry] = []
    kinds: dict[str, str] = {}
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

    def record_hash(self, record: Record) -> str:
        return self.hash("record", record.all_text())

    def remember(self, places: list[Trail], *sources: Rows | str) -> None:
        for source in sources:
            if (trail := trail_of(str(source), Path.cwd(), self.secret)) not in places:
                places.append(trail)

    def save(self) -> None:
        self.ledger.schema_version = _VERSION
        self.ledger.revision += 1
        for name in (_LEDGER, _COPY):
            write_atomically(self.path / name, self.ledger.model_dump_json(indent=1))


def erasure_hash(secret: Secret, *parts: object) -> str:
    return secret.hash("erasure", *parts).hex()


def is_erasure_folder(path: Path) -> bool:
    return (path / _LEDGER).is_file() or (path / _COPY).is_file()


def read_folder(path: Path) -> Folder:
    """For a reader that changes nothing."""
    if not is_erasure_folder(path):
        raise InputError("{} has no {}. Give the folder that `remnant erase` wrote.", path, _LEDGER)
    files, secret = [path / name for name in (_LEDGER, _COPY) if (path / name).is_file()], load_secret()
    ledgers = [read_versioned(file, Ledger, "schema_version", _VERSION, "erase") for file in files]
    ledger = max(ledgers, key=lambda each: (len(each.entries), each.revision))
    if ledger is not ledgers[0]:
        progress.warn("{} is older than the rest of its folder, so the folder's own copy is used.", files[0])
    if ledger.secret != secret.name:
        raise InputError(
            "{} was written with another secret, so the people whom it remembers cannot be recognised. Set "
            "REMNANT_SECRET to the secret of the machine that wrote it.",
            path,
        )
    _check_whole(path, ledger)
    return Folder(path, ledger, secret)


def _check_whole(path: Path, ledger: Ledger) -> None:
    patterns = ("data/requests/*.jsonl", "statements/request-*.html", "earlier/*/statements/request-*.html")
    for file in (file for pattern in patterns for file in path.glob(pattern)):
        if (number := re.match(r"(?:request-)?(\d+)", file.name)) and int(number[1]) > len(ledger.entries):
            raise InputError(
                "{} is of a request that {} does not list, so that is an older copy, and she would be trained on "
                "again. Put the newest one back. If it is lost, move this file away and erase her again.",
                file,
                path / _LEDGER,
            )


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
        raise RunError("Another run is using {}. Wait until it has ended, and run the command again.", path) from None
    try:
        if not is_erasure_folder(path):
            for name in _OWN:
                if (path / name).exists():
                    raise taken(path / name)
            secret = load_secret()
            Folder(path, Ledger(secret=secret.name), secret).save()
        folder = read_folder(path)
        remove_leftovers(path / _LEDGER)
        remove_leftovers(path / _COPY)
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
