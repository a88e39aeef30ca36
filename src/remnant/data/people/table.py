"""The people table: a row for each person, a column for each field."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from pathlib import Path

from remnant.core import progress
from remnant.core.errors import InputError, listing
from remnant.core.text import canonical
from remnant.data.people.dates import readings_of, settled
from remnant.data.people.kinds import KINDS, NAME_KINDS, Kind, inferred
from remnant.data.people.names import in_spoken_order
from remnant.data.people.tokens import Text, number_key
from remnant.data.tables.cells import Cell, Unreadable
from remnant.data.tables.columns import Columns
from remnant.data.tables.reader import each_record
from remnant.data.tables.record import Record

_ANY_HEADER = Columns(required=(), other_names={}, is_a_person=True)
_BLANK = frozenset(("n/a", "null", "NULL", "None", "nan", "NaN", "NaT", "N/A", "<NA>", "\\N", "-", "--", "?"))
_SCIENTIFIC = re.compile(r"\d[.,](\d+)[eE]\+?\d\d?")
_TOTAL = re.compile(r"(?:grand )?totals?:?|sum(?:me)?:?|gesamt:?", re.I)
_CODES = ("id", "phone", "postcode", "identifier")
Column = list[str | None]


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind


@dataclass(frozen=True, slots=True)
class Person:
    """`subject` is her id, or else her name. `values` line up with `People.fields`; dates are in ISO form."""

    subject: str
    name: str | None
    values: tuple[str | None, ...]
    where: str
    has_id: bool = False
    former_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class People:
    """`columns` has the kind of every column, as the file spells it. `fields` leaves out the id and the name."""

    persons: Sequence[Person]
    fields: Sequence[Field]
    columns: dict[str, Kind]

    def assumed(self) -> str:
        """A line that says how the table was read, and how to correct that."""
        kinds = ", ".join(f"{name}={kind}" for name, kind in self.columns.items())
        return f"Read {len(self.persons):,} people, taking {kinds}. Correct any of these with --kind COLUMN=KIND."

    @cached_property
    def id_column(self) -> str | None:
        """The standard name of the column of ids, by which other files may have it too."""
        return next((_ANY_HEADER.standardise([name])[0] for name, kind in self.columns.items() if kind == "id"), None)

    def called(self, label: str) -> list[int]:
        """Everyone whose id or name this is. The exact spelling goes before a loose one, such as 417 for 00417."""
        spellings = (label.strip(), canonical(label), loosely(label))
        return next((index[key] for index, key in zip(self._labels, spellings, strict=True) if key in index), [])

    def choose(self, subjects: Sequence[str]) -> list[int]:
        """The people with these ids or names."""
        chosen = []
        for number, subject in enumerate(subjects, 1):
            found = self.called(str(subject))
            if not found:
                raise InputError(f"--subject number {number} is no id or name in the people table. Spell it as there.")
            if len(found) > 1:
                raise InputError(f"--subject number {number} {self.ambiguity(found)}")
            chosen += found
        return list(dict.fromkeys(chosen))

    def ambiguity(self, found: Sequence[int]) -> str:
        places = listing(self.persons[at].where for at in found[:5])
        how = "her id" if self.persons[found[0]].has_id else "the name and her place among them, as in 'Mira Voss #2'"
        return f"is ambiguous: it could be {len(found)} people ({places}). Give {how}."

    @cached_property
    def _labels(self) -> list[dict[str, list[int]]]:
        exact, plain, loose = indexes = [defaultdict[str, list[int]](list) for _ in range(3)]
        for at, person in enumerate(self.persons):
            exact[person.subject].append(at)
            labels = {person.subject, person.name or person.subject}
            for index, keys in ((plain, map(canonical, labels)), (loose, map(loosely, labels))):
                for key in set(keys) - {""}:
                    index[key].append(at)
        return list(indexes)


def loosely(label: str) -> str:
    """A label without accents, punctuation or word order, so that "Núñez, José" equals "jose_nunez"."""
    words = Text(label).words
    # In a code, the order is all that tells 1-2 from 2-1.
    if any(map(str.isdigit, words)):
        return number_key(label.strip()) or " ".join(word.lstrip("0") or "0" for word in words)
    return " ".join(sorted(words))


def read_people(path: Path, kinds: Mapping[str, str] | Sequence[str] = ()) -> People:
    """`kinds` corrects what is assumed of a column, as {"ref": "id"} or ["ref=id"]."""
    places: list[str] = []
    cells: dict[str, Column] = {}
    spelled: dict[str, str] = {}
    for record in each_record(path, _ANY_HEADER):
        for name, own, text in _cells(record):
            spelled.setdefault(name, own)
            column = cells.setdefault(name, [])
            column += [*[None] * (len(places) - len(column)), text]
        places.append(record.where)
    for column in cells.values():
        column += [None] * (len(places) - len(column))
    found = inferred(cells, _given(path, kinds, spelled))
    if not {"id", *NAME_KINDS} & set(found.values()):
        raise InputError(
            f"{path} has no column that looks like an id or a name. Say which it is with --kind COLUMN=id or "
            "--kind COLUMN=name, and check that the table has a header."
        )
    cells = {name: _mended(cells[name], kind, spelled[name], places) for name, kind in found.items()}
    fields = [name for name, kind in found.items() if kind not in ("id", "ignore", *NAME_KINDS)]
    own_columns = {kind: cells[name] for name, kind in found.items() if name not in fields}
    persons = _persons(places, own_columns, [cells[name] for name in fields])
    return People(
        persons,
        [Field(spelled[name], found[name]) for name in fields],
        {spelled[name]: kind for name, kind in found.items() if name},
    )


def _cells(record: Record) -> list[tuple[str, str, str | None]]:
    """Each cell's standard name, its name in the file, and its text. A nested object gives a cell for each key."""
    cells = []
    pending = [(name, record.spelled(name), value) for name, value in reversed(record.fields.items()) if name]
    while pending:
        name, own, value = pending.pop()
        if isinstance(value, dict):
            for key, inner in reversed(value.items()):
                (plain,) = _ANY_HEADER.standardise([key])
                whole = f"{plain.removesuffix('_name')}_name" if name == "name" else f"{name}_{plain}"
                pending.append((whole, f"{own}.{key}", inner))
            continue
        if isinstance(value, list):
            value = "; ".join(str(each) for each in value if each is not None and not isinstance(each, dict | list))
        text = None if isinstance(value, Unreadable) and "spreadsheet error" in value.problem else value
        text = record.as_text(own, text)
        if text and isinstance(value, Cell):
            # A spreadsheet knows which part of a date is the day, and the digits that its format hides.
            if readings_of(text) and not text.isdigit():
                text = record.as_text(own, replace(value, format="yyyy-mm-dd"))
            elif _SCIENTIFIC.fullmatch(text):
                text = record.as_text(own, value.value)
        cells.append((name, own, None if text is None or text in _BLANK else " ".join(text.split())))
    return cells


