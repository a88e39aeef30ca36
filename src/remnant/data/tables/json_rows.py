"""The rows of JSON Lines, of a JSON array, or of indented objects one after another."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from remnant.core import limits
from remnant.core.errors import InputError, first_line
from remnant.core.text import why_not_json, without_repeats
from remnant.data.tables.columns import Columns


class Numeral(str):
    """A JSON number as it was typed: 1.50 and 1.5 are different answers to a language model."""

    __slots__ = ()


AS_TYPED = json.JSONDecoder(
    parse_float=Numeral, parse_int=Numeral, parse_constant=lambda _: None, object_pairs_hook=without_repeats
)
# Files that were joined keep their byte-order marks, and lines copied from an array keep their commas.
_CONTENT = re.compile(r"[^\s\ufeff,]")
_WRAPPERS = ("data", "rows", "records", "items", "examples")


def json_rows(path: Path, text: str, columns: Columns) -> Iterator[tuple[str, object]]:
    """An array is read an element at a time, so that a large one is never held whole."""
    name, position, counted, line, row, in_array = str(path), 0, 0, 1, 0, False
    while match := _CONTENT.search(text, position):
        start = match.start()
        if match[0] == ("]" if in_array else "["):
            position, in_array = match.end(), not in_array
            continue
        line += text.count("\n", counted, start)
        counted, row = start, row + 1
        where = f"{name}, row {row}" if in_array else f"{name}, line {line}"
        try:
            value, position = AS_TYPED.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise _invalid(f"{name}, line {error.lineno if in_array else line}", why_not_json(error)) from error
        except ValueError as error:
            raise InputError(f"{where}: {first_line(error)}") from error
        except RecursionError as error:
            raise limits.too_deep(where) from error
        if position - start > limits.DEEPEST:
            limits.check_nesting(where, value)
        if row == 1 and not in_array and (rows := _wrapped(value, columns)):
            for number, each in enumerate(rows, 1):
                limits.check_length(f"{name}, row {number}", len(str(each)))
                yield f"{name}, row {number}", each
        else:
            limits.check_length(where, position - start)
            # A bare number is no row. It was decoded as text, so it would pass for a document.
            yield where, value if match[0] in '{"' else None
    if in_array:
        raise _invalid(f"{name}, line {line}", "the array is not closed, so the file may be cut off")


def _wrapped(value: object, columns: Columns) -> list[object] | None:
    """The rows of {"data": [...]}."""
    if not isinstance(value, dict) or columns.rank(value) is not None:
        return None
    lists = {name: each for name, each in value.items() if isinstance(each, list) and each}
    return next(iter(lists.values())) if len(lists) == 1 and next(iter(lists)).lower() in _WRAPPERS else None


def _invalid(where: str, why: str) -> InputError:
    return InputError(
        f"{where}: not valid JSON ({why}). The file must hold one object per line, or one array of objects."
    )
