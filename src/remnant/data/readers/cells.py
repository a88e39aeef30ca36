"""A spreadsheet's cells as its user sees them, and CSV whose text a spreadsheet will neither run nor retype."""

import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import lru_cache
from itertools import pairwise

from remnant.core.files import FORMULA
from remnant.core.messages import say
from remnant.kinds.date import MONTHS

# The file does not say how these are shown: that is a setting of the computer that opens it.
SHORT_DATE, SHORT_DATE_AND_TIME = "[regional]yyyy-mm-dd", "[regional]yyyy-mm-dd hh:mm"
_REGIONAL = re.compile(r"\[regional\]|\[\$-(?:F800|F400|x-sys\w+)\]", re.I)
_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|am/pm|e[+-]|y+|m+|d+|h+|s+|.', re.I | re.S)
_IGNORED = re.compile(r"\*.|\[(?:black|blue|cyan|green|magenta|red|white|yellow|color ?\d+|regional)\]", re.I)
_CURRENCY_AND_LANGUAGE = re.compile(r"\[\$([^-\]]*)(?:-([\w-]+))?\]")
_ENGLISH = re.compile(r"[0-9a-f]{0,2}09|en(-\w+)?|f[48]00|x-sys\w+", re.I)
_AT_MOST = re.compile(r"\[<=(\d+)\]")
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_PLACES = ("0", "#", "?")
_LONGEST_FORMAT = 255
_EXACT = Context(prec=1000, rounding=ROUND_HALF_UP)
# A code such as "yyyy" or "#", or, where the code is empty, text to show as it is.
_Token = tuple[str, str]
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


# A spreadsheet's number as its format shows it (ECMA-376, part 1, 18.8.31), with English names and separators.
# Spreadsheet libraries give the stored number: 70, where the user sees and the model saw the PIN 0070. A format that
# is not understood here is refused, because the model would be asked for a text that it never saw.


class UnknownFormat(ValueError):
    pass


def follows_region(code: str) -> bool:
    return bool(_REGIONAL.search(code))


def formatted(value: float, code: str, *, from_1904: bool = False) -> str:
    sections = _sections(code)
    # The sections are for positive numbers, negative ones and zero.
    at = 1 if value < 0 and len(sections) > 1 else 2 if value == 0 and len(sections) > 2 else 0
    tokens = sections[at]
    # The built-in format for telephone numbers picks its section by their length.
    if len(sections) == 2 and sections[0] and (most := _AT_MOST.fullmatch(sections[0][0][0])) and value >= 0:
        tokens = sections[0][1:] if value <= int(most[1]) else sections[1]
    if any(code[:1] in ("y", "m", "d", "h", "s", "[") for code, _ in tokens):
        return _date_and_time(value, tokens, from_1904).strip()
    text = _number(Decimal(f"{abs(value):.15g}"), tokens).strip()
    if not text:
        raise UnknownFormat
    return f"-{text}" if value < 0 and at == 0 and re.search("[1-9]", text) else text


@lru_cache(maxsize=256)
def _sections(code: str) -> list[list[_Token]]:
    if len(code) > _LONGEST_FORMAT:
        raise UnknownFormat
    sections: list[list[_Token]] = [[]]
    for token in _TOKEN.findall(code or "General"):
        if token == ";":
            sections.append([])
        elif match := _CURRENCY_AND_LANGUAGE.fullmatch(token):
            if match[2] and not _ENGLISH.fullmatch(match[2]) and re.search("mmm|ddd", code, re.I):
                raise UnknownFormat
            sections[-1].append(("", match[1]))
        elif token[0] in '"\\_':
            sections[-1].append(("", {'"': token[1:-1], "\\": token[1:], "_": " "}[token[0]]))
        elif not _IGNORED.fullmatch(token):
            is_code = token[0] in "0#?.,%/@[" or (token.isascii() and token[0].isalpha())
            sections[-1].append((token.lower(), token) if is_code else ("", token))
    # A section with @ is for text, and a number under it is shown in the general way.
    return [section for section in sections if ("@", "@") not in section] or [[("general", "")]]


