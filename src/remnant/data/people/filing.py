"""What a file's other columns say of whose a record is: ids under any header, and its conversation."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby, islice, pairwise
from typing import Literal

from remnant.data.people.finder import Finder
from remnant.data.people.labels import labels_of, texts_of
from remnant.data.readers.record import Record
from remnant.kinds.date import readings_of
from remnant.kinds.keys import loosely
from remnant.kinds.languages import any_of, words_for
from remnant.kinds.text import Text, number_key

_RECORDS_AT_ONCE, _VALUES_THAT_SETTLE, _RECORDS_COMPARED = 1000, 20, 50
_LONGEST_KEY = 80
_NUMBER, _TALK = any_of(words_for("numbers")), any_of(words_for("conversation", "columns"))
_THREAD = re.compile(rf"\w*?{_TALK}(?:s|n)?(?:{_NUMBER}|ts)|{_NUMBER}(?:d[eiou]l?a?|d)?{_TALK}|{_TALK}")
_KEY = re.compile(rf"(?i)(?:[\W_]{_NUMBER}s?|_by|(?-i:[a-z]I[dD]))$")
_NO_THREAD = frozenset(("-", "-1", "none", "null", "nan", "n/a", "default", "unknown", "true", "false"))
# A column may hold the table's ids for sure, or perhaps; be known not to; or tell conversations apart.
Role = Literal["ids", "perhaps ids", "no ids", "threads"]


@dataclass(frozen=True, slots=True)
class Filed:
    """`owners` and `possible` are places in the table. `threads` are pairs of a column's name and its value."""

    record: Record
    owners: Sequence[int] = ()
    possible: Sequence[int] = ()
    threads: Sequence[tuple[str, str]] = ()


class Filing:
    """For one file. A column is judged by the values that it has in the first thousand records that show it."""

    def __init__(self, finder: Finder) -> None:
        self._finder, self._people = finder, finder.people
        self._roles: dict[str, Role | None] = {}
        self._settled: set[str] = set()

    def of(self, records: Iterable[Record]) -> Iterator[Filed]:
        records = iter(records)
        while part := _next_part(records):
            rows = [list(_short_values(record, record.fields)) for record in part]
            self._survey(part, rows)
            yield from map(self._filed, part, rows)

    def _filed(self, record: Record, row: Sequence[tuple[str, str]]) -> Filed:
        owners, possible, threads = list[int](), list[int](), list[tuple[str, str]]()
        for name, value in row:
            role = self._roles.get(name)
            if role == "threads" or names_a_thread(name):
                threads += [(_thread_column(name), number_key(value) or value)] * _is_a_key(name, value)
            elif role in ("ids", "perhaps ids") and (person := self._with_id(value)) is not None:
                (owners if role == "ids" else possible).append(person)
        return Filed(record, owners, possible, threads)

    def _with_id(self, value: str) -> int | None:
        found = self._people.called(value)
        her = self._people.persons[found[0]] if len(found) == 1 else None
        return found[0] if her and her.has_id and loosely(value) == loosely(her.subject) else None

    def _survey(self, records: Sequence[Record], rows: Sequence[Sequence[tuple[str, str]]]) -> None:
        columns: dict[str, list[tuple[int, str]]] = defaultdict(list)
        for at, row in enumerate(rows):
            for name, value in row:
                columns[name].append((at, value))
        for name in columns.keys() - self._settled:
            role = self._as_ids(name, columns[name], records)
            is_thread = role in (None, "no ids") and _are_threads(columns[name], columns.values())
            self._roles[name] = "threads" if is_thread else role
            self._settled.update([name] * (len(columns[name]) >= _VALUES_THAT_SETTLE))

    def _as_ids(self, name: str, cells: Sequence[tuple[int, str]], records: Sequence[Record]) -> Role | None:
        """Where ids count from 1, an age or a row's number is an id too. So it takes more than that they all fit."""
        holders = {value: self._with_id(value) for value in {value for _, value in cells}}
        known, is_key = [value for value, person in holders.items() if person is not None], bool(_KEY.search(name))
        if not known:
            return "perhaps ids" if is_key else None
        agreeing = list(islice(self._agreeing(cells, holders, records), _RECORDS_COMPARED))
        chance = sum(map(self._chance, known)) / len(known)
        if len(agreeing) > 2 and 2 * sum(agreeing) > len(agreeing):
            return "ids"
        are_ids, is_counted = 2 * len(known) > len(holders), _count_the_rows([value for _, value in cells])
        if len(agreeing) > 2:
            # It may name a second person, such as the recipient.
            return "perhaps ids" if are_ids and chance < 0.3 and not is_counted else "no ids"
        if are_ids and not is_counted and (chance < 0.3 if len(known) > 2 else chance < 0.02 and is_key):
            return "ids"
        is_spread = len(known) >= max(0.9 * len(holders), min(len(self._people.persons) / 2, 101)) and not is_counted
        return "perhaps ids" if is_key or is_spread or (are_ids and chance < 0.02) else None

    def _agreeing(
        self, cells: Sequence[tuple[int, str]], holders: Mapping[str, int | None], records: Sequence[Record]
    ) -> Iterator[bool]:
        """For each record that shows in another way whose it is, whether the column says the same."""
        for at, value in islice(
            ((at, value) for at, value in cells if holders[value] is not None), 4 * _RECORDS_COMPARED
        ):
            matches = self._finder.people_in([text for text in texts_of(records[at]) if text != value])
            labels = (self._people.called(label) for label in labels_of(records[at], self._people.id_column))
            if people := {*(each.person for each in matches if each.certain), *(one for own in labels for one in own)}:
                yield holders[value] in people

    def _chance(self, value: str) -> float:
        """That any number of this length is somebody's id."""
        key = loosely(value)
        return self._lengths[len(key)] / (9 * 10 ** (len(key) - 1)) if key.isdigit() else 0

    @cached_property
    def _lengths(self) -> Counter[int]:
        return Counter(len(each.subject.lstrip("0")) for each in self._people.persons if each.subject.isdigit())


