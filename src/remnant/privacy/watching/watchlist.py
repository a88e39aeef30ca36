"""Whom a watch looks for and what it expects to see, from the folder of an erasure or of a split."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.hashing import Secret, load_secret
from remnant.data.items import TABLE_VALUES, items_of
from remnant.data.readers.reader import NoRows
from remnant.data.readers.record import Record
from remnant.data.shards import Shard, map_shards, shard_workers, shards_of
from remnant.data.training_files import Decode, training_records
from remnant.models.checkpoints.training_record import record_hash
from remnant.privacy.ledger.folder import (
    FORGET_ROWS,
    RETAINED,
    Folder,
    Mark,
    erasure_hash,
    is_erasure_folder,
    read_folder,
)
from remnant.privacy.ledger.hashed_identifiers import IdentifierHasher
from remnant.privacy.ledger.kept_rows import PLACE, TEXT, Row, kept_rows, without_origin
from remnant.privacy.splitting.folder import Manifest, read_manifest
from remnant.privacy.watching.retained import Indexed, Retained, Words, indexed, words_of


@dataclass(frozen=True)
class ErasedRecord:
    """`key` is the hash by which an audit knows it."""

    key: str
    where: str
    texts: Sequence[str]


@dataclass(frozen=True)
class ErasedPerson:
    """`label` is how messages call her. A closed request has marks alone."""

    label: str
    request: int | None
    records: Sequence[ErasedRecord]
    marks: dict[str, Mark]


@dataclass(frozen=True)
class Watchlist:
    people: Sequence[ErasedPerson]
    retained_folder: Path
    secret: Secret
    decode: Decode | None = None
    ray: str | None = None
    processes: int | None = None

    def retained(self) -> Iterator[Record]:
        return _records_in(self.retained_folder, self.decode)

    def index(self) -> Retained:
        shards = _shards_in(self.retained_folder)
        with shard_workers(shards, self.ray, self.processes) as workers:
            return Retained(map_shards(workers, _indexed, self.decode, shards, "Retained shards read"))


def read_watchlist(path: Path, decode: Decode | None = None) -> Watchlist:
    if is_erasure_folder(path):
        folder = read_folder(path)
        watchlist = of_erasure(
            folder, {entry.number: kept_rows(folder, entry) for entry in folder.ledger.entries}, decode
        )
    elif path.is_dir() and (manifest := read_manifest(path)):
        watchlist = _of_split(path, manifest, decode)
    else:
        raise InputError("{} is no folder that `remnant split` or `remnant erase` wrote. Give one of those.", path)
    if not watchlist.people or not watchlist.retained_folder.is_dir():
        raise InputError("{} has no erased people and retained files yet. Run `remnant split` or `erase` first.", path)
    return watchlist


def of_erasure(folder: Folder, rows: dict[int, list[Row]], decode: Decode | None = None) -> Watchlist:
    """`rows` go by the number of the request."""
    people = []
    for entry in folder.ledger.entries:
        records = [
            _erased(row, row.get(PLACE) or f"{folder.rows_of(entry)}, line {line}", row.get(TEXT), folder.secret)
            for line, row in enumerate(rows.get(entry.number, ()), 1)
        ]
        people.append(
            ErasedPerson(f"request number {entry.number}", entry.number, records, entry.marks_to_seek(has_table=True))
        )
    return Watchlist(people, folder.data / RETAINED, folder.secret, decode)


def _of_split(path: Path, manifest: Manifest, decode: Decode | None) -> Watchlist:
    secret, file, copies = load_secret(), path / FORGET_ROWS, list(_records_in(path / "forget", decode))
    if manifest.secret not in (None, secret.name):
        raise InputError(
            "{} was written with another secret, so its people cannot be recognised. Set REMNANT_SECRET to the secret "
            "of the machine that wrote it.",
            path,
        )
    holders: dict[Words, list[int]] = defaultdict(list)
    for at, copy in enumerate(copies):
        for words in _lines(copy.all_text()):
            holders[words].append(at)
    by_subject: dict[str, list[ErasedRecord]] = defaultdict(list)
    for line, row in enumerate(map(json.loads, file.read_bytes().splitlines() if file.exists() else ()), 1):
        # The row was made from the copy that has most of its text, and which may have more.
        shared = Counter[int]()
        for words in _lines(_texts_of(row)):
            shared.update(dict.fromkeys(holders.get(words, ()), len(words)))
        source = copies[shared.most_common(1)[0][0]] if shared else None
        where, whole = (source.where, source.all_text()) if source else (f"{file}, line {line}", None)
        by_subject[row["subject"]].append(_erased(row, where, whole, secret))

    marks, people = dict(manifest.marks), []
    for subject, records in by_subject.items():
        own = marks.pop(erasure_hash(secret, subject), {})
        people.append(ErasedPerson(subject, None, records, _with_values(own, records, secret)))
    people += [ErasedPerson("someone who has no records", None, [], own) for own in marks.values()]
    return Watchlist(people, path / RETAINED, secret, decode)


def _lines(texts: Sequence[str]) -> set[Words]:
    """With and without the label that an audit's row puts before a short cell."""
    lines = [line for text in texts for line in text.splitlines()]
    return {words_of(each) for line in lines for each in (line, line.partition(": ")[2])} - {()}


def _with_values(marks: dict[str, Mark], records: Sequence[ErasedRecord], secret: Secret) -> dict[str, Mark]:
    """Where no table gave her values, they are those that can be told by their form in her records."""
    if any(mark.kind not in ("id", "name") for mark in marks.values()):
        return marks
    return (
        IdentifierHasher(secret).marks_by_form("\n".join(text for record in records for text in record.texts)) | marks
    )


def _erased(row: Row, where: str, whole: Sequence[str] | None, secret: Secret) -> ErasedRecord:
    return ErasedRecord(key_of_row(row, secret), where, whole or _texts_of(row))


def key_of_row(row: Row, secret: Secret) -> str:
    return record_hash(items_of(Record("", without_origin(row))), secret)


def _texts_of(row: Row) -> list[str]:
    added = ("subject", "request_id", TABLE_VALUES)
    return Record("", {name: cell for name, cell in without_origin(row).items() if name not in added}).all_text()


def _indexed(decode: Decode | None, shard: Shard) -> Indexed:
    return indexed(_records_of(shard, decode))


def _records_in(folder: Path, decode: Decode | None) -> Iterator[Record]:
    return (record for shard in _shards_in(folder) for record in _records_of(shard, decode))


def _shards_in(folder: Path) -> list[Shard]:
    """Each entry is the copy of one data file or folder, which is empty if all its records were hers."""
    return shards_of([copy for copy in sorted(folder.glob("[!.]*")) if copy.is_file() or any(copy.iterdir())])


def _records_of(shard: Shard, decode: Decode | None) -> Iterator[Record]:
    """Its warnings were given when the data was first read."""
    with progress.silenced(warnings_only=True), suppress(NoRows):
        yield from training_records(shard.source, decode, files=shard.files)
