"""Where a JSON file keeps its rows."""

from pathlib import Path
from typing import Any

from remnant.core.compression import ending_of
from remnant.core.errors import InputError
from remnant.data.tables.columns import Columns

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
