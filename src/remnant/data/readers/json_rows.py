"""The rows of JSON Lines, of a JSON array, or of indented objects one after another."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from remnant.core import limits
from remnant.core.errors import InputError, first_line
from remnant.core.messages import as_ours
from remnant.core.text import BLOCK, TextFile, ending_of, line_ends, why_not_json, without_repeats
from remnant.data.readers.header import Columns

_WRAPPERS = ("data", "rows", "records", "items", "examples")


def wrapper_name(path: Path, value: dict[str, Any], columns: Columns, *, is_last: bool) -> str | None:
    """The name of the list of rows, if a file's first object is one such as {"data": [...]} and not itself a row."""
    lists = {name: each for name, each in value.items() if isinstance(each, list) and each}
    if columns.required:
        is_wrapper = columns.rank(value) is None and len(lists) == 1 and next(iter(lists)).lower() in _WRAPPERS
        return next(iter(lists)) if is_wrapper else None
    if not is_last or ending_of(path) in (".jsonl", ".ndjson") or any(map(_is_chat, lists.values())):
        return None
    of_rows = [name for name, each in lists.items() if may_be_rows(name, each)]
    if len(of_rows) > 1 or (not of_rows and _is_keyed(list(value.values()))):
        raise InputError(
            "{} is one object that holds several lists, columns or keyed rows. Save it with one object per line; in "
            'pandas, use to_json(orient="records", lines=True).',
            path,
        )
    return next(iter(of_rows), None)


def may_be_rows(name: str, elements: list[Any]) -> bool:
    return name.lower() in _WRAPPERS or isinstance(elements[0], dict)


def _is_chat(turns: list[Any]) -> bool:
    return isinstance(turns[0], dict) and ("role" in turns[0] or {"from", "value"} <= turns[0].keys())


def _is_keyed(values: list[Any]) -> bool:
    """Whether they are a table's columns, or its rows by id. Read as one row, it would be kept or dropped whole."""
    return len(values) > 1 and all(isinstance(value, dict | list) and value for value in values)


class Numeral(str):
    """A JSON number as it was typed: 1.50 and 1.5 are different answers to a language model."""

    __slots__ = ()


AS_TYPED = json.JSONDecoder(
    parse_float=Numeral, parse_int=Numeral, parse_constant=lambda _: None, object_pairs_hook=without_repeats
)
# Files that were joined keep their byte-order marks, and lines copied from an array keep their commas.
_CONTENT = re.compile(r"[^\s\ufeff,]")
# A value or an error this close to the end of the text read so far may come from the cut.
_MARGIN = 256


class Wrapper(NamedTuple):
    """An object around the rows, as in {"data": [...]}. `beside` are its other members.

    `start` is where its list starts in the file's text, and `end` where the object ends.
    """

    name: str
    beside: dict[str, object]
    start: int
    end: int


class JsonRows:
    """Yields each row's place, its value, the text since the last row, and its own text.

    An array is read an element at a time, so that a large one is never held whole. `in_array` describes the row that
    was yielded last, and `rest` is the text after all rows.
    """

    def __init__(self, file: TextFile, columns: Columns) -> None:
        self._file, self.wrapper = file, _wrapper(file, columns)
        self.in_array, self.rest = False, ""

    def __iter__(self) -> Iterator[tuple[str, object, str, str]]:
        name, cursor, row = str(self._file.path), _Cursor(self._file), 0
        if self.wrapper:
            cursor.skip_to(self.wrapper.start)
        while first := cursor.peek():
            if first == ("]" if self.in_array else "["):
                self.in_array = not self.in_array
                cursor.skip_to(max(cursor.place + 1, self.wrapper.end if self.wrapper and first == "]" else 0))
                continue
            before, row = cursor.take(), row + 1
            where = f"{name}, row {row}" if self.in_array else f"{name}, line {cursor.line}"
            try:
                value = cursor.value()
            except json.JSONDecodeError as error:
                # A line that is cut off is found to be so only on the next one.
                line = cursor.line + self.in_array * line_ends(error.doc[cursor.position : error.pos])
                raise _invalid(f"{name}, line {line}", why_not_json(error)) from error
            except ValueError as error:
                raise InputError("{}: {}", where, first_line(error)) from error
            except RecursionError as error:
                raise limits.too_deep(where) from error
            text = cursor.take()
            if len(text) > limits.DEEPEST and text.count("{") + text.count("[") > limits.DEEPEST:
                limits.check_nesting(where, value)
            limits.check_length(where, len(text))
            # A bare number is no row. It was decoded as text, so it would pass for a document.
            yield where, value if first in '{"' else None, before, text
        if self.in_array:
            raise _invalid(f"{name}, line {cursor.line}", "the array is not closed, so the file may be cut off")
        self.rest = cursor.take()


