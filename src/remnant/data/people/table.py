"""The people table: a row for each person, a column for each field."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

from remnant.core import progress
from remnant.core.errors import InputError, listing
from remnant.core.messages import as_ours, say
from remnant.core.objects import Rows
from remnant.core.text import canonical
from remnant.data.people.columns import HOUSE_NUMBER, NAME_KINDS, inferred
from remnant.data.readers.cells import Cell, Unreadable
from remnant.data.readers.header import Columns
from remnant.data.readers.reader import each_record
from remnant.data.readers.record import Record
from remnant.kinds import DATE, KINDS, kind_named
from remnant.kinds.code import SCIENTIFIC
from remnant.kinds.date import readings_of
from remnant.kinds.keys import SUFFIXES, loosely
from remnant.kinds.kind import Cells, Kind
from remnant.kinds.languages import is_called

_ANY_HEADER = Columns(required=(), other_names={}, is_a_person=True)
_BLANK = frozenset(("n/a", "null", "NULL", "None", "nan", "NaN", "NaT", "N/A", "<NA>", "\\N", "-", "--", "?"))
_TOTAL = re.compile(r"(?:(?:grand )?total[es]?|totaal|sum(?:me|a)?|gesamt|razem):?", re.I)


@dataclass(frozen=True)
class Field:
    name: str
    kind: Kind


def meaning_of(field: Field) -> str | None:
    """What the column holds, if each language has a word for that. A date may be any, so its header must say."""
    if field.kind is DATE:
        return "birth" if is_called(field.name, "birth") else None
    return field.kind.name if field.kind.name in ("email", "phone", "address", "postcode") else None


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
    columns: dict[str, str]

    def assumed(self) -> str:
        """A line that says how the table was read, and how to correct that."""
        kinds = ", ".join(f"{name}={kind}" for name, kind in self.columns.items())
        return say(
            "Read {:,} people, taking {}. Correct any of these with --kind COLUMN=KIND.", len(self.persons), kinds
        )

    @cached_property
    def id_column(self) -> str | None:
        """The standard name of the column of ids, by which other files may have it too."""
        return next((_ANY_HEADER.standardise([name])[0] for name, kind in self.columns.items() if kind == "id"), None)

    def called(self, label: str) -> list[int]:
        """Everyone whose id or name this is. The exact spelling goes before a loose one, such as 417 for 00417."""
        return (
            self._exactly.get(label.strip())
            or self._index(canonical).get(canonical(label))
            or self._index(loosely).get(loosely(label), [])
        )

    def choose(self, subjects: Sequence[str]) -> list[int]:
        """The people with these ids or names."""
        chosen = []
        for number, subject in enumerate(subjects, 1):
            found = self.called(str(subject))
            if not found:
                raise InputError("--subject number {} is no id or name in the people table. Spell it as there.", number)
            if len(found) > 1:
                raise InputError("--subject number {} {}", number, self.ambiguity(found))
            chosen += found
        return list(dict.fromkeys(chosen))

    def ambiguity(self, found: Sequence[int]) -> str:
        places = listing(self.persons[at].where for at in found[:5])
        how = say(
            "her id" if self.persons[found[0]].has_id else "the name and her place among them, as in 'Mira Voss #2'"
        )
        return say("is ambiguous: it could be {} people ({}). Give {}.", len(found), places, how)

    @cached_property
    def _exactly(self) -> dict[str, list[int]]:
        index = defaultdict(list)
        for at, person in enumerate(self.persons):
            index[person.subject].append(at)
        return index

    def _index(self, spelling: Callable[[str], str]) -> dict[str, list[int]]:
        if spelling not in self._indexes:
            self._indexes[spelling] = index = defaultdict[str, list[int]](list)
            for at, person in enumerate(self.persons):
                for key in {spelling(person.subject), spelling(person.name or person.subject)} - {""}:
                    index[key].append(at)
        return self._indexes[spelling]

    @cached_property
    def _indexes(self) -> dict[object, dict[str, list[int]]]:
        return {}


def read_people(path: Rows, kinds: Mapping[str, str] | Sequence[str] = ()) -> People:
    """`kinds` corrects what is assumed of a column, as {"ref": "id"} or ["ref=id"]."""
    places: list[str] = []
    cells: dict[str, list[str | None]] = {}
    spelled: dict[str, str] = {}
    for record in each_record(path, _ANY_HEADER):
        for name, own, text in cells_of(record):
            spelled.setdefault(name, own)
            column = cells.setdefault(name, [])
            column += [*[None] * (len(places) - len(column)), text]
        places.append(record.where)
    for column in cells.values():
        column += [None] * (len(places) - len(column))
    found = inferred(cells, _given(path, kinds, spelled))
    if not {"id", *NAME_KINDS} & set(found.values()):
        raise InputError(
            "{} has no column that looks like an id or a name. Say which it is with --kind COLUMN=id or --kind "
            "COLUMN=name, and check that the table has a header.",
            path,
        )
    values: dict[str, Cells] = {
        name: cells[name]
        if kind in ("ignore", HOUSE_NUMBER, *NAME_KINDS)
        else kind_named(kind).cleaned(cells[name], spelled[name], places)
        for name, kind in found.items()
    }
    fields = [name for name, kind in found.items() if kind not in ("id", "ignore", HOUSE_NUMBER, *NAME_KINDS)]
    for street, number in pairwise(found):
        if (found[street], found[number]) == ("address", HOUSE_NUMBER):
            values[street] = _joined([values[street], values[number]])
    parts = {kind: [values[name] for name in found if found[name] == kind] for kind in ("id", *NAME_KINDS)}
    own_columns = {kind: _joined(columns) for kind, columns in parts.items() if columns}
    persons = _persons(places, own_columns, [values[name] for name in fields])
    return People(
        persons,
        [Field(spelled[name], kind_named(found[name])) for name in fields],
        {spelled[name]: kind for name, kind in found.items() if name},
    )


def _joined(columns: Sequence[Cells]) -> Cells:
    return (
        columns[0] if len(columns) == 1 else [" ".join(filter(None, row)) or None for row in zip(*columns, strict=True)]
    )


def cells_of(record: Record) -> list[tuple[str, str, str | None]]:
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
            elif SCIENTIFIC.fullmatch(text):
                text = record.as_text(own, value.value)
        cells.append((name, own, None if text is None or text in _BLANK else " ".join(text.split())))
    return cells


def _given(path: Rows, kinds: Mapping[str, str] | Sequence[str], spelled: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(kinds, Mapping):
        kinds = dict(each.rpartition("=")[::2] for each in ([kinds] if isinstance(kinds, str) else kinds))
    names = {own: name for name, own in spelled.items()}
    given: dict[str, str] = {}
    for column, kind in kinds.items():
        name, kind = names.get(column) or _ANY_HEADER.standardise([column])[0], kind.strip().lower().replace("_", "-")
        if kind not in (known := ["id", *NAME_KINDS, *KINDS, HOUSE_NUMBER, "ignore"]) or not column:
            raise InputError("--kind takes COLUMN=KIND, where KIND is one of {}.", as_ours(", ".join(known)))
        if name not in spelled:
            raise InputError("--kind: {} has no column '{}'. Spell it as its header does.", path, column)
        if kind in ("id", "name") and kind in given.values():
            raise InputError("--kind: only one column can be the {}.", kind)
        given[name] = kind
    return given


def _persons(places: Sequence[str], own: Mapping[str, Cells], fields: Sequence[Cells]) -> list[Person]:
    empty: Cells = [None] * len(places)
    ids, wholes, firsts, lasts = (own.get(kind, empty) for kind in ("id", *NAME_KINDS))
    persons: dict[str | tuple[str | None, tuple[str | None, ...]], Person] = {}
    for at, where in enumerate(places):
        whole, key = wholes[at], ids[at]
        name = in_spoken_order(whole) if whole else " ".join(filter(None, (firsts[at], lasts[at]))) or None
        values = tuple(column[at] for column in fields)
        if not (subject := key or name):
            if any(values):
                raise InputError("{}: a person needs an id or a name. Fill one in, or remove the row.", where)
            continue
        if at == len(places) - 1 and name in (None, subject) and _TOTAL.fullmatch(subject):
            progress.warn("{}: skipped as a row of totals. If it is a person, move it up.", where)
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
            "{}: has the id of {}, but other values. Give each person one row, with a column for each value, or "
            "choose another column with --kind COLUMN=id.",
            again.where,
            first.where,
        )
    name, *values = (one or other for one, other in pairs)
    return replace(first, name=name, values=tuple(values))


def in_spoken_order(name: str) -> str:
    """As "Mira Voss" for "Voss, Mira"."""
    last, _, first = (part.strip() for part in name.partition(","))
    return f"{first} {last}" if first and "," not in first and first.lower().strip(".") not in SUFFIXES else name
