"""Parquet's rows, a batch at a time."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any, BinaryIO

from remnant.core import limits, progress
from remnant.core.errors import InputError, first_line, import_extra
from remnant.core.messages import say
from remnant.core.text import OpenBytes

BATCH = 4096


def open_parquet(source: BinaryIO, **options: object) -> Any:
    """Without a buffer's size, pyarrow would load a whole row group, which is often the whole file."""
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(source, buffer_size=1 << 16, pre_buffer=False, **options)


def parquet_rows(path: Path, open_bytes: OpenBytes) -> Iterator[tuple[str, object]]:
    import_extra("pyarrow.parquet", "parquet", say("Reading {}", path))
    import pyarrow

    name, number = str(path), 0
    try:
        with open_bytes() as source:
            file = open_parquet(source)
            _check_size(path, source, file.metadata)
            with progress.task(f"Rows read of {path.name}", file.metadata.num_rows) as advance:
                for batch in file.iter_batches(BATCH, use_threads=False):
                    names, may_be_long = batch.schema.names, batch.nbytes > limits.LONGEST_ROW
                    if len(set(names)) < len(names):
                        raise InputError("{} has two columns of one name. Rename or remove one.", path)
                    for values in zip(*map(_values, batch.columns), strict=True):
                        number += 1
                        if may_be_long:
                            limits.check_length(f"{name}, row {number}", sum(len(str(value)) for value in values))
                        yield f"{name}, row {number}", dict(zip(names, values, strict=True))
                    advance(len(batch))
    except (pyarrow.ArrowException, ValueError, OSError, OverflowError, LookupError) as error:
        raise InputError("{} is not readable Parquet ({}). Export it again.", path, first_line(error)) from error
    if number != file.metadata.num_rows:
        raise InputError("{} is not readable Parquet (rows are missing). Export it again.", path)


def _values(column: Any) -> list[object]:
    import pyarrow

    if not pyarrow.types.is_floating(column.type):
        return column.to_pylist()
    # Python would print 1.1 in 32 bits as 1.100000023841858, and a year in a column with gaps as 1984.0.
    return [None if text == "nan" else text for text in column.cast(pyarrow.string()).to_pylist()]


def _check_size(path: Path, source: BinaryIO, metadata: Any) -> None:
    """Parquet stores a repeated value once, so a small file can hold a vast table."""
    import pyarrow.compute

    leaves = [metadata.schema.column(at) for at in range(metadata.num_columns)]
    if any(leaf.path.count(".") > 2 * limits.DEEPEST for leaf in leaves):
        raise limits.too_deep(path)
    groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
    limits.check_count(path, metadata.num_rows, metadata.num_rows * len(leaves))
    # A column chunk's metadata would say more, but pyarrow aborts the process if it is asked for a damaged one.
    limits.check_size(path, sum(group.total_byte_size for group in groups), "unpacks to")

    coded = open_parquet(source, read_dictionary=[leaf.path for leaf in leaves])
    cells = characters = 0
    for group, at in product(range(len(groups)), range(len(leaves))):
        for values in _coded_values(coded, group, at):
            cells += len(values)
            if pyarrow.types.is_dictionary(values.type) and leaves[at].physical_type == "BYTE_ARRAY":
                lengths = pyarrow.compute.binary_length(values.dictionary).take(values.indices)
                characters += pyarrow.compute.sum(lengths).as_py() or 0
            limits.check_count(path, 0, cells)
            limits.check_size(path, characters, "unpacks to")


def _coded_values(coded: Any, group: int, leaf: int) -> Iterator[Any]:
    """A column's values in batches, for as long as they are stored as repeats."""
    import pyarrow

    known = None
    # Some encodings cannot be read as a dictionary. Damage is reported when the rows are read.
    with suppress(pyarrow.ArrowNotImplementedError, OSError):
        for batch in coded.reader.iter_batches(BATCH, [group], column_indices=[leaf], use_threads=False):
            values = batch.column(0)
            while pyarrow.types.is_nested(values.type):
                values = values.field(0) if pyarrow.types.is_struct(values.type) else values.values
            yield values
            if pyarrow.types.is_dictionary(values.type):
                # The stored dictionary comes whole with the first batch. If it grows, the writer gave it up, and the
                # remaining values are in the row group's size already.
                if known and len(values.dictionary) > known:
                    return
                known = len(values.dictionary)
