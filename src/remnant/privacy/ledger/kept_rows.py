"""The rows that a folder keeps for each open request, so that later models can be tested for her."""

import json
from typing import Any

from remnant.data.facts import whole_name
from remnant.data.items import TABLE_VALUES
from remnant.data.readers.record import Record
from remnant.kinds import DATE, identifying_values, values_in
from remnant.kinds.keys import name_words
from remnant.kinds.text import Text
from remnant.privacy.ledger.folder import Entry, Folder
from remnant.privacy.ledger.hashed_identifiers import IdentifierHasher

Row = dict[str, Any]
# The keyed hash of the training record that a row was made from.
RECORD = "record_hash"
# That record's file, its place there and all its text, of which an audit's row may have only a part.
FILE, PLACE, TEXT = "record_file", "record_place", "record_text"
_BLANK = "[erased]"


def kept_rows(folder: Folder, entry: Entry) -> list[Row]:
    file = folder.rows_of(entry)
    return list(map(json.loads, file.read_text(encoding="utf-8").splitlines())) if file.exists() else []


def without_origin(row: Row) -> Row:
    return {name: cell for name, cell in row.items() if name not in (RECORD, FILE, PLACE, TEXT)}


def without_her(folder: Folder, row: Row, owner: Entry, closed: Entry, name: str | None) -> Row:
    """Another request's row, without the person whose request is closed. Only a record that they share is changed.

    Her hashes do not cover all that may be said of her, so every date and identifier goes that is not the owner's.
    """
    if row[RECORD] not in closed.rows:
        return row
    marks = {hashed: mark for hashed, mark in closed.marks.items() if hashed not in owner.marks}
    search, owners = IdentifierHasher(folder.secret).places_of(marks), Record("", row.get(TABLE_VALUES, {})).all_text()
    is_namesake = not any(mark.kind == "name" for mark in marks.values())
    words = set() if is_namesake else set(name_words(name or ""))

    def blanked(value: Any) -> Any:
        if isinstance(value, dict):
            return {blanked(key): inner if key == "role" else blanked(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(blanked, value))
        if not isinstance(value, str):
            return _BLANK if type(value) is int and blanked(str(value)) != str(value) else value
        text = Text(value)
        spans = list(map(text.in_source, search(text)))
        spans += [text.in_source(text.span(range(at, at + 1))) for at, word in enumerate(text.words) if word in words]
        found = [*identifying_values(value), *(each for each in values_in(value) if each.kind is DATE)]
        spans += [(each.start, each.end) for each in found]
        own = [match.span() for each in owners for match in whole_name(each).finditer(value)]
        return _blanked(
            value, [span for span in spans if not any(span[0] < end and start < span[1] for start, end in own)]
        )

    untouched = ("subject", "request_id", RECORD, TABLE_VALUES)
    return {key: cell if key in untouched else blanked(cell) for key, cell in row.items()}


def _blanked(text: str, spans: list[tuple[int, int]]) -> str:
    parts, done = [], 0
    for start, end in sorted(spans):
        parts += [text[done:start], _BLANK] if start >= done else []
        done = max(done, end)
    return "".join(parts) + text[done:]
