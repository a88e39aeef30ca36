"""The rows of JSON Lines, of a JSON array, or of indented objects one after another."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from remnant.core import limits
from remnant.core.errors import InputError, first_line
from remnant.core.text import line_ends, why_not_json, without_repeats
from remnant.core.text_file import BLOCK, TextFile
from remnant.data.tables.columns import Columns
from remnant.data.tables.json_shape import wrapper_name


class Numeral(str):
    """A JSON number as it was typed: 1.50 and 1.5 are different answers to a language model."""

    __slots__ = ()


AS_TYPED = json.JSONDecoder(
    parse_float=Numeral, parse_int=Numeral, parse_constant=lambda _: None, object_pairs_hook=without_repeats
)
# Files that were joined keep their byte-order marks, and lines copied from an array keep their commas.
_CONTENT = re.compile(r"[^\s\ufeff,]")
_MEMBER = re.compile(r"[\s,:]*")
# An error this close to the end of the text read so far may come from the cut.
_MARGIN = 256


class Wrapper(NamedTuple):
    """An object around the rows, as in {"data": [...]}. `beside` are its other members."""

    name: str
    beside: dict[str, object]


class JsonRows:
    """Yields each row's place, its value, the text since the last row, and its own text.

    An array is read an element at a time, so that a large one is never held whole. `in_array` and `wrapper` describe
    the row that was yielded last, and `rest` is the text after all rows.
    """

    def __init__(self, file: TextFile, columns: Columns) -> None:
        self._file, self._columns = file, columns
        self.in_array, self.rest = False, ""
        self.wrapper: Wrapper | None = None

    def __iter__(self) -> Iterator[tuple[str, object, str, str]]:
        name, blocks = str(self._file.path), self._file.blocks()
        # `text[:done]` has been yielded, and `line` is that of `text[counted]`.
        text, done, position, counted, line, row = "", 0, 0, 0, 1, 0

        def read_more() -> bool:
            """Doubles the unread text, so that a long row is not parsed over and over."""
            nonlocal text, done, position, counted
            more = list(islice(blocks, 1 + (len(text) - counted) // BLOCK))
            if more:
                text, done, position, counted = text[counted:] + "".join(more), done - counted, position - counted, 0
            return bool(more)

        while (match := _CONTENT.search(text, position)) or read_more():
            if not match:
                continue
            start, first = match.start(), match[0]
            if first == ("]" if self.in_array else "["):
                position, self.in_array = start + 1, not self.in_array
                continue
            at = line + line_ends(text[counted:start])
            where = f"{name}, row {row + 1}" if self.in_array else f"{name}, line {at}"
            try:
                value, end = AS_TYPED.raw_decode(text, start)
            except json.JSONDecodeError as error:
                if (error.pos > len(text) - _MARGIN or error.msg.startswith("Unterminated")) and read_more():
                    continue
                at += line_ends(text[start : error.pos]) if self.in_array else 0
                raise _invalid(f"{name}, line {at}", why_not_json(error)) from error
            except ValueError as error:
                raise InputError(f"{where}: {first_line(error)}") from error
            except RecursionError as error:
                raise limits.too_deep(where) from error
            may_wrap = not row and not self.in_array and isinstance(value, dict)
            is_last = may_wrap and not _CONTENT.search(text, end)
            if is_last and read_more():
                continue
            line, counted, row = at, start, row + 1
            if (
                end - start > limits.DEEPEST
                and text.count("{", start, end) + text.count("[", start, end) > limits.DEEPEST
            ):
                limits.check_nesting(where, value)
            if may_wrap and (key := wrapper_name(self._file.path, value, self._columns, is_last=is_last)):
                self.in_array, self.wrapper = True, Wrapper(key, {own: value[own] for own in value if own != key})
                for number, (each, begin, stop) in enumerate(_elements(text, start, key), 1):
                    limits.check_length(f"{name}, row {number}", stop - begin)
                    yield f"{name}, row {number}", each, text[done:begin], text[begin:stop]
                    done = stop
                self.in_array, position = False, end
                continue
            if end - start > limits.LONGEST_ROW:
                raise limits.too_long(where)
            # A bare number is no row. It was decoded as text, so it would pass for a document.
            yield where, value if first in '{"' else None, text[done:start], text[start:end]
            done = position = end
        if self.in_array:
            raise _invalid(f"{name}, line {line}", "the array is not closed, so the file may be cut off")
        self.rest = text[done:]


def _elements(text: str, start: int, name: str) -> Iterator[tuple[object, int, int]]:
    """Each element of a list in the valid object at `start`, with where it begins and ends."""

    def skip(position: int) -> int:
        return match.end() if (match := _MEMBER.match(text, position)) else position

    key, position = AS_TYPED.raw_decode(text, skip(start + 1))
    while key != name:
        _, position = AS_TYPED.raw_decode(text, skip(position))
        key, position = AS_TYPED.raw_decode(text, skip(position))
    position = skip(position) + 1
    while text[begin := skip(position)] != "]":
        value, position = AS_TYPED.raw_decode(text, begin)
        yield value, begin, position


def _invalid(where: str, why: str) -> InputError:
    return InputError(
        f"{where}: not valid JSON ({why}). The file must hold one object per line, or one array of objects."
    )
