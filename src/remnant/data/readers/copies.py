"""Copies of files without some of their rows. All that is kept stays as it was."""

import io
import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, BinaryIO

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.objects import RowsInMemory
from remnant.core.text import OpenBytes, TextFile
from remnant.data.readers.cells import Cell, Unreadable
from remnant.data.readers.delimited import split_rows
from remnant.data.readers.header import Columns
from remnant.data.readers.in_memory import plain_rows
from remnant.data.readers.json_rows import JsonRows
from remnant.data.readers.parquet import BATCH, open_parquet
from remnant.data.readers.workbook import Sheet

_REST_OF_LINE = re.compile(r"\A[ \t,]*(?:\r\n|\r|\n)?")
_TIMES = re.compile(rb"<dcterms:(created|modified)\b.*?</dcterms:\1>")


def copy_delimited(file: TextFile, separator: str, keep: Iterator[bool], out: BinaryIO) -> None:
    out.write(file.mark.encode(file.encoding))
    lines = zip(file.lines(own_ends=True), keep, strict=False)
    for line, is_kept in lines:
        if is_kept:
            out.write(line.encode(file.encoding))
        elif '"' in line:
            # Splitting the row takes the further lines of its quoted cells, and no others.
            next(split_rows(chain([line], (further for further, _ in lines)), separator))


def copy_json(file: TextFile, columns: Columns, keep: Iterator[bool], out: BinaryIO) -> None:
    for text in chain([file.mark], _json_parts(JsonRows(file, columns), keep)):
        out.write(text.encode(file.encoding))


def _json_parts(rows: JsonRows, keep: Iterator[bool]) -> Iterator[str]:
    # `opening` is the text before an array's first element. It waits for the first that is kept.
    opening, any_kept, after_dropped_line = "", False, False
    for (_, _, before, text), is_kept in zip(rows, keep, strict=False):
        if after_dropped_line:
            before = _REST_OF_LINE.sub("", before)
        after_dropped_line = not (is_kept or rows.in_array)
        if not rows.in_array:
            yield opening + (before + text if is_kept else before.rstrip(" \t"))
            opening = ""
            continue
        if "[" in before:
            opening += before
        if is_kept:
            yield (opening or before) + text
            opening, any_kept = "", True
    if rows.wrapper and not any_kept:
        # The members beside the list may be what named her.
        yield json.dumps({rows.wrapper.name: []}) + "\n"
    else:
        yield opening + (_REST_OF_LINE.sub("", rows.rest) if after_dropped_line else rows.rest)


def copy_objects(path: RowsInMemory, keep: Iterator[bool], out: BinaryIO) -> None:
    """Rows that are held in memory, as JSON Lines."""

    def as_text(value: object) -> str:
        if isinstance(value, Unreadable):
            raise InputError("{}, row {}: a value {}", path, number, value.problem)
        return value.decode("utf-8", "replace") if isinstance(value, bytes) else str(value)

    for number, (row, is_kept) in enumerate(zip(plain_rows(path), keep, strict=False), 1):  # noqa: B007
        if is_kept:
            line = json.dumps(row if isinstance(row, dict) else {"text": row}, ensure_ascii=False, default=as_text)
            out.write(f"{line}\n".encode("utf-8", "backslashreplace"))


def copy_parquet(open_bytes: OpenBytes, keep: Iterator[bool], out: BinaryIO) -> None:
    import pyarrow.parquet

    # Asking for the first row has the file checked, before it is opened here.
    keep = chain([next(keep)], keep)
    with open_bytes() as source:
        file = open_parquet(source)
        with pyarrow.parquet.ParquetWriter(out, file.schema_arrow) as writer:
            for batch in file.iter_batches(BATCH, use_threads=False):
                kept = batch.filter(pyarrow.array(islice(keep, len(batch)), pyarrow.bool_()))
                # A categorical column's dictionary would still list the values of the dropped rows.
                columns = [
                    pyarrow.array(column.to_pylist(), column.type) if "dictionary<" in str(column.type) else column
                    for column in kept.columns
                ]
                if len(kept):
                    writer.write_batch(pyarrow.RecordBatch.from_arrays(columns, schema=kept.schema))


def copy_workbook(path: Path, open_bytes: OpenBytes, sheet: Sheet, keep: Iterator[bool], out: BinaryIO) -> None:
    """A new workbook with the kept rows' values and number formats.

    Other sheets, comments, formulas and pivot tables can all repeat a dropped row, so none is copied.
    """
    import openpyxl

    copy, saved, as_read = openpyxl.Workbook(write_only=True), io.BytesIO(), dict(sheet.rows)
    # The rows are chosen first, because openpyxl leaves a temporary file behind if it is interrupted.
    chosen = list(islice(keep, max(as_read)))
    with open_bytes() as source, warnings.catch_warnings(action="ignore"):
        book = openpyxl.load_workbook(source, read_only=True, data_only=True, keep_links=False)
        copy.epoch = book.epoch
        for number, own in enumerate(book.worksheets, 1):
            # Empty sheets stand in for the others, since a pipeline may ask for a sheet by its number.
            new = copy.create_sheet(own.title if own.title == sheet.title else f"Left out {number}")
            if own.title == sheet.title:
                copy.active = number - 1
                own.reset_dimensions()
                for place, (is_kept, cells) in enumerate(zip(chosen, own.iter_rows(), strict=False), 1):
                    if is_kept:
                        new.append([_cell(new, *pair) for pair in zip_longest(cells, as_read.get(place, ()))])
    if len(book.worksheets) > 1:
        progress.note("The copy of {} has only the sheet of rows. The other sheets are left empty.", path)
    copy.save(saved)
    _without_times(saved, out)


def _cell(sheet: Any, own: Any, as_read: object) -> Any:
    """`as_read` has the value of a cell that was merged with one above it, whose row may be dropped."""
    from openpyxl.cell import WriteOnlyCell

    if own is not None and own.value is not None:
        value, code = own.value, own.number_format
    elif isinstance(as_read, Cell):
        value, code = as_read.value, as_read.format
    elif isinstance(as_read, str) and as_read:
        value, code = as_read, "General"
    else:
        return None
    cell = WriteOnlyCell(sheet, value)
    cell.number_format = code
    if isinstance(value, str) and getattr(own, "data_type", None) != "e":
        # Text that starts with = must not become a formula.
        cell.data_type = "s"
    return cell


def _without_times(saved: BinaryIO, out: BinaryIO) -> None:
    """The same rows then give the same bytes, so a command that runs again accepts its earlier copy."""
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(out, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            data = _TIMES.sub(b"", data) if name == "docProps/core.xml" else data
            target.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
