"""Whom a watch looks for and what it expects to see, from the folder of an erasure or of a split."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.hashing import Secret, load_secret
from remnant.core.records import Bools, Ints
from remnant.data.items import TABLE_VALUES, items_of
from remnant.data.readers.reader import NoRows
from remnant.data.readers.record import Record
from remnant.data.training_files import Decode, training_records
from remnant.kinds.text import Text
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

PHRASE = 4
# A template puts a few words of its own between a record's parts. A longer stretch is other text.
_LONGEST_TEMPLATE = 8
Words = tuple[str, ...]


# The retained records, as the watch's positive control: which of them has the training taken in, and what else? Text
# is compared as phrases of plain words, so a chat template, packing or another file format changes little.


@lru_cache(maxsize=256)
def words_of(text: str) -> Words:
    return tuple(filter(None, Text(text).words))


def is_sentence(text: str) -> bool:
    """Ids, dates and labels beside a record's sentences are often not trained on."""
    return len(words_of(text)) >= PHRASE and (len(text.split(maxsplit=2)) > 2 or not text.isascii())


class Retained:
    """A record counts as seen once one of its rarest phrases was. `text` has the words of them all, to search in."""

    def __init__(self, records: Iterable[Record]) -> None:
        telling: list[Ints] = []
        rest: list[Ints] = []
        layouts: list[str] = []
        for record in records:
            texts = list(dict.fromkeys(record.all_text()))
            sentences = list(filter(is_sentence, texts)) or texts
            telling.append(np.unique(_of_texts(sentences)))
            rest.append(_of_texts([text for text in texts if text not in sentences]))
            # A trainer may write a record's parts one after another, with their keys or without.
            layouts += (
                " ".join(word for text in each for word in words_of(text)) for each in (texts, _keyed(record.fields))
            )
        self.text, self.count = "\n".join(layouts), len(telling)
        self._phrases, places = np.unique(np.concatenate([_of_texts([]), *telling, *rest]), return_inverse=True)
        owners = np.repeat(np.arange(self.count), list(map(len, telling)))
        places = places[: len(owners)]
        holders, fewest = np.bincount(places)[places], np.full(self.count, self.count)
        np.minimum.at(fewest, owners, holders)
        rarest = holders == fewest[owners]
        self._witnesses, self._witnessed = places[rarest], owners[rarest]
        self._is_witness, self._was_seen = np.zeros((2, len(self._phrases)), dtype=bool)
        self._is_witness[self._witnesses] = True

    @property
    def seen(self) -> Bools:
        """By record."""
        return np.bincount(self._witnessed, self._was_seen[self._witnesses], self.count) > 0

    def take_in(self, passages: Sequence[Words]) -> tuple[int, int]:
        """For one row of a batch: how many of its phrases no retained record has, and how many words are other text."""
        new_phrases = other_words = 0
        has_witness = False
        for words in passages:
            covered = np.zeros(len(words), dtype=bool)
            for length in range(1, PHRASE + 1):
                known, places = self._look_up(_hashes(words, length))
                self._was_seen[places] = True
                has_witness |= bool(self._is_witness[places].any())
                for offset in range(length):
                    covered[offset : offset + len(known)] |= known
            new_phrases += int((~known).sum())
            gaps = np.diff(np.flatnonzero(np.concatenate([[True], covered, [True]]))) - 1
            other_words += int(gaps[gaps > _LONGEST_TEMPLATE].sum())
        # Somebody else's record may differ from a retained one in little but its names and numbers.
        words_in_all = sum(map(len, passages))
        is_other_record = not has_witness and new_phrases > _LONGEST_TEMPLATE * len(passages)
        return new_phrases, words_in_all if is_other_record else other_words

    def _look_up(self, hashes: Ints) -> tuple[Bools, Ints]:
        places = np.searchsorted(self._phrases, hashes)
        known = places < len(self._phrases)
        known[known] = self._phrases[places[known]] == hashes[known]
        return known, places[known]


def _of_texts(texts: Iterable[str]) -> Ints:
    """A text that is shorter than a phrase, such as a cell, is one."""
    each = (_hashes(words, min(PHRASE, len(words))) for words in map(words_of, texts))
    return np.concatenate([np.zeros(0, np.int64), *each])


def _hashes(words: Words, length: int) -> Ints:
    return np.fromiter(map(hash, zip(*(words[at:] for at in range(length)), strict=False)), np.int64)


def _keyed(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from (str(key), *_keyed(inner))
    elif isinstance(value, list):
        yield from (text for inner in value for text in _keyed(inner))
    else:
        yield from Record("", {"": value}).all_text()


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

    def retained(self) -> Iterator[Record]:
        return _records_in(self.retained_folder, self.decode)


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


def _records_in(folder: Path, decode: Decode | None) -> Iterator[Record]:
    """Each entry is the copy of one data file or folder, whose warnings were given when it was first read.

    A copy is empty if all its records were hers.
    """
    for copy in sorted(folder.glob("[!.]*")):
        if copy.is_file() or any(copy.iterdir()):
            with progress.silenced(warnings_only=True), suppress(NoRows):
                yield from training_records(copy, decode)