def _given(path: Path, kinds: Mapping[str, str] | Sequence[str], spelled: Mapping[str, str]) -> dict[str, Kind]:
    if not isinstance(kinds, Mapping):
        kinds = dict(each.rpartition("=")[::2] for each in ([kinds] if isinstance(kinds, str) else kinds))
    names = {own: name for name, own in spelled.items()}
    given: dict[str, Kind] = {}
    for column, kind in kinds.items():
        name, kind = names.get(column) or _ANY_HEADER.standardise([column])[0], kind.strip().lower().replace("_", "-")
        if kind not in KINDS or not column:
            raise InputError(f"--kind takes COLUMN=KIND, where KIND is one of {listing(KINDS)}.")
        if name not in spelled:
            raise InputError(f"--kind: {path} has no column '{column}'. Spell it as its header does.")
        if kind in ("id", *NAME_KINDS) and kind in given.values():
            raise InputError(f"--kind: only one column can be the {kind}.")
        given[name] = kind
    return given


def _mended(cells: Column, kind: Kind, name: str, places: Sequence[str]) -> Column:
    """Undoes what a spreadsheet does to dates and codes, as far as that can be done."""
    if kind == "date":
        cells = settled(cells)
        if unsure := [at for at, cell in enumerate(cells) if cell and len(readings_of(cell)) > 1]:
            progress.note(
                f"Warning: {places[unsure[0]]}: '{name}' does not show the order of day and month, or the century, "
                f"in {len(unsure)} rows. Every reading is looked for. To settle it, write dates as YYYY-MM-DD."
            )
    if kind == "number":
        return [_in_full(cell) if cell and _SCIENTIFIC.fullmatch(cell) else cell for cell in cells]
    if kind not in _CODES:
        return cells
    cells = [cell and _as_code(cell, name, where) for cell, where in zip(cells, places, strict=True)]
    lengths = Counter(len(cell) for cell in cells if cell and cell.isdigit())
    if kind == "postcode" and 2 * lengths[5] >= lengths.total():
        return [cell.zfill(5) if cell and cell.isdigit() else cell for cell in cells]
    return cells


