"""Whom a run keeps out of the data: the people of its requests, and everyone whom the folder has erased before."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from remnant.data.people.kinds import NAME_KINDS
from remnant.data.people.table import Field, People, Person, loosely
from remnant.data.requests import ErasureRequest, requested_people
from remnant.data.training_files import training_records
from remnant.privacy.erasing.ledger import Entry, Folder
from remnant.privacy.erasing.marks import Marker
from remnant.privacy.splitting.search import Search

Row = dict[str, Any]
# In the rows that are kept for an open request, the keyed hash of the training record that each was made from.
RECORD = "record_hash"
# That record's file, its place there and all its text, of which an audit's row may have only a part.
FILE, PLACE, TEXT = "record_file", "record_place", "record_text"


@dataclass(frozen=True)
class Roster:
    """`entries` go by place in `search.people`, where those who have left the table follow those who are in it.

    `new` are the numbers of this run's own entries. `signed_up_again` are earlier ones that have a new id.
    """

    search: Search
    entries: dict[int, Entry]
    new: frozenset[int]
    signed_up_again: frozenset[int]

    def person(self, at: int) -> Person:
        return self.search.people.persons[at]


def kept_rows(folder: Folder, entry: Entry) -> list[Row]:
    file = folder.rows_of(entry)
    return list(map(json.loads, file.read_text(encoding="utf-8").splitlines())) if file.exists() else []


def without_origin(row: Row) -> Row:
    return {name: cell for name, cell in row.items() if name not in (RECORD, FILE, PLACE, TEXT)}


def called(folder: Folder, label: str) -> list[Entry]:
    """The entries with this id, name, request id or number, as in "request 3"."""
    hashed = folder.hash("label", loosely(label))
    return [each for each in folder.ledger.entries if hashed in each.labels or loosely(label) == loosely(each.label)]


def roster_of(folder: Folder, table: People, requests: Sequence[ErasureRequest], files: Sequence[Path]) -> Roster:
    """Adds the new requests to the ledger, which is not saved here."""
    marker, known = Marker(folder.secret), list(folder.ledger.entries)
    entries = marker.in_table(known, table)

    def has_left(request: ErasureRequest) -> bool:
        label = request.person_id or request.name
        return not table.called(label) and bool(called(folder, label))

    # A file of requests that grows each month still names those who have since been deleted from the table.
    asked = requested_people([request for request in requests if not has_left(request)], table)
    for at in asked:
        if at not in entries:
            entries[at] = Entry(number=len(folder.ledger.entries) + 1)
            folder.ledger.entries.append(entries[at])
    again = set()
    for at, entry in entries.items():
        person = table.persons[at]
        marks = marker.marks_of(person, table)
        if entry.marks and any(mark.kind == "id" and hashed not in entry.marks for hashed, mark in marks.items()):
            again.add(entry.number)
        labels = (
            folder.hash("label", loosely(each)) for each in (person.subject, person.name, *asked.get(at, ())) if each
        )
        entry.labels, entry.marks = sorted({*entry.labels, *labels}), entry.marks | marks
    folder.ledger.kinds |= {folder.hash("column", name): kind for name, kind in table.columns.items()}

    listed = {entry.number for entry in entries.values()}
    absent = [entry for entry in known if entry.number not in listed]
    people = _with_absent(folder, table, absent, marker.in_texts(absent, _texts(folder, absent, files)))
    entries |= dict(enumerate(absent, len(table.persons)))
    request_ids = {at: asked.get(at) or _kept(folder, entry, "request_id") for at, entry in entries.items()}
    new = frozenset(range(len(known) + 1, len(folder.ledger.entries) + 1))
    return Roster(Search(people, request_ids), entries, new, frozenset(again))


def _kept(folder: Folder, entry: Entry, column: str) -> list[str]:
    return [row[column] for row in kept_rows(folder, entry)[:1] if column in row]


def _texts(folder: Folder, entries: Sequence[Entry], files: Sequence[Path]) -> Iterator[str]:
    kept = [file for file in map(folder.rows_of, entries) if file.exists()]
    for file in (*kept, *files):
        yield from (text for record in training_records(file) for text in record.all_text())


def _with_absent(folder: Folder, table: People, absent: Sequence[Entry], found: dict[str, str]) -> People:
    """The table, and a row for each absent person with whatever of hers the texts hold."""
    if not absent:
        return table
    fields = list(table.fields)
    columns = {folder.hash("column", field.name): at for at, field in enumerate(fields)}
    cells: list[dict[object, list[str]]] = [{} for _ in absent]
    for entry, own in zip(absent, cells, strict=True):
        for mark, value in ((mark, found[hashed]) for hashed, mark in entry.marks.items() if hashed in found):
            is_label = mark.kind in ("id", *NAME_KINDS)
            if not is_label and mark.column not in columns:
                columns[mark.column] = len(fields)
                count = sum(field.name.startswith(mark.kind) for field in fields)
                fields.append(Field(f"{mark.kind} {count + 1}" if count else mark.kind, mark.kind))
            own.setdefault(mark.kind if is_label else columns[mark.column], []).append(value)

    def person(entry: Entry, own: dict[object, list[str]]) -> Person:
        key, name = (own.get(kind, [""])[0] for kind in ("id", "name"))
        values = tuple(
            "; ".join(own.get(at, [])[: None if field.kind in ("email", "phone") else 1]) or None
            for at, field in enumerate(fields)
        )
        # Her name may be someone else's too.
        is_own = name and not table.called(name)
        return Person(key or (name if is_own else entry.label), name or None, values, entry.label, has_id=bool(key))

    more = (None,) * (len(fields) - len(table.fields))
    persons = [replace(each, values=each.values + more) for each in table.persons] if more else table.persons
    return People([*persons, *map(person, absent, cells)], fields, table.columns)
