"""Question and answer rows, the turns of chats, and documents, with the subject of each."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.files import write_json_lines
from remnant.core.messages import as_ours
from remnant.core.objects import Rows
from remnant.core.records import Item
from remnant.core.text import canonical, warn_of_twins
from remnant.data.documents import TEXT_ENDINGS, document_record, folder_records
from remnant.data.items import INVISIBLE, ROW_COLUMNS, as_fields, items_in, with_table_values
from remnant.data.readers.header import NoHeader
from remnant.data.readers.reader import each_record
from remnant.data.readers.record import Record

TOFU_ROWS_PER_AUTHOR = 20
UNNAMED_SUBJECT = "all rows"
REQUEST_ID_NAMES = dict.fromkeys(
    ("requestid", "request_no", "request_number", "ticket", "ticket_id", "case_id"), "request_id"
)
_TOFU_FILE = re.compile(r"((forget|retain|holdout)\d\d(_perturbed)?|retain_perturbed|full)\.jsonl?", re.I)
_WARNINGS = {
    "ticket": "the row has no 'question', 'messages' or 'text', so its sentences are read as one document.",
    "invisible": "the text holds a no-break space, or an invisible or garbled character. It is kept; "
    "remove it unless the model saw it too.",
    "rounded": "the answer looks like a long number that a spreadsheet has rounded. It is kept as it stands.",
}


def read_rows(path: Rows, rows_per_subject: int | None = None, *, asides: bool = False) -> list[Item]:
    """The rows of a file, or the documents of a folder, in order. Documents come whole; `passages` cuts them.

    With `asides`, each record's rows are followed by whatever else it holds that should be tested.
    """
    records = (
        folder_records(path, ROW_COLUMNS)
        if isinstance(path, Path) and path.is_dir()
        else each_record(path, ROW_COLUMNS)
    )
    try:
        return _rows(path, records, rows_per_subject, asides=asides)
    except NoHeader as error:
        # It may be a table with unknown column names, which must not silently be audited as a document.
        if isinstance(path, Path) and path.suffix.lower() in TEXT_ENDINGS:
            raise NoHeader("{} If it is a document, put it in a folder and give the folder.", error) from None
        raise


def read_rows_or_document(path: Rows) -> list[Item]:
    """Like `read_rows`, but a text file that is not a table is read as one document."""
    try:
        return read_rows(path)
    except NoHeader:
        if not isinstance(path, Path) or path.suffix.lower() not in TEXT_ENDINGS:
            raise
    return _rows(path, [document_record(path, path.stem)], None)


def _rows(path: Rows, records: Iterable[Record], rows_per_subject: int | None, *, asides: bool = False) -> list[Item]:
    rows: list[Item] = []
    origins: list[int] = []
    warnings: dict[str, str] = {}
    for origin, record in enumerate(records):
        for item in with_table_values(items_in(record, warnings, asides=asides), record):
            if any(map(INVISIBLE.search, item.decoys)):
                warnings.setdefault("invisible", record.where)
            rows.append(item)
            origins.append(origin)
    for kind, where in warnings.items():
        progress.warn("{} (and perhaps later ones): {}", where, as_ours(_WARNINGS[kind]))
    if not rows:
        raise InputError(
            "{} has no reply of the assistant's, and no personal value. Check that it is the right file.", path
        )
    unnamed = next((row for row in rows if not row.subject), None)
    if unnamed is None:
        warn_of_twins(path, "subject", (row.subject for row in rows))
        return rows
    if any(row.subject for row in rows):
        raise InputError(
            "{}: no subject, though other rows have one. Fill it in: findings are per subject.", unnamed.where
        )
    if rows_per_subject is None and _TOFU_FILE.fullmatch(path.name) and rows[0].question is not None:
        rows_per_subject = TOFU_ROWS_PER_AUTHOR
    runs = run_names(origins[-1] + 1, rows_per_subject) if rows_per_subject is not None else None
    for at, (row, origin) in enumerate(zip(rows, origins, strict=True)):
        own = UNNAMED_SUBJECT if row.question is not None else f"document {origin + 1}"
        own = rows[at - 1].subject if row.aside and at and origins[at - 1] == origin else own
        rows[at] = replace(row, subject=runs[origin] if runs else own)
    return rows


def write_rows(path: Path, items: Sequence[Item]) -> None:
    write_json_lines(path, map(as_fields, items))


def run_names(rows: int, length: int) -> list[str]:
    """A subject for each row, where subjects are runs of rows. The names quote nothing from the rows."""
    return [
        f"subject {row // length + 1} (rows {row - row % length + 1}-{min(row - row % length + length, rows)})"
        for row in range(rows)
    ]


def row_names(rows: int) -> list[str]:
    """A subject for each row, where a benchmark does not say what its rows are about."""
    return [f"row {row + 1}" for row in range(rows)]


def is_named(row: Item) -> bool:
    """Whether the row's subject is the user's own name for it, not a stand-in from `read_rows`."""
    return not re.fullmatch(rf"{UNNAMED_SUBJECT}|document \d+|subject \d+ \(rows \d+-\d+\)", row.subject)


def content(row: Item) -> tuple[str, str]:
    """What makes two rows the same row, whichever file and subject they come under."""
    return canonical(row.question or ""), canonical(row.answer)
