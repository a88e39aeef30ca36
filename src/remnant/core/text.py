"""Reading files as text or JSON, and normalising text so that equal content compares equal."""

import json
import math
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from charset_normalizer import CharsetMatch, from_bytes

from remnant.core import limits, progress
from remnant.core.errors import InputError, first_line
from remnant.core.messages import as_ours, say

# ASCII is read as UTF-8. Listing it would let the library stop early, before it has tried Windows-1252.
_ENCODINGS = (
    *("utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"),
    *("cp1252", "cp1250", "cp1251", "koi8_r", "cp1253", "cp1255", "cp1256", "cp874"),
    *("cp932", "euc_jp", "gb18030", "cp950", "cp949"),
)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Checks a file's size, and turns a failure to read it into bad input."""
    try:
        limits.check_size(path, path.stat().st_size)
        yield
    except FileNotFoundError as error:
        raise InputError("{} does not exist. Check the path.", path) from error
    except OSError as error:
        raise InputError("Cannot read {}: {}. Give a readable file.", path, error.strerror) from error


def read_bytes(path: Path) -> bytes:
    with reading(path), path.open("rb") as file:
        if path.is_file():
            return file.read()
        # A pipe does not say how much it holds.
        data = bytearray()
        while block := file.read(1 << 20):
            data += block
            limits.check_size(path, len(data))
        return bytes(data)


def read_text(path: Path) -> str:
    return as_text(read_bytes(path), path)


def as_text(data: bytes, path: Path) -> str:
    """The file's text, with each line end as a line feed. An encoding that had to be guessed is reported."""
    text = plain_line_ends(data.decode(likeliest_encoding(data, path))).lstrip("\ufeff")
    if (at := text.find("\0")) >= 0:
        raise holds_nul(path, text.count("\n", 0, at) + 1)
    return text


def holds_nul(path: Path, line: int) -> InputError:
    return InputError("{}, line {}: holds a NUL character. Remove it, or save the file as UTF-8 text.", path, line)


def plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def line_ends(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def likeliest_reading(data: bytes) -> CharsetMatch | None:
    readings = from_bytes(data, cp_isolation=list(_ENCODINGS), threshold=math.inf, preemptive_behaviour=False)
    return min(readings, key=_implausibility, default=None)


def likeliest_encoding(data: bytes, path: Path, bad_line: int | None = None) -> str:
    """Where `data` is a sample of the file, `bad_line` is the file's first line that is not UTF-8."""
    if (best := likeliest_reading(data)) is None:
        raise InputError("{} is not text in a known encoding. Save it as UTF-8.", path)
    if best.encoding == "utf_8" or best.bom:
        return best.encoding
    _refuse_damaged_utf8(data, path, bad_line)
    encoding = "cp1252" if "cp1252" in best.could_be_from_charset else best.encoding
    # The characters show a wrong guess. They are sorted so that they spell none of the user's words.
    signs = " ".join(sorted(char for char in set(str(best)) if not char.isascii())[:12])
    gives = say(", which gives the characters {}", signs) if signs else ""
    progress.warn("{} is not UTF-8; read as {}{}. If that is wrong, save it as UTF-8.", path, as_ours(encoding), gives)
    return encoding


def _implausibility(reading: CharsetMatch) -> float:
    """The library's own `best` garbles UTF-8 that is full of symbols, and Windows-1252 that has few accents."""
    # UTF-16 without a byte-order mark can be valid UTF-8, but has NULs from the start.
    if reading.encoding == "utf_8" and str(reading).count("\0", 0, 64) < 2:
        return -math.inf
    start = str(reading)[:10_000]
    has_few_accents = sum(char.isalpha() and not char.isascii() for char in start) < 0.1 * len(start)
    return round(reading.chaos, 2) - 0.05 * (has_few_accents and "cp1252" in reading.could_be_from_charset)


def _refuse_damaged_utf8(data: bytes, path: Path, bad_line: int | None) -> None:
    """Any other encoding would garble every accent of a UTF-8 file that has a few stray bytes."""
    text = data.decode("utf-8", "replace")
    if "\0" not in text and len(text) - len(data.decode("ascii", "ignore")) >= 2 * text.count("\ufffd"):
        line = bad_line or text.count("\n", 0, text.find("\ufffd")) + 1
        raise InputError("{}, line {}: not valid UTF-8. Save it as UTF-8.", path, line)


def read_json(path: Path) -> Any:
    try:
        value = json.loads(read_text(path), object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(
            "{}, line {}: not valid JSON ({}). If it is cut off, copy it again.",
            path,
            error.lineno,
            as_ours(why_not_json(error)),
        ) from error
    except ValueError as error:
        raise InputError("{}: {}", path, first_line(error)) from error
    except RecursionError as error:
        raise limits.too_deep(path) from error
    limits.check_nesting(path, value)
    return value


def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON lets a later key replace an earlier one, which would silently drop an answer or a score."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        for name, value in pairs:
            if fields[name] != value:
                raise ValueError(f"an object has '{name[:40]}' twice, with different values. Remove one.")
    return fields


def why_not_json(error: json.JSONDecodeError) -> str:
    before, after = error.doc[max(0, error.pos - 200) : error.pos], error.doc[error.pos : error.pos + 200]
    if after.startswith(("//", "/*", "#")):
        return "comments are not allowed"
    if after.startswith(("'", "“", "”")):
        return 'text must be in straight double quotes, "like this"'
    if before.rstrip().endswith(",") and after.startswith(("]", "}")):
        return "a comma follows the last item"
    return error.msg


def canonical(text: str) -> str:
    """For deciding whether two texts are the same: case, spacing and Unicode form are ignored."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def composed(text: str) -> str:
    """The text with accents joined to their letters (NFC). Keyboards type them so, but macOS may store them apart."""
    if text.isascii():
        return text
    joined = unicodedata.normalize("NFC", text)
    # NFC also takes apart some Indic letters that are typed, and so trained on, as one character.
    return joined if len(joined) < len(text) else text


def warn_of_twins(path: object, kind: str, names: Iterable[str]) -> None:
    """Warns of two names that differ only in case or spacing. Only the user knows whether they are one."""
    first: dict[str, str] = {}
    for name in dict.fromkeys(names):
        if (twin := first.setdefault(canonical(name).rstrip("."), name)) != name:
            progress.warn(
                "{} has the {}s '{}' and '{}', which count as two. If they are one, spell them alike.",
                path,
                as_ours(kind),
                twin,
                name,
            )
            return