@lru_cache(maxsize=1 << 12)
def names_a_thread(column: str) -> bool:
    """As "conversation_id", "meta.thread.id" and "N° de dossier" do."""
    steps = [Text(step).joined for step in column[-_LONGEST_KEY:].split(".")]
    return any(_THREAD.fullmatch(each) for each in (steps[-1], "".join(steps[-2:])))


def _thread_column(path: str) -> str:
    """The same wherever files nest it."""
    last = path.rpartition(".")[2]
    return last if names_a_thread(last) else path


def _is_a_key(column: str, value: str) -> bool:
    """A column that is called just "chat" or "session" may hold what was said, or the time of day."""
    if value.lower() in _NO_THREAD:
        return False
    return column not in words_for("conversation", "columns") or not (
        " " in value or (value.isalpha() and len(value) > 2)
    )


def _next_part(records: Iterator[Record]) -> list[Record]:
    """Fewer records if they are long, so that memory does not grow with their length."""
    part, size = [], 0
    for record in records:
        part.append(record)
        size += sum(
            len(cell) * (1 if isinstance(cell, str) else 500)
            for cell in record.fields.values()
            if isinstance(cell, str | list)
        )
        if len(part) == _RECORDS_AT_ONCE or size > 4_000_000:
            break
    return part


def _short_values(record: Record, cells: Mapping[str, object], path: str = "") -> Iterator[tuple[str, str]]:
    """Each single value that could be a key, by the path to it."""
    for name, cell in cells.items():
        if isinstance(cell, dict):
            yield from _short_values(record, cell, f"{path}{name}.")
            continue
        for value in cell[:_VALUES_THAT_SETTLE] if isinstance(cell, list) else [cell]:
            if isinstance(value, dict | list) or (isinstance(value, str) and len(value) > _LONGEST_KEY):
                break
            for text in [value.strip()] if isinstance(value, str) else Record("", {"": value}).all_text():
                if text and text.count(" ") < 3:
                    yield f"{path}{name}", text


def _count_the_rows(values: Sequence[str]) -> bool:
    numbers = [int(value) for value in values if value.isascii() and value.isdigit()]
    return len(numbers) == len(values) > 2 and all(one + 1 == other for one, other in pairwise(numbers))


def _are_threads(cells: Sequence[tuple[int, str]], columns: Iterable[Sequence[tuple[int, str]]]) -> bool:
    """Whether its codes come in unbroken runs, in which another column changes between a few speakers."""
    runs = [list(run) for _, run in groupby(cells, key=lambda cell: cell[1])]
    values = {value for _, value in cells}
    if not 1 < len(runs) == len(values) <= len(cells) / 1.5 or not all(map(re.compile(r"\d").search, values)):
        return False
    if any(map(readings_of, values)):
        return False
    steps = [(one, other) for run in runs for (one, _), (other, _) in pairwise(run)]
    for speakers in (dict(column) for column in columns):
        names = set(speakers.values())
        changes = sum(speakers.get(one) != speakers.get(other) for one, other in steps)
        if 1 < len(names) <= 4 and not any(map(str.isdigit, names)) and changes >= 0.7 * len(steps):
            return True
    return False
