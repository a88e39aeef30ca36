"""Files of rows, in any supported format, as plain records with standard column names."""

import io
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import islice
from operator import methodcaller
from pathlib import Path
from typing import BinaryIO, NamedTuple

from remnant.core import limits
from remnant.core.errors import InputError
from remnant.core.messages import as_ours
from remnant.core.objects import Rows, RowsInMemory
from remnant.core.text import OpenBytes, TextFile, ending_of, opener, reading
from remnant.data.readers.cells import shown
from remnant.data.readers.copies import copy_delimited, copy_json, copy_objects, copy_parquet, copy_workbook
from remnant.data.readers.delimited import delimited_rows, find_header
from remnant.data.readers.grid import Row, grid_records
from remnant.data.readers.header import Columns, is_named
from remnant.data.readers.in_memory import plain_rows
from remnant.data.readers.json_rows import JsonRows, Numeral
from remnant.data.readers.mail import MBOX_START, READERS, copy_mbox, mail_records
from remnant.data.readers.parquet import parquet_rows
from remnant.data.readers.record import Record
from remnant.data.readers.workbook import read_sheet

TABLE_ENDINGS = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".xlsx", ".xlsm")
DOCUMENT_ENDINGS = (".eml", ".mbox", *READERS)
_OTHER_FORMATS = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file. Save it as xlsx, docx or eml, without a password",
    b"%PDF-": "a PDF. Save a table as CSV, or give a document a name that ends in .pdf",
    b"{\\rtf": "rich text. Save it as plain text",
    b"\x1f\x8b": "compressed with gzip. Unpack it, or give it a name that ends in .gz",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or give it a name that ends in .zst",
    b"version https://git-lfs": "a Git LFS pointer, not the data. Run: git lfs pull",
}
_JSON_START = re.compile(r'\s*(?:\{\s*["}]|\[\s*[\[\]{"])')


class NoRows(InputError):
    """A file is empty, or has nothing but a header."""


class Table(NamedTuple):
    """`copy` writes the file again. It is told for each `Record.place`, from 1 on, whether to keep what is there.

    `headings` are the header and the rows above it, which may be data that only looks like them.
    """

    records: Iterator[Record]
    copy: Callable[[Iterator[bool], BinaryIO], None]
    is_document: bool = False
    headings: Sequence[Record] = ()


def read_records(path: Rows, columns: Columns) -> list[Record]:
    return list(each_record(path, columns))


def each_record(path: Rows, columns: Columns) -> Iterator[Record]:
    yield from within_limits(path, open_table(path, columns).records, columns)


def within_limits(path: Rows, records: Iterator[Record], columns: Columns) -> Iterator[Record]:
    count = cells = 0
    for count, record in enumerate(records, 1):
        cells += len(record.fields)
        limits.check_count(path, count, cells)
        yield record
    if not count:
        raise NoRows("{} has no rows. It needs rows with {}.", path, as_ours(columns.wanted))


def refuse_other_formats(path: Path, data: bytes) -> None:
    for start, what in _OTHER_FORMATS.items():
        if data.startswith(start):
            raise InputError("{} is {}.", path, as_ours(what))


