"""Erasure requests, and the subjects of a data set that they name."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.text import canonical, read_text
from remnant.data.rows import REQUEST_ID_NAMES, SUBJECT_NAMES
from remnant.data.tables.columns import Columns, NoHeader
from remnant.data.tables.reader import read_records
from remnant.data.tables.record import Record

_COLUMNS = Columns(
    (("subject",), ("first_name", "last_name")),
    {
        **SUBJECT_NAMES,
        **dict.fromkeys(("names", "subjects"), "subject"),
        **dict.fromkeys(("firstname", "given_name", "forename"), "first_name"),
        **dict.fromkeys(("lastname", "family_name", "surname"), "last_name"),
        **REQUEST_ID_NAMES,
        **dict.fromkeys(("request", "reference"), "request_id"),
    },
)
_MOST_LISTED = 5


@dataclass(frozen=True)
class ErasureRequest:
    name: str
    where: str
    request_id: str | None = None


def read_requests(path: Path) -> list[ErasureRequest]:
    """A table with a column of names, or a text file with one name a line."""
    try:
        return [
            ErasureRequest(_name(record), record.where, record.text("request_id") or record.text("id"))
            for record in read_records(path, _COLUMNS)
        ]
    except NoHeader:
        if path.suffix.lower() not in (".txt", ""):
            raise
    lines = enumerate(read_text(path).split("\n"), 1)
    return [ErasureRequest(line.strip(), f"{path}, line {number}") for number, line in lines if line.strip()]


def _name(record: Record) -> str:
    whole, first, last = (record.text(name) for name in ("subject", "first_name", "last_name"))
    # Beside a surname, a column called "name" is the first name; beside a first name, it is the surname.
    if first and last:
        return whole or f"{first} {last}"
    if whole is None:
        raise record.error(f"a request needs {_COLUMNS.wanted}. Fill in the name, or remove the row.")
    has_both = set(_loosely(first or last or "")) <= set(_loosely(whole))
    return whole if has_both else " ".join(filter(None, (first, whole, last)))


def match(requests: Sequence[ErasureRequest], subjects: Collection[str], data: Path) -> dict[str, list[str]]:
    """Each requested subject, with its request ids. A request that names nobody is refused: it would go unaudited."""
    exact, loose = defaultdict(list), defaultdict(list)
    for subject in subjects:
        exact[canonical(subject)].append(subject)
        loose[_loosely(subject)].append(subject)
    chosen: dict[str, list[str]] = {}
    unknown = []
    for request in requests:
        found, alike = exact.get(canonical(request.name)), loose.get(_loosely(request.name), [])
        if found is None and len({canonical(subject) for subject in alike}) == 1 and _loosely(request.name):
            found = alike
            progress.note(f"Warning: {request.where}: '{request.name}' is taken to be the subject '{alike[0]}'.")
        if found is None:
            unknown.append(request)
        for subject in found or ():
            ids = chosen.setdefault(subject, [])
            ids += [request.request_id] if request.request_id and request.request_id not in ids else []
    if unknown:
        listed = "\n".join(_unknown(request, subjects) for request in unknown[:_MOST_LISTED])
        raise InputError(
            f"{len(unknown)} of the {len(requests)} requests name no subject of {data}. "
            f"Spell each as the data does, or remove it if there is no data about them.\n{listed}"
        )
    for subject in chosen:
        if others := [other for other in loose[_loosely(subject)] if other not in chosen]:
            progress.note(
                f"Warning: '{subject}' is to be forgotten, but '{others[0]}' is not. If they are one, name both."
            )
    return chosen


def _unknown(request: ErasureRequest, subjects: Collection[str]) -> str:
    close = difflib.get_close_matches(request.name, subjects, n=1)
    return f"  {request.where}: '{request.name}'" + (f" (did you mean '{close[0]}'?)" if close else "")


def _loosely(name: str) -> tuple[str, ...]:
    """A name without Latin accents, punctuation or word order, so that "Núñez, José" equals "jose_nunez"."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", canonical(name)))
    parts = "".join(" " if unicodedata.category(char)[0] == "P" else char for char in bare).split()
    # In a code, the order is all that tells 1-2 from 2-1.
    return tuple(parts if any(map(str.isdigit, bare)) else sorted(parts))