class _Cursor:
    """Moves through a file's text, and holds only what has not been taken. `line` is where that starts."""

    def __init__(self, file: TextFile) -> None:
        self._blocks, self._text = file.blocks(), ""
        self._dropped = self._taken = self.position = 0
        self.line = 1

    @property
    def place(self) -> int:
        return self._dropped + self.position

    def skip_to(self, place: int) -> None:
        while place > self._dropped + len(self._text) and self._read_more():
            pass
        self.position = place - self._dropped

    def peek(self) -> str:
        """Moves to the next character that means anything. It is empty at the end of the file."""
        while not (match := _CONTENT.search(self._text, self.position)):
            if not self._read_more():
                self.position = len(self._text)
                return ""
        self.position = match.start()
        return match[0]

    def passes(self, sign: str) -> bool:
        found = self.peek() == sign
        self.position += found
        return found

    def value(self) -> Any:
        while True:
            try:
                value, end = AS_TYPED.raw_decode(self._text, self.position)
            except json.JSONDecodeError as error:
                may_be_cut = error.pos > len(self._text) - _MARGIN or error.msg.startswith("Unterminated")
                if not (may_be_cut and self._read_more()):
                    raise
            else:
                if end < len(self._text) - _MARGIN or not self._read_more():
                    self.position = end
                    return value

    def take(self) -> str:
        text, self._taken = self._text[self._taken : self.position], self.position
        self.line += line_ends(text)
        return text

    def _read_more(self) -> bool:
        """Doubles the text that is held, so that a long row is not parsed over and over."""
        if more := list(islice(self._blocks, 1 + (len(self._text) - self._taken) // BLOCK)):
            self._text = self._text[self._taken :] + "".join(more)
            self._dropped, self.position, self._taken = self._dropped + self._taken, self.position - self._taken, 0
        return bool(more)


def _wrapper(file: TextFile, columns: Columns) -> Wrapper | None:
    """Looks through the file's first object. If that is not valid, reading it as a row will say why."""
    cursor = _Cursor(file)
    members: dict[str, object] = {}
    starts: dict[str, int] = {}
    if not cursor.passes("{"):
        return None
    with suppress(ValueError, RecursionError):
        while not cursor.passes("}"):
            if cursor.peek() != '"' or (key := cursor.value()) in members or not cursor.passes(":"):
                return None
            starts[key] = cursor.place
            members[key] = _start_of_list(cursor, key) if cursor.passes("[") else cursor.value()
        end = cursor.place
        if name := wrapper_name(file.path, members, columns, is_last=not cursor.peek()):
            limits.check_nesting(file.path, members)
            return Wrapper(name, {key: members[key] for key in members if key != name}, starts[name], end)
    return None


def _start_of_list(cursor: _Cursor, name: str) -> list[object]:
    """Passes a list. Of one that may be the rows, only the first element is held."""
    elements: list[object] = []
    while not cursor.passes("]"):
        element = cursor.value()
        cursor.take()
        if not (elements and may_be_rows(name, elements)):
            elements.append(element)
    return elements


def _invalid(where: str, why: str) -> InputError:
    return InputError(
        "{}: not valid JSON ({}). The file must hold one object per line, or one array of objects.", where, as_ours(why)
    )
