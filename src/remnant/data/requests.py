"""Erasure requests, and the people whom they name."""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from remnant.core import progress
from remnant.core.errors import InputError, listing
from remnant.core.objects import Rows
from remnant.core.text import canonical, read_text
from remnant.data.items import SUBJECT_NAMES
from remnant.data.people.labels import FIRST_NAMES, LAST_NAMES, name_of
from remnant.data.people.table import People
from remnant.data.readers.header import Columns, NoHeader
from remnant.data.readers.reader import NoRows, read_records
from remnant.data.readers.record import Record
from remnant.data.request_columns import RECEIVED, with_standard_names
from remnant.data.rows import REQUEST_ID_NAMES
from remnant.kinds import DATE, EMAIL
from remnant.kinds.keys import loosely

_PEOPLE = ("customer", "client", "user", "member", "patient", "employee", "student", "person", "subject")
_NAMES = (*(f"{who}_name" for who in _PEOPLE), *_PEOPLE[:2])
_IDS = tuple(f"{who}_{what}" for who in _PEOPLE for what in ("id", "no", "number"))
_COLUMNS = Columns(
    (("subject",), ("first_name", "last_name"), ("email",), ("id",)),
    {
        **SUBJECT_NAMES,
        **dict.fromkeys(("names", "subjects"), "subject"),
        **dict.fromkeys(FIRST_NAMES, "first_name"),
        **dict.fromkeys(LAST_NAMES, "last_name"),
        **dict.fromkeys(("e_mail", "email_address"), "email"),
        **REQUEST_ID_NAMES,
        **dict.fromkeys(("request", "reference"), "request_id"),
    },
)
_MOST_LISTED = 5


class _AnyName(Columns):
    @property
    def wanted(self) -> str:
        return "'name', 'first name' and 'last name', 'email', or an id such as 'customer id'"


@dataclass(frozen=True)
class ErasureRequest:
    """`name` is her name, or else her id or email address. The last two also tell namesakes apart."""

    name: str
    where: str
    request_id: str | None = None
    person_id: str | None = None
    email: str | None = None
    # It was given by itself, and not in a file that may list earlier requests too.
    is_typed: bool = False
    # In ISO form, or as it was written if that could be either of two days.
    received: str | None = None
    # Such as her date of birth, which tells her from a namesake.
    other_cells: Sequence[str] = ()


def requests_from(given: Rows | Sequence[str], people: People | None = None) -> list[ErasureRequest]:
    """From a file of requests, or a list of ids and names."""
    if isinstance(given, Rows):
        return read_requests(given, people)
    if not given:
        raise InputError("Nobody is to be forgotten. Give a file of requests, or --subject.")
    return [ErasureRequest(str(name), f"name {number}", is_typed=True) for number, name in enumerate(given, 1)]


def read_requests(path: Rows, people: People | None = None) -> list[ErasureRequest]:
    """A table with a column of names, ids or email addresses, or a text file with one of them a line."""
    id_column = people.id_column if people else None
    ids = [id_column, *_IDS] if id_column and id_column != "id" else _IDS
    columns = _AnyName(
        (*_COLUMNS.required, *((name,) for name in (*ids, *_NAMES))), _COLUMNS.other_names, is_a_person=True
    )
    try:
        records = with_standard_names(list(read_records(path, columns)), people, (*ids, *_NAMES))
    except NoHeader:
        if isinstance(path, Path) and path.suffix.lower() in (".txt", ""):
            lines = enumerate(read_text(path).split("\n"), 1)
            return [ErasureRequest(line.strip(), f"{path}, line {number}") for number, line in lines if line.strip()]
        records = with_standard_names(_under_any_header(path, people), people, (*ids, *_NAMES))
        if not records or columns.rank(records[0].fields) is None:
            raise
    return [_request(record, ids) for record in records]


def _under_any_header(path: Rows, people: People | None) -> list[Record]:
    """Empty if the first row is a request, since taking it for a header would lose her."""
    try:
        records = list(read_records(path, Columns((), {}, is_a_person=True)))
    except (NoHeader, NoRows):
        return []
    headers = [record.spelled(name) for record in records[:1] for name in record.fields]
    is_a_request = any("@" in each or re.search(r"\d\d", each) or (people and people.called(each)) for each in headers)
    return [] if is_a_request or not people else records


def _request(record: Record, ids: Sequence[str]) -> ErasureRequest:
    name = name_of(record) or next(filter(None, map(record.text, _NAMES)), None)
    person_id = next((record.text(column) for column in ids if column in record.fields), None)
    email, number = record.text("email"), record.text("id")
    # Beside anything else that says who she is, `id` is the request's own.
    if record.fields.keys().isdisjoint(("subject", "last_name", "email", *ids, *_NAMES)):
        person_id, number = number, None
    if not (label := name or person_id or email):
        raise record.error("a request needs a name, an id or an email address. Fill one in, or remove the row.")
    number, received = record.text("request_id") or number, record.text(RECEIVED)
    return ErasureRequest(label, record.where, number, person_id, email, False, received, record.all_text())