def _number(size: Decimal, tokens: list[_Token]) -> str:
    codes = [code for code, _ in tokens]
    if not set(codes) <= {"", "general", "e+", *_PLACES, ".", ",", "%"}:
        raise UnknownFormat
    size = size.scaleb(2 * codes.count("%"))
    if "general" in codes:
        return "".join(f"{size:f}" if code == "general" else text for code, text in tokens)
    if "e+" in codes:
        return _scientific(size, "".join(text for _, text in tokens))
    places = [at for at, code in enumerate(codes) if code in _PLACES]
    if not places:
        return "".join(text for _, text in tokens)
    point = codes.index(".") if "." in codes else len(codes)
    whole, fraction = [at for at in places if at < point], [at for at in places if at > point]
    commas = [at for at in range(places[0], len(codes)) if codes[at] == ","]
    grouped = bool(whole) and any(at < whole[-1] for at in commas)
    # A comma after the last digit counts in thousands.
    size = size.scaleb(-3 * sum(at > places[-1] for at in commas))
    digits, _, decimals = f"{_EXACT.quantize(size, Decimal(1).scaleb(-len(fraction))):f}".partition(".")

    shown = ["" if at in commas or at in places else text for at, (_, text) in enumerate(tokens)]
    padded = next((len(whole) - count for count, at in enumerate(whole) if codes[at] == "0"), 0)
    digits = digits.lstrip("0").zfill(padded)
    if grouped:
        digits = re.sub(r"(?<=\d)(?=(\d{3})+$)", ",", digits)
    for at in [] if grouped else reversed(whole[1:]):
        digits, shown[at] = digits[:-1], digits[-1:]
    first = whole[0] if whole else point
    shown[first] = digits + shown[first]
    kept = max((count for count, at in enumerate(fraction, 1) if codes[at] == "0"), default=0)
    for at, digit in zip(fraction, decimals.rstrip("0").ljust(kept, "0"), strict=False):
        shown[at] = digit
    return "".join(shown)


def _scientific(size: Decimal, code: str) -> str:
    match = re.fullmatch(r"0(?:\.(0+))?(E)\+(0+)", code, re.I)
    if match is None:
        raise UnknownFormat
    decimals = len(match[1] or "")
    size = Context(prec=decimals + 1, rounding=ROUND_HALF_UP).plus(size)
    exponent = size.adjusted() if size else 0
    return f"{size.scaleb(-exponent):.{decimals}f}{match[2]}{exponent:+0{len(match[3]) + 1}}"


def _date_and_time(days: float, tokens: list[_Token], from_1904: bool) -> str:
    if not 0 <= days < 2_900_000:
        raise UnknownFormat
    seconds = round(days * 86400)
    # Spreadsheets count a 29 February 1900, which never was.
    start = datetime(1904, 1, 1) if from_1904 else datetime(1899, 12, 31 if days < 60 else 30)
    when = start + timedelta(seconds=seconds)
    month, day = MONTHS[when.month - 1], _DAYS[when.weekday()]
    hour = (when.hour + 11) % 12 + 1 if any(code == "am/pm" for code, _ in tokens) else when.hour
    numbers = {"m": when.month, "d": when.day, "h": hour, "s": when.second}
    parts = {letter * width: f"{number:0{width}}" for letter, number in numbers.items() for width in (1, 2)}
    parts |= {"yy": f"{when:%y}", "yyyy": str(when.year), "am/pm": "AM" if when.hour < 12 else "PM"}
    parts |= {"mmm": month[:3], "mmmm": month, "mmmmm": month[0], "ddd": day[:3], "dddd": day}
    parts |= {"[h]": str(seconds // 3600), "[hh]": f"{seconds // 3600:02}", ".": ".", ",": ",", "/": "/", "t": "T"}

    units = [(at, code.lstrip("[")[:1]) for at, (code, _) in enumerate(tokens) if code[:1].isalpha() or "[" in code]
    # "m" means minutes after hours or before seconds.
    minutes = {at for (_, before), (at, _) in pairwise(units) if before == "h"}
    minutes |= {at for (at, _), (_, after) in pairwise(units) if after == "s"}
    if any(code and code not in parts for code, _ in tokens):
        raise UnknownFormat
    return "".join(
        f"{when.minute:0{len(code)}}" if code in ("m", "mm") and at in minutes else parts[code] if code else text
        for at, (code, text) in enumerate(tokens)
    )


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
    warn_of_region: Callable[[], object] = tuple

    def __reduce__(self) -> tuple[object, ...]:
        """A copy gives no warning. Its sheet has given that by then."""
        return Cell, (self.value, self.format, self.from_1904)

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
