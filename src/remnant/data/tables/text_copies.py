"""Copies of JSON and CSV files without some rows. All that is kept stays as it was typed."""

import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import BinaryIO

from remnant.core.errors import InputError
from remnant.core.objects import RowsInMemory
from remnant.core.text_file import TextFile
from remnant.data.in_memory import plain_rows
from remnant.data.tables.cells import Unreadable
from remnant.data.tables.columns import Columns
from remnant.data.tables.delimited import split_rows
from remnant.data.tables.json_rows import JsonRows

_REST_OF_LINE = re.compile(r"\A[ \t,]*(?:\r\n|\r|\n)?")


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