def requested_people(requests: Sequence[ErasureRequest], people: People) -> dict[int, list[str]]:
    """The place of each requested person in the table, with her request ids."""
    chosen: dict[int, list[str]] = {}
    for request, place in zip(requests, places_of_requests(requests, people), strict=True):
        _add(chosen.setdefault(place, []), request)
    return chosen


def places_of_requests(requests: Sequence[ErasureRequest], people: People) -> Iterator[int]:
    holders = _by_email(
        people, {each.lower() for request in requests for each in (request.name, request.email) if each}
    )
    for request in requests:
        named = people.called(request.name) or holders.get(request.name.lower(), [])
        by_id = people.called(request.person_id) if request.person_id else []
        # She may have written from another address, or under a new name. But an unknown id is someone else.
        clues = [set(found) for found in (named, by_id, holders.get((request.email or "").lower())) if found]
        if not clues or (request.person_id and people.id_column and not by_id):
            raise InputError(
                "{}: this request names nobody in the people table. Spell the id or name as there, add the person to "
                "the table, or remove the request if there is no data about them.",
                request.where,
            )
        found = sorted(set.intersection(*clues))
        if not found:
            raise InputError(
                "{}: its name, id and email address are not one person's. Mend the request.", request.where
            )
        if len(found) > 1 and len(fitting := [at for at in found if _has_her_value(request, people, at)]) == 1:
            found = fitting
        if len(found) > 1:
            raise InputError("{}: this request {}", request.where, people.ambiguity(found))
        yield found[0]


def _has_her_value(request: ErasureRequest, people: People, at: int) -> bool:
    cells = zip(people.fields, people.persons[at].values, strict=True)
    own = [(field.kind, cell) for field, cell in cells if cell and (field.kind.identifies or field.kind is DATE)]
    return any(kind.is_in(cell, other) for kind, cell in own for other in request.other_cells)


def _by_email(people: People, wanted: Collection[str]) -> dict[str, list[int]]:
    columns = [at for at, field in enumerate(people.fields) if field.kind is EMAIL]
    holders = defaultdict(list)
    for at, person in enumerate(people.persons if any("@" in each for each in wanted) else ()):
        for email in {part for column in columns for part in EMAIL.parts(person.values[column] or "")}:
            if email in wanted:
                holders[email].append(at)
    return holders


def requested_subjects(
    requests: Sequence[ErasureRequest], subjects: Collection[str]
) -> tuple[dict[str, list[str]], list[ErasureRequest]]:
    """Each requested subject with its request ids, and the requests that name no subject."""
    exact, loose = defaultdict(list), defaultdict(list)
    for subject in subjects:
        exact[canonical(subject)].append(subject)
        loose[loosely(subject)].append(subject)
    chosen: dict[str, list[str]] = {}
    unknown = []
    for request in requests:
        labels = list(filter(None, (request.name, request.person_id, request.email)))
        found = [subject for label in labels for subject in exact.get(canonical(label), ())]
        alike = [subject for label in labels if loosely(label) for subject in loose.get(loosely(label), ())]
        if not found and len({canonical(subject) for subject in alike}) == 1:
            found = alike
            progress.warn("{}: '{}' is taken to be the subject '{}'.", request.where, request.name, alike[0])
        if alike and not found:
            raise nobody_named([request], len(requests), subjects)
        if not found:
            unknown.append(request)
        for subject in found:
            _add(chosen.setdefault(subject, []), request)
    return chosen, unknown


def _add(ids: list[str], request: ErasureRequest) -> None:
    if request.request_id and request.request_id not in ids:
        ids.append(request.request_id)


def nobody_named(unknown: Sequence[ErasureRequest], total: int, subjects: Collection[str]) -> InputError:
    """Without a table, a misspelt name cannot be told from a person with no data, so it would go unaudited."""
    listed = "\n".join(_unknown(request, subjects) for request in unknown[:_MOST_LISTED])
    return InputError(
        "{} of the {} requests name no subject of the data. Spell each as the data does, give --people, or remove it "
        "if there is no data about them.\n{}",
        len(unknown),
        total,
        listed,
    )


def _unknown(request: ErasureRequest, subjects: Collection[str]) -> str:
    words = set(loosely(request.name).split())
    fuller = [f"'{subject}'" for subject in subjects if words <= set(loosely(subject).split())]
    start = f"  {request.where}: '{request.name}'"
    if len(fuller) > 1:
        return f"{start} is ambiguous: it could be {listing(fuller[:_MOST_LISTED])}"
    close = difflib.get_close_matches(request.name, subjects, n=1)
    return start + (f" (did you mean '{close[0]}'?)" if close else "")