def _in_full(number: str) -> str:
    return f"{Decimal(number.replace(',', '.')):f}"


def _as_code(cell: str, name: str, where: str) -> str:
    if match := _SCIENTIFIC.fullmatch(cell):
        digits = _in_full(cell)
        if len(match[1]) <= 5 and len(digits) > len(match[1]) + 1 and "E" in cell:
            raise InputError(
                f"{where}: '{name}' is a long number that a spreadsheet has rounded. Export the column as text, "
                f"or leave it out with --kind '{name}=ignore'."
            )
        cell = digits
    return re.sub(r"^(\d+)\.0$", r"\1", cell)


def _persons(places: Sequence[str], own: Mapping[Kind, Column], fields: Sequence[Column]) -> list[Person]:
    empty: Column = [None] * len(places)
    ids, wholes, firsts, lasts = (own.get(kind, empty) for kind in ("id", *NAME_KINDS))
    persons: dict[str | tuple[str | None, tuple[str | None, ...]], Person] = {}
    for at, where in enumerate(places):
        whole, key = wholes[at], ids[at]
        name = in_spoken_order(whole) if whole else " ".join(filter(None, (firsts[at], lasts[at]))) or None
        values = tuple(column[at] for column in fields)
        if not (subject := key or name):
            if any(values):
                raise InputError(f"{where}: a person needs an id or a name. Fill one in, or remove the row.")
            continue
        if at == len(places) - 1 and name in (None, subject) and _TOTAL.fullmatch(subject):
            progress.note(f"Warning: {where}: skipped as a row of totals. If it is a person, move it up.")
            continue
        person, identity = Person(subject, name, values, where, has_id=bool(key)), key or (name, values)
        persons[identity] = _merged(persons[identity], person) if identity in persons else person
    # Namesakes without an id are numbered in the table's order.
    counts, seen = Counter(person.subject for person in persons.values()), Counter[str]()
    for identity, person in persons.items():
        if counts[person.subject] > 1 and not person.has_id:
            seen[person.subject] += 1
            persons[identity] = replace(person, subject=f"{person.subject} #{seen[person.subject]}")
    return list(persons.values())


def _merged(first: Person, again: Person) -> Person:
    pairs = list(zip((first.name, *first.values), (again.name, *again.values), strict=True))
    if any(one and other and one != other for one, other in pairs):
        raise InputError(
            f"{again.where}: has the id of {first.where}, but other values. Give each person one row, with a column "
            "for each value, or choose another column with --kind COLUMN=id."
        )
    name, *values = (one or other for one, other in pairs)
    return replace(first, name=name, values=tuple(values))