def open_table(path: Rows, columns: Columns) -> Table:
    if isinstance(path, RowsInMemory):
        numbered = ((f"{path}, {path.unit} {number}", row) for number, row in enumerate(plain_rows(path), 1))
        return Table(_from_objects(numbered, columns), partial(copy_objects, path))
    open_bytes, suffix = opener(path), ending_of(path)
    with reading(path), open_bytes() as file:
        start = file.read(1 << 16)
        file.seek(max(0, file.seek(0, io.SEEK_END) - 4))
        end = file.read()
    if suffix in DOCUMENT_ENDINGS or MBOX_START.match(start):
        if not columns.allow_text:
            raise InputError("{} holds documents. It must be a table with {}.", path, as_ours(columns.wanted))
        if suffix in READERS:
            with open_bytes() as file:
                document = READERS[suffix](file.read(), str(path))
            limits.check_length(path, len(document.text))
            records = iter([Record(str(path), {"text": document.text}, 1, document.beside)])
            return Table(records, partial(copy_whole, open_bytes), is_document=True)
        is_mbox = suffix != ".eml"
        copy = partial(copy_mbox, path, open_bytes) if is_mbox else partial(copy_whole, open_bytes)
        return Table(mail_records(path, open_bytes, is_mbox=is_mbox), copy, is_document=True)
    refuse_other_formats(path, start)
    if suffix == ".parquet" or start[:4] == end == b"PAR1":
        return Table(_from_objects(parquet_rows(path, open_bytes), columns), partial(copy_parquet, open_bytes))
    if suffix in (".xlsx", ".xlsm") or start.startswith(b"PK\x03\x04"):
        sheet = read_sheet(path, open_bytes, columns)
        records = grid_records(path, iter(sheet.rows[sheet.header :]), columns, "row")
        headings = _headings(path, sheet.rows[: sheet.header + 1], "row")
        return Table(records, partial(copy_workbook, path, open_bytes, sheet), headings=headings)
    text = TextFile(path, open_bytes)
    if text.is_blank:
        raise NoRows("{} is empty. It needs rows with {}.", path, as_ours(columns.wanted))
    if suffix in (".json", ".jsonl", ".ndjson") or _is_json(path, text.head, columns):
        return Table(_json_records(text, columns), partial(copy_json, text, columns))
    top, cells, separator = delimited_rows(text, columns)
    copy = partial(copy_delimited, text, separator)
    return Table(grid_records(path, cells, columns, "line"), copy, headings=_headings(path, top, "line"))


def _headings(path: Path, rows: Sequence[Row], unit: str) -> list[Record]:
    """A header of usual names is surely no data."""
    doubtful = [row for row in rows if any(row[1]) and not is_named([shown(cell).strip() for cell in row[1]])]
    return [Record(f"{path}, {unit} {number}", numbered_cells(cells), number) for number, cells in doubtful]


def numbered_cells(cells: Iterable[object]) -> dict[str, object]:
    return {f"column_{number}": cell for number, cell in enumerate(cells, 1)}


def copy_whole(open_bytes: OpenBytes, keep: Iterator[bool], out: BinaryIO) -> None:
    if next(keep):
        with open_bytes() as file:
            shutil.copyfileobj(file, out)


def _is_json(path: Path, text: str, columns: Columns) -> bool:
    """JSON under another ending. A CSV file whose title starts with a bracket is still a table."""
    may_be_table = columns.required and ending_of(path) in (".csv", ".tsv")
    return bool(_JSON_START.match(text)) and not (may_be_table and find_header(path, text, columns))


def _json_records(file: TextFile, columns: Columns) -> Iterator[Record]:
    if file.line_count > limits.MOST_ROWS:
        limits.check_count(file.path, sum(map(methodcaller("startswith", "{"), file.lines())))
    rows = JsonRows(file, columns)
    # Only parsing shows where an array's rows end. That is still far quicker than making records of them.
    is_array = rows.wrapper or file.head.lstrip().startswith("[")
    if is_array and sum(block.count("{") for block in file.blocks()) > limits.MOST_ROWS:
        limits.check_count(file.path, sum(1 for _ in islice(rows, limits.MOST_ROWS + 1)))
    records = _from_objects((row[:2] for row in rows), columns)
    if rows.wrapper:
        # {"customer": "Mira Voss", "orders": [...]} makes every order hers. A count says nothing of anyone.
        beside = [text for text in Record("", rows.wrapper.beside).all_text() if type(text) is not Numeral]
        records = (replace(record, beside=beside) for record in records)
    yield from records


def _from_objects(rows: Iterable[tuple[str, object]], columns: Columns) -> Iterator[Record]:
    standardise = lru_cache(maxsize=64)(columns.standardise)
    for place, (where, row) in enumerate(rows, 1):
        if isinstance(row, str) and columns.allow_text:
            row = {"text": row}
        if not isinstance(row, dict):
            raise InputError("{}: a row must be an object with {}.", where, as_ours(columns.wanted))
        # An empty row of a sheet is still there once the sheet is converted.
        if any(row.values()) or any(value is not None and value != "" for value in row.values()):
            spelled = tuple(row)
            yield Record.of(where, standardise(spelled), list(row.values()), spelled, place)
