"""Decoys for the cells of a people table, drawn like the rest of their column and written like each mention."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from datetime import date

import regex

from remnant.data.details import dates, decoys
from remnant.data.details.decoys import Column, Decoys
from remnant.data.details.detail import Slot, Spelling
from remnant.data.people.kinds import Kind
from remnant.data.people.table import People, Person
from remnant.data.people.tokens import Text
from remnant.data.people.values import PHONE_TAIL, parts_of, phone_digits
from remnant.metrics.values import BIRTH, DATE, MONTHS, date_key, squashed, values_in

# No model writes a value of this many words by chance, though no look-alikes can be drawn for it.
_CHANCE_OF_FREE_TEXT = 1e-9
_WORDS_OF_FREE_TEXT = range(5, 25)
_HOLDERS_OF_A_COMMON_VALUE = 4
_YEARS_OF_A_BUSINESS = 25
_DIGITS_OF_AN_AMOUNT = 4


@dataclass(frozen=True)
class CellDecoys:
    """`spellings` are the usual ways to write the value, and `key` is what all of them hold.

    `spelled_as` takes a mention. A value is `common` if other people have it too, as a city is. It is `inferable` if
    a model that never saw it might still work it out from a row, as it might a city from a postcode.
    """

    spellings: Sequence[str]
    kind: str
    key: str
    slots: Sequence[Slot]
    spelled_as: Callable[[str], Spelling]
    chance: float
    common: bool = False
    inferable: bool = False

    @property
    def exclusive(self) -> bool:
        """Whether no decoy can be the start of the value, as "York" is of "Yorktown", or the value that of a decoy."""
        return self.kind == DATE or all(len(option) == 1 for slot in self.slots for option in slot.options)


class TableDecoys:
    def __init__(self, people: People) -> None:
        self._people = people
        self._columns: dict[int, dict[object, Column]] = {}
        self._holders: dict[int, Counter[str]] = {}

    def of(self, person: Person, field: int, mentions: Sequence[str]) -> CellDecoys:
        """For a cell that is not empty. Dates are drawn so that they can be written like all the `mentions`."""
        kind, cell = self._people.fields[field].kind, person.values[field] or ""
        columns, value = self._columns_of(field), _first(kind, cell)
        made = self._by_kind(person, field, value, columns[_sort(kind, value, person)], mentions)
        # A placeholder, or the firm's own number, is no draw from its column's pattern.
        holders, cells = self._holders[field][value], len(columns[None].values)
        if made and holders < max(_HOLDERS_OF_A_COMMON_VALUE, 10 * cells * made.chance):
            return made
        return _from_the_column(value, columns[None])

    def _by_kind(
        self, person: Person, field: int, value: str, column: Column, mentions: Sequence[str]
    ) -> CellDecoys | None:
        kind, name = self._people.fields[field].kind, _name_words(person)
        core = _core(kind, value)
        if kind == "date" and _is_a_date(value):
            years = column.years
            is_birth = (
                bool(BIRTH.search(self._people.fields[field].name)) or max(years) - min(years) > _YEARS_OF_A_BUSINESS
            )
            return _of_date(value, column, mentions, is_birth=is_birth)
        if kind == "email" and "@" in value:
            return _around(value, core, decoys.of_email(value, name, column))
        if kind in ("phone", "identifier") and core:
            made = _around(value, core, decoys.of_identifier(core, name, column))
            return replace(made, spellings=_phone_spellings(value)) if kind == "phone" else made
        if kind == "address" and core:
            return _around(value, core, decoys.of_street(core, name, column))
        if kind == "number" and len(core) >= _DIGITS_OF_AN_AMOUNT:
            return replace(_around(value, value, decoys.of_number(value)), inferable=True)
        if kind == "text" and len(words := value.split()) >= _WORDS_OF_FREE_TEXT.start:
            start = " ".join(words[: _WORDS_OF_FREE_TEXT.stop])
            return CellDecoys([start], kind, squashed(start), (), lambda _: lambda _: start, _CHANCE_OF_FREE_TEXT)
        return None

    def _columns_of(self, field: int) -> dict[object, Column]:
        """The whole column, under None, and the cores of each sort of value in it."""
        if field not in self._columns:
            kind = self._people.fields[field].kind
            sorts: dict[object, list[str]] = defaultdict(list)
            for person in self._people.persons:
                if cell := person.values[field]:
                    sorts[None].append(value := _first(kind, cell))
                    sorts[_sort(kind, value, person)].append(_core(kind, value))
            self._columns[field] = {sort: Column(values) for sort, values in sorts.items()}
            self._holders[field] = Counter(sorts[None])
        return self._columns[field]


def _first(kind: Kind, cell: str) -> str:
    """Of a cell that lists several values, the first is tested. Of an address, the first line is."""
    if kind == "address":
        return next(
            (line.strip() for line in cell.split(",") if regex.search(r"\d.*\p{L}{3}|\p{L}{3}.*\d", line)), cell
        )
    parts = parts_of(kind, cell)
    return parts[0].strip() if len(parts) > 1 else cell


def _core(kind: Kind, value: str) -> str:
    """The part that decoys redraw, and that every spelling has. An area code follows from where she lives."""
    if kind == "phone":
        return phone_digits(value)[-PHONE_TAIL:]
    if kind == "address":
        # "Street" may be written as "St".
        return regex.sub(r"(?<=\d \p{L}{4,}) .*", "", value)
    return regex.sub(r"\.0$|\D", "", value) if kind == "number" else value


def _sort(kind: Kind, value: str, person: Person) -> object:
    """Values of one sort stand in for one another."""
    if kind == "email":
        return bool(decoys.own_words(value, _name_words(person)))
    return len(squashed(_core(kind, value))) if kind in ("phone", "identifier") else 0


def _name_words(person: Person) -> frozenset[str]:
    return frozenset([*Text(person.name or "").words, *regex.findall(r"\w+", (person.name or "").lower())])


def _chance(slots: Sequence[Slot]) -> float:
    return math.prod(float(slot.weights[slot.truth]) for slot in slots)


def _around(value: str, core: str, made: Decoys) -> CellDecoys:
    """Decoys that redraw `core` wherever a mention has it. A mention without it is written as the table has it."""
    key = squashed(core)

    def spelled_as(mention: str) -> Spelling:
        if key not in squashed(mention):
            mention = value
        places, at = [at for at, char in enumerate(mention) if char.isalnum()], squashed(mention).rfind(key)
        start, end = places[at], places[at + len(key) - 1] + 1
        spell, cased = made.spelled_as(mention[start:end]), _casing(mention)
        return lambda choice: cased(mention[:start] + spell(choice) + mention[end:])

    if not key:
        return CellDecoys([value], "value", value, (), lambda _: lambda _: value, 1.0)
    return CellDecoys([value], "value", squashed(value), made.slots, spelled_as, _chance(made.slots))


def _casing(mention: str) -> Callable[[str], str]:
    return str.upper if mention.isupper() else str.lower if mention.islower() else str


def _from_the_column(value: str, column: Column) -> CellDecoys:
    slot = column.slot(value, str, "whole")
    slots = [slot] if column.usable and len(slot.options) > 1 else []

    def spelled_as(mention: str) -> Spelling:
        # Each option is written in the same way, so that the true one has no advantage.
        cased = _casing(mention) if mention != value else str
        return lambda choice: cased(slot.options[choice[0]] if slots else value)

    return CellDecoys([value], "value", squashed(value) or value, slots, spelled_as, _chance(slots), True, True)


def _is_a_date(text: str) -> bool:
    found = values_in(text)
    return len(found) == 1 and found[0].kind == DATE and found[0].text == text


def _of_date(value: str, column: Column, mentions: Sequence[str], *, is_birth: bool) -> CellDecoys:
    spellings = [value]
    if regex.fullmatch(r"\d{4}-\d\d-\d\d", value):
        day = date.fromisoformat(value)
        spellings.append(f"{MONTHS[day.month - 1]} {day.day}, {day.year}")
    known = [*spellings, *(each for each in mentions if _is_a_date(each) and date_key(each) == date_key(value))]
    made = dates.of_date(known, column, is_birth=is_birth)

    def spelled_as(mention: str) -> Spelling:
        return made.spelled_as(mention if mention in known else value)

    # The day on which she signed up is close to the dates of her rows.
    return CellDecoys(
        spellings, DATE, date_key(value), made.slots, spelled_as, _chance(made.slots), False, not is_birth
    )


def _phone_spellings(value: str) -> list[str]:
    digits = phone_digits(value)
    national = digits.removeprefix("1")
    other = f"{national[:3]}-{national[3:6]}-{national[6:]}" if len(national) == 10 else digits
    return list(dict.fromkeys([value, digits if other == value else other]))
