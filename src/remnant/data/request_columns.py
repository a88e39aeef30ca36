"""What the columns of a file of requests hold, where their headers are not the usual English ones."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from remnant.data.people.columns import name_columns, names_a_persons_id
from remnant.data.people.table import People, cells_of
from remnant.data.readers.record import Record
from remnant.kinds import EMAIL, kind_of_column
from remnant.kinds.check_digits import national_id
from remnant.kinds.date import readings_of, settled
from remnant.kinds.keys import key_of
from remnant.kinds.kind import mostly, mostly_like
from remnant.kinds.languages import is_called

RECEIVED = "date received"
_STANDARD = ("subject", "first_name", "last_name", "email", "request_id", "id")
_NAMES = {"name": "subject", "first-name": "first_name", "last-name": "last_name"}
_LATER_THAN_A_BIRTH = "2016"


def with_standard_names(records: Sequence[Record], people: People | None, known: Collection[str]) -> list[Record]:
    """The records, each with a further field for every column that was understood. `known` need no more work."""
    rows = [{name: text for name, _, text in cells_of(record)} for record in records]
    columns = {name: [row.get(name) for row in rows] for row in rows for name in row}
    filled = {name: own for name, cells in columns.items() if (own := [cell for cell in cells if cell])}
    added: dict[str, list[str | None]] = {}
    for standard, name in _roles(filled, people, known):
        cells = _days(columns[name]) if standard == RECEIVED else columns[name]
        earlier = added.get(standard, [None] * len(cells))
        added[standard] = [" ".join(filter(None, pair)) or None for pair in zip(earlier, cells, strict=True)]
    return [
        replace(record, fields=record.fields | {name: cells[at] for name, cells in added.items()})
        for at, record in enumerate(records)
    ]


def _roles(
    filled: Mapping[str, Sequence[str]], people: People | None, known: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Pairs of a standard name and the column that holds it."""
    free = {name: cells for name, cells in filled.items() if name not in (*_STANDARD, *known)}
    has_id = any(name in filled for name in known)
    is_named = not filled.keys().isdisjoint(("subject", "last_name", "email", "id"))

    def take(standard: str, fitting: Sequence[str]) -> Iterator[tuple[str, str]]:
        if fitting and standard not in filled:
            del free[fitting[0]]
            yield standard, fitting[0]

    if not has_id:
        given = {
            name: kind
            for kind, name in _NAMES.items()
            if name in filled and (kind != "name" or _is_whole(filled[name]))
        }
        names = name_columns(
            {name: filled[name] for name in filled if name in free or name in given}, given, by_values=not is_named
        )
        for name, kind in names.items():
            is_alone = len(names) == 1 and not given and "subject" not in filled
            yield from take("subject" if is_alone else _NAMES[kind], [name])
        by_header = [name for name in free if names_a_persons_id(name)]
        is_named |= bool(names)
        by_values = [
            name
            for name in free
            if people and not is_named and not is_called(name, "request") and mostly(free[name], people.called)
        ]
        yield from take("person_id", by_header or by_values * (len(by_values) == 1))
    yield from take(
        "email",
        [name for name, cells in free.items() if kind_of_column(name, cells) is EMAIL and not (has_id or is_named)],
    )
    # A statement shows the next two, so they must be none of her own values.
    is_hers = cache(lambda name: _is_a_detail(name, free[name], people))
    dates = [name for name, cells in free.items() if mostly(cells, _is_recent) and not is_hers(name)]
    # A request is received before it is due, or answered.
    yield from take(RECEIVED, sorted(dates, key=lambda name: _days(free[name])[0] or ""))
    codes = [
        name
        for name, cells in free.items()
        if mostly_like(cells, r"(?=.*\d)[\w#/. -]{1,40}")
        and not mostly(cells, lambda cell: not cell.isdigit() and readings_of(cell))
    ]
    named = [name for name in codes if is_called(name, "request") and not is_hers(name)]
    unnamed = (name for name in codes if mostly_like(free[name], r"[A-Za-z]{1,8}[/-]\d[\d/-]+") and not is_hers(name))
    yield from take("request_id", [] if "id" in filled and not named else named or list(unnamed))


def _is_whole(cells: Sequence[str]) -> bool:
    return mostly_like(cells, r"\S+ .+")


def _is_recent(cell: str) -> bool:
    return not cell.isdigit() and max(readings_of(cell), default="") >= _LATER_THAN_A_BIRTH


def _is_a_detail(name: str, cells: Sequence[str], people: People | None) -> bool:
    if is_called(name, "birth") or is_called(name, "identifier") or (len(cells) > 2 and national_id(cells)):
        return True
    if people is None or is_called(name, "request"):
        return False
    # Some customer has signed up on nearly every day, so only a date of birth counts.
    columns = [at for at, field in enumerate(people.fields) if field.kind.identifies or is_called(field.name, "birth")]
    held = {key_of(her.values[at] or "") for her in people.persons for at in columns}
    return mostly(cells, lambda cell: not held.isdisjoint(map(key_of, (cell, *readings_of(cell)))))


def _days(cells: Sequence[str | None]) -> list[str | None]:
    """No country that writes dates with dots puts the month first."""
    days = settled(cells)
    return [
        readings_of(day)[0] if day and re.match(r"\d\d?\. ?\d\d?\. ?\d{4}", day) and readings_of(day) else day
        for day in days
    ]
