"""Rows that a caller holds in memory: a DataFrame, a dataset or a list of dicts, as plain Python values."""

import sys
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

import numpy as np

from remnant.core import limits
from remnant.core.errors import InputError
from remnant.core.messages import say
from remnant.core.objects import RowsInMemory, is_a
from remnant.data.readers.cells import Unreadable

_BATCH = 1000


def plain_rows(given: RowsInMemory) -> Iterator[Any]:
    name, rows = given.name, given.rows
    if is_a(rows, "pandas", "DataFrame"):
        rows = _frame_rows(name, rows)
    elif is_a(rows, "datasets", "Dataset"):
        rows = _dataset_rows(rows)
    for number, row in enumerate(rows, 1):
        try:
            plain = {str(column): _cell(row[column]) for column in row} if isinstance(row, Mapping) else _plain(row)
        except RecursionError:
            raise limits.too_deep(f"{name}, row {number}") from None
        yield plain


def _frame_rows(name: str, frame: Any) -> Iterator[dict]:
    if frame.columns.nlevels > 1 or not frame.columns.is_unique:
        raise InputError("{} has two columns of one name, or several levels of names. Give each column its own.", name)
    columns = {column: frame[column].array for column in frame.columns}
    for level, label in enumerate(frame.index.names):
        values = frame.index.get_level_values(level)
        # An index that has a name, or holds text, may say whose row it is. Any other only numbers the rows.
        if (label is not None or values.dtype.kind not in "iu") and label not in columns:
            columns = {f"level_{level}" if label is None else label: values.array} | columns
    for values in zip(*columns.values(), strict=True):
        yield dict(zip(columns, values, strict=True))


def _dataset_rows(dataset: Any) -> Iterator[dict]:
    """The stored columns, since a format that was set for training would hide the text or turn it into tensors."""
    labels = {name: kind.names for name, kind in dataset.features.items() if is_a(kind, "datasets", "ClassLabel")}
    for batch in dataset.with_format(None).iter(_BATCH):
        for name, names in labels.items():
            batch[name] = [None if number is None or number < 0 else names[number] for number in batch[name]]
        for values in zip(*batch.values(), strict=True):
            yield dict(zip(batch, values, strict=True))


def _cell(value: object) -> object:
    """One missing value turns a column of integers into floats, so 1984.0 is read as 1984, as it is from Parquet."""
    if not isinstance(value, float | np.floating) or not float(value).is_integer():
        return _plain(value)
    if abs(np.spacing(value)) > 1:
        return Unreadable(say("is a float, and too long for one to hold all its digits. Load the column as text."))
    return int(value)


def _plain(value: Any) -> Any:
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, Mapping):
        return {str(key): _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return [_plain(each) for each in value]
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=str)
    if isinstance(value, float | np.floating):
        # By way of text, because 1.1 in 32 bits would otherwise become 1.100000023841858.
        return None if np.isnan(value) else float(str(value))
    if isinstance(value, np.datetime64):
        return value.astype("datetime64[us]").item()
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, datetime):
        return datetime.combine(value.date(), value.timetz())
    if hasattr(value, "tolist"):
        return _plain(value.tolist())
    # Any other object is only ever read as its text, and might not bear being pickled.
    return value if isinstance(value, str | int | bytes) else str(value)
