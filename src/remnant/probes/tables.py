"""Files of rows, in any supported format, as plain records with standard column names."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, time
from pathlib import Path
from typing import Any

from remnant.errors import InputError, first_line, import_extra
from remnant.probes.text import read_bytes, read_text

_SEPARATORS = ",\t;|"
_LINES_BEFORE_HEADER = 20
_LARGEST_CELL = 2**31 - 1
# Numbers stay as typed: 1.50 and 1.5 are different answers to a language model.
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _: None)
_NOT_SPACE = re.compile(r"\S")


@dataclass(frozen=True)
class Columns:
    """What a reader looks for: other names for its columns, and the sets that make a usable header."""

    required: tuple[tuple[str, ...], ...]
    other_names: Mapping[str, str]

    def standardise(self, names: Iterable[object]) -> list[str]:
        plain = [re.sub(r"[\s_-]+", "_", str(name or "").strip().casefold()) for name in names]
        # Another name stands in only where the standard one is absent.
        for other, standard in self.other_names.items():
            if other in plain and standard not in plain:
                plain[plain.index(other)] = standard
        return plain

    def is_header(self, names: Iterable[object]) -> bool:
        standard = set(self.standardise(names))
        return any(standard.issuperset(needed) for needed in self.required)

    @property
    def wanted(self) -> str:
        return ", or ".join(" and ".join(f"'{name}'" for name in needed) for needed in self.required)


@dataclass(frozen=True)
class Record:
    where: str
    fields: dict[str, Any]

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.where}: {problem}")

    def text(self, name: str) -> str | None:
        """A single value as text, or None if it is absent or blank."""
        return self._scalar(name, self.fields.get(name))

    def texts(self, name: str) -> tuple[str, ...]:
        """A value or a list of values. In a flat table, a list is a JSON array of strings in one cell."""
        value = self.fields.get(name)
        if isinstance(value, str) and re.match(r'\s*\[\s*"', value):
            try:
                value = _JSON.decode(value)
            except (ValueError, RecursionError):
                value = [value]
        values = value if isinstance(value, list) else [value]
        return tuple(dict.fromkeys(text for each in values if (text := self._scalar(name, each))))

    def verbatim(self, name: str) -> str:
        """A value that must be there, with its spacing as it stands."""
        return self._verbatim(name, self.fields.get(name))

    def verbatim_list(self, name: str) -> tuple[str, ...]:
        """Likewise a list, repeats included."""
        value = self.fields.get(name)
        if not isinstance(value, list):
            value = list(self.texts(name))
        return tuple(self._verbatim(name, each) for each in value or [None])

    def _verbatim(self, name: str, value: object) -> str:
        text = self._scalar(name, value)
        if text is None:
            raise self.error(f"'{name}' is missing or empty. Fill it in, or remove the row.")
        return value if isinstance(value, str) else text

    def _scalar(self, name: str, value: object) -> str | None:
        if isinstance(value, dict | list):
            raise self.error(f"'{name}' must be text, not a nested list or object.")
        if value is None or value != value:
            return None
        if isinstance(value, datetime) and value.time() == time():
            value = value.date()
        text = str(value).lower() if isinstance(value, bool) else str(value).strip()
        if re.search("[\ud800-\udfff]", text):
            raise self.error(f"'{name}' holds half of a Unicode character. Mend or remove it.")
        return text or None


def read_records(path: Path, columns: Columns) -> list[Record]:
    suffix = path.suffix.lower()
    if suffix == ".parquet":
        records = _from_objects(_parquet_rows(path), columns)
    elif suffix in (".xlsx", ".xlsm"):
        records = _from_grid(path, _sheet_rows(path, columns), columns)
    else:
        text = read_text(path)
        start = text.lstrip()[:1]
        if not start:
            raise InputError(f"{path} is empty. It needs rows with {columns.wanted}.")
        if suffix in (".json", ".jsonl", ".ndjson") or (start in "[{" and suffix not in (".csv", ".tsv")):
            records = _from_objects(_json_rows(path, text), columns)
        else:
            records = _from_grid(path, _delimited_rows(path, text, columns), columns)
    found = list(records)
    if not found:
        raise InputError(f"{path} has no rows. It needs rows with {columns.wanted}.")
    return found


def _json_rows(path: Path, text: str) -> Iterator[tuple[str, object]]:
    """Reads values one after another, which covers JSON Lines, arrays and indented objects alike."""
    position, line, row = 0, 1, 0
    while match := _NOT_SPACE.search(text, position):
        line += text.count("\n", position, match.start())
        try:
            value, position = _JSON.raw_decode(text, match.start())
        except json.JSONDecodeError as error:
            at = error.lineno if text[match.start()] == "[" else line
            raise InputError(
                f"{path}, line {at}: not valid JSON ({error.msg}). "
                "The file must hold one object per line, or one array of objects."
            ) from error
        except RecursionError as error:
            raise InputError(f"{path}, line {line}: nested too deeply. Rows must be flat.") from error
        if isinstance(value, list):
            for element in value:
                row += 1
                yield f"{path}, row {row}", element
        else:
            yield f"{path}, line {line}", value
        line += text.count("\n", match.start(), position)


def _parquet_rows(path: Path) -> Iterator[tuple[str, object]]:
    parquet = import_extra("pyarrow.parquet", "parquet", f"Reading {path}")
    data = read_bytes(path)
    try:
        rows = parquet.read_table(io.BytesIO(data)).to_pylist()
    except (ValueError, OSError) as error:
        raise InputError(f"{path} is not readable Parquet ({first_line(error)}). Export it again.") from error
    return ((f"{path}, row {number}", row) for number, row in enumerate(rows, 1))


def _from_objects(rows: Iterable[tuple[str, object]], columns: Columns) -> Iterator[Record]:
    for where, row in rows:
        if isinstance(row, str) and ("text",) in columns.required:
            row = {"text": row}
        if not isinstance(row, dict):
            raise InputError(f"{where}: a row must be an object with {columns.wanted}.")
        yield _record(where, columns.standardise(row), list(row.values()))


def _record(where: str, names: Sequence[str], cells: Sequence[object]) -> Record:
    fields: dict[str, Any] = {}
    for name, cell in zip(names, cells, strict=False):
        if name and fields.setdefault(name, cell) != cell:
            raise InputError(f"{where}: there are two '{name}' columns, and they differ. Remove one.")
    return Record(where, fields)


def _sheet_rows(path: Path, columns: Columns) -> list[tuple[int, Sequence[object]]]:
    openpyxl = import_extra("openpyxl", "xlsx", f"Reading {path}")
    data = read_bytes(path)
    try:
        book = openpyxl.load_workbook(io.BytesIO(data), data_only=True)
    except Exception as error:  # zipfile, XML and openpyxl each raise their own kinds
        raise InputError(f"{path} is not a readable workbook ({first_line(error)}). Save it again.") from error
    sheets = {sheet.title: list(sheet.values) for sheet in book.worksheets}
    usable = [name for name, rows in sheets.items() if any(map(columns.is_header, rows[:_LINES_BEFORE_HEADER]))]
    if len(usable) > 1:
        raise InputError(f"{path} has rows in several sheets ({', '.join(usable)}). Save one sheet alone.")
    return list(enumerate(sheets[usable[0]], 1)) if usable else []


def _delimited_rows(path: Path, text: str, columns: Columns) -> Iterator[tuple[int, Sequence[object]]]:
    csv.field_size_limit(_LARGEST_CELL)
    lines = text.split("\n", _LINES_BEFORE_HEADER)[:_LINES_BEFORE_HEADER]
    # The separator is the one under which some line is a header; guessing from prose is unreliable.
    for skipped, line in enumerate(lines):
        splits = {mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for mark in _SEPARATORS}
        if separators := [mark for mark, cells in splits.items() if columns.is_header(cells)]:
            body = io.StringIO(text.split("\n", skipped)[-1])
            break
    else:
        return
    separator = "\t" if path.suffix.lower() == ".tsv" and "\t" in separators else separators[0]
    reader = csv.reader(body, delimiter=separator, skipinitialspace=True, strict=True)
    number = skipped + 1
    try:
        for cells in reader:
            yield number, cells
            number = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"{path}, line {number}: broken quoting ({error}). "
            'Put the whole cell in quotes, and double each " inside it.'
        ) from error


def _from_grid(path: Path, rows: Iterable[tuple[int, Sequence[object]]], columns: Columns) -> Iterator[Record]:
    names: list[str] | None = None
    for number, cells in rows:
        filled = [index for index, cell in enumerate(cells) if cell is not None and str(cell).strip()]
        if names is None:
            names = columns.standardise(cells) if columns.is_header(cells) else None
        elif filled and not (columns.is_header(cells) and columns.standardise(cells) == names):
            last_named = max(index for index, name in enumerate(names) if name)
            if filled[-1] > last_named:
                raise InputError(
                    f"{path}, line {number}: more cells than the header has names. "
                    "Put quotes around any cell that holds the separator, or name the column."
                )
            yield _record(f"{path}, line {number}", names, [*cells, *[""] * (len(names) - len(cells))])
    if names is None:
        raise InputError(f"{path} has no header row with {columns.wanted}. Add one, or rename the columns.")
