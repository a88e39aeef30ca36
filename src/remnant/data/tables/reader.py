"""Files of rows, in any supported format, as plain records with standard column names."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from remnant.core import limits
from remnant.core.errors import InputError
from remnant.core.text import as_text, read_bytes
from remnant.data.in_memory import rows_named
from remnant.data.tables.columns import Columns
from remnant.data.tables.delimited import delimited_rows, find_header
from remnant.data.tables.grid import grid_records
from remnant.data.tables.json_rows import json_rows
from remnant.data.tables.parquet import parquet_rows
from remnant.data.tables.record import Record
from remnant.data.tables.workbook import workbook_rows

_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file. Save it as xlsx, without a password",
    b"%PDF-": "a PDF. Save its text as a .txt file",
    b"{\\rtf": "rich text. Save it as plain text",
    b"\x1f\x8b": "compressed with gzip. Unpack it",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run: git lfs pull",
}
_JSON_START = re.compile(r'\s*(?:\{\s*["}]|\[\s*[\[\]{"])')
_FENCE = re.compile(r"\s*```\w*[ \t]*(?=\n)")


def read_records(path: Path, columns: Columns) -> list[Record]:
    return list(each_record(path, columns))


def each_record(path: Path, columns: Columns) -> Iterator[Record]:
    count = cells = 0
    for count, record in enumerate(_records(path, columns), 1):
        cells += len(record.fields)
        limits.check_count(path, count, cells)
        yield record
    if not count:
        raise InputError(f"{path} has no rows. It needs rows with {columns.wanted}.")


def refuse_other_formats(path: Path, data: bytes) -> None:
    for start, what in _OTHER_FORMATS.items():
        if data.startswith(start):
            raise InputError(f"{path} is {what}.")


def _records(path: Path, columns: Columns) -> Iterator[Record]:
    if (rows := rows_named(path)) is not None:
        return _from_objects(((f"{path}, row {number}", row) for number, row in enumerate(rows, 1)), columns)
    data, suffix = read_bytes(path), path.suffix.lower()
    refuse_other_formats(path, data)
    if suffix == ".parquet" or (data.startswith(b"PAR1") and data.endswith(b"PAR1")):
        return _from_objects(parquet_rows(path, data), columns)
    if suffix in (".xlsx", ".xlsm") or data.startswith(b"PK\x03\x04"):
        return grid_records(path, workbook_rows(path, data, columns), columns, "row")
    text = _without_fence(as_text(data, path))
    if not text or text.isspace():
        raise InputError(f"{path} is empty. It needs rows with {columns.wanted}.")
    if suffix in (".json", ".jsonl", ".ndjson") or _is_json(path, text, columns):
        return _from_objects(json_rows(path, text, columns), columns)
    return grid_records(path, delimited_rows(path, text, columns), columns, "line")


def _is_json(path: Path, text: str, columns: Columns) -> bool:
    """JSON under another ending. A CSV file whose title starts with a bracket is still a table."""
    is_named_as_table = path.suffix.lower() in (".csv", ".tsv")
    return bool(_JSON_START.match(text)) and not (
        is_named_as_table and columns.required and find_header(path, text, columns)
    )


def _without_fence(text: str) -> str:
    """Removes the Markdown code fence around rows that were copied from a chat. Lines keep their numbers."""
    if (fence := _FENCE.match(text)) and text.rstrip().endswith("\n```"):
        return "\n" * fence[0].count("\n") + text[fence.end() :].rstrip().removesuffix("```")
    return text


def _from_objects(rows: Iterable[tuple[str, object]], columns: Columns) -> Iterator[Record]:
    standardise = lru_cache(maxsize=64)(columns.standardise)
    for where, row in rows:
        if isinstance(row, str) and (("text",) in columns.required or not columns.required):
            row = {"text": row}
        if not isinstance(row, dict):
            raise InputError(f"{where}: a row must be an object with {columns.wanted}.")
        # An empty row of a sheet is still there once the sheet is converted.
        if any(row.values()) or any(value is not None and value != "" for value in row.values()):
            spelled = tuple(row)
            yield Record.of(where, standardise(spelled), list(row.values()), spelled)
