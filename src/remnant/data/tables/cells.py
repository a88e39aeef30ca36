"""Spreadsheet cells that are not plain text, and CSV whose text a spreadsheet will neither run nor retype."""

import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from remnant.core.files import FORMULA
from remnant.core.messages import say
from remnant.data.tables.number_formats import UnknownFormat, follows_region, formatted

# A table with this column was written by remnant. Its value is the version of the way that cells are guarded.
FORMAT_COLUMN, FORMAT_VERSION = "remnant_format", "1"
_ERRORS = frozenset(("#N/A", "#REF!", "#NAME?", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#ERROR!"))
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*+"
# What a spreadsheet would save in another form: 0070, 1.50, 2 March 1984, true. Short whole numbers are safe.
# Leading apostrophes match too, so that a cell that already has one is read back with it.
_RETYPED = re.compile(
    rf"'*+(?:true|false|#.*|(?![1-9]\d{{0,9}}$)(?=\D*\d)(?:[\d\s.,:/%$€£¥()+-]|{_MONTH}|[ap]m|e)++)", re.I
)
_TEXT_AS_FORMULA = re.compile(r'="([^"]*)"')
# Spreadsheets keep this many digits of a number, and turn the rest into zeros.
_DIGITS = 15


@dataclass(frozen=True)
class Unreadable:
    """A cell whose content cannot be known. `problem` follows the column's name, if the column is read."""

    problem: str


@dataclass(frozen=True, slots=True)
class Cell:
    """A number, with the format that makes it a price, a date or a code with leading zeros."""

    value: int | float
    format: str
    from_1904: bool
    warn_of_region: Callable[[], None]

    def shown(self) -> str | Unreadable:
        remedy = say("Format the column as text, and type the value as the model saw it.")
        if not abs(self.value) < 10**_DIGITS:
            return Unreadable(
                say("is a number of more than {} digits, of which spreadsheets lose some. {}", _DIGITS, remedy)
            )
        try:
            text = formatted(self.value, self.format, from_1904=self.from_1904)
        except UnknownFormat:
            return Unreadable(say("cannot be shown in its number format, {}. {}", self.format[:60], remedy))
        if follows_region(self.format):
            self.warn_of_region()
        return text


def shown(cell: object) -> str:
    """Any cell as text. A number whose format is not known comes as it is stored, and an unreadable cell as nothing."""
    if isinstance(cell, Cell):
        return text if isinstance(text := cell.shown(), str) else str(cell.value)
    return cell if isinstance(cell, str) else ""


def error_cell(text: str) -> Unreadable:
    return Unreadable(
        say("is the spreadsheet error {}. Mend the cell; if that is its text, use JSON Lines.", text[:20])
    )


def guarded_csv(rows: Sequence[Mapping[str, str]]) -> str:
    """A table for a user to edit in a spreadsheet, which `unguarded` reads back as it was."""
    text = io.StringIO()
    # Without quotes, a spreadsheet that splits at semicolons would start a cell inside the text.
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow([*rows[0], FORMAT_COLUMN])
    writer.writerows([*map(guarded, row.values()), FORMAT_VERSION] for row in rows)
    # The byte-order mark makes spreadsheets read the file as UTF-8.
    return f"\ufeff{text.getvalue()}"


def guarded(text: str) -> str:
    """With an apostrophe before what a spreadsheet would run as a formula, or would retype."""
    return f"'{text}" if _needs_guard(text) else text


def unguarded(text: str, *, ours: bool) -> str | Unreadable:
    """Undoes `guarded`, and the ways in which other programs protect text. `ours` says that remnant wrote the file."""
    if text in _ERRORS:
        return error_cell(text)
    if text.startswith("'"):
        rest = text[1:]
        # In anyone else's file, a second apostrophe makes it a quotation: '+' is the plus sign.
        return rest if (_needs_guard(rest) if ours else FORMULA.match(rest) and "'" not in rest) else text
    return match[1] if (match := _TEXT_AS_FORMULA.fullmatch(text)) else text


def _needs_guard(text: str) -> bool:
    return bool(FORMULA.match(text) or _RETYPED.fullmatch(text))
