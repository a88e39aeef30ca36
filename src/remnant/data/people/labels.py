"""What a record says outright of whose it is: its name and id columns, and all its text."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from remnant.data.items import SUBJECT_NAMES
from remnant.data.people.columns import names_a_persons_id
from remnant.data.readers.record import Record
from remnant.kinds.text import Text

FIRST_NAMES = ("first_name", "firstname", "given_name", "forename")
LAST_NAMES = ("last_name", "lastname", "family_name", "surname")
_WHOLE_NAMES = ("subject", *SUBJECT_NAMES)
_PERSON = "(?:customer|cust|client|user|member|patient|employee|emp|staff|student|person|(?:data_?)?subject|contact)"
_ID = re.compile(rf"(?i)(?:.*[\W_])?{_PERSON}(?:[\W_]?(?:id|uuid|key|no|nr|number))?s?")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_LONGEST_ID, _MOST_WORDS = 100, 4


def labels_of(record: Record, id_column: str | None = None) -> list[str]:
    """The name or subject that the record is filed under, and then its people's ids."""
    columns = (name for name in record.fields if _is_id(name, id_column) or names_a_persons_id(name))
    ids = (_cell(record, name) for name in columns if name not in _WHOLE_NAMES)
    # A column called "user" may hold what the user said.
    short = (cell for cell in ids if cell and len(cell.split()) <= _MOST_WORDS)
    return list(dict.fromkeys(filter(None, (name_of(record), *short))))


def name_of(record: Record) -> str | None:
    whole, first, last = (
        next(filter(None, (_cell(record, name) for name in names if name in record.fields)), None)
        for names in (_WHOLE_NAMES, FIRST_NAMES, LAST_NAMES)
    )
    if first and last:
        return whole or f"{first} {last}"
    if not whole or not (part := first or last) or set(Text(part).words) <= set(Text(whole).words):
        return whole
    # Beside a surname, a column called "name" is the first name; beside a first name, it is the surname.
    return whole if any(map(str.isdigit, whole)) else " ".join(filter(None, (first, whole, last)))


def texts_of(record: Record, id_column: str | None = None) -> list[str]:
    """All its text. A short id says nothing without its column's name, and a file's name may lack its spaces.

    The keys of a stored review.csv are hashes of this, so a change here would drop its decisions.
    """
    ids = [f"id {value}" for value in _ids(record.fields, "", id_column)]
    file = record.fields.get("file")
    return [*record.all_text(), *ids, *([_CAMEL.sub(" ", file)] if isinstance(file, str) else [])]


def _cell(record: Record, name: str) -> str | None:
    value = record.fields[name]
    if isinstance(value, dict):
        return None
    parts = (each for each in (value if isinstance(value, list) else [value]) if not isinstance(each, dict | list))
    return " ".join("; ".join(filter(None, (record.as_text(name, part) for part in parts))).split()) or None


@lru_cache(maxsize=1024)
def _is_id(name: str, id_column: str | None) -> bool:
    # A bare `id` numbers the rows as often as it names a person.
    return bool(_ID.fullmatch(name[:_LONGEST_ID])) or name == id_column != "id"


def _ids(value: object, key: str, id_column: str | None) -> Iterator[str]:
    """The values under keys such as customer_id, at any depth."""
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _ids(inner, f"{key}_id" if name == "id" and key else str(name), id_column)
    elif isinstance(value, list):
        for inner in value:
            yield from _ids(inner, key, id_column)
    elif _is_id(key, id_column) or key == id_column:
        for text in Record("", {key: value}).all_text():
            yield from re.split(r"[;,|/&+]\s*| and ", text) if len(text) <= _LONGEST_ID else ()
