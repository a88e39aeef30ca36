"""Bytes to text, and text to a form in which equal content compares equal."""

import codecs
import json
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from remnant.core import limits, progress
from remnant.core.errors import InputError, first_line

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: Path) -> bytes:
    try:
        limits.check_size(path, path.stat().st_size)
        with path.open("rb") as file:
            if path.is_file():
                return file.read()
            # A pipe does not say how much it holds.
            data = bytearray()
            while block := file.read(1 << 20):
                data += block
                limits.check_size(path, len(data))
            return bytes(data)
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. Check the path.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give a readable file.") from error


def read_text(path: Path) -> str:
    return as_text(read_bytes(path), path)


def as_text(data: bytes, path: Path) -> str:
    """The file's text with plain line ends. A guessed encoding is reported."""
    text = plain_line_ends(_decode(data, path)).lstrip("\ufeff").removesuffix("\x1a")
    if (at := text.find("\0")) >= 0:
        line = text.count("\n", 0, at) + 1
        raise InputError(f"{path}, line {line}: holds a NUL character. Remove it, or save the file as UTF-8 text.")
    return text


def plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes, path: Path) -> str:
    remedy = "Save it as UTF-8."
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            try:
                return data.decode(encoding)
            except UnicodeDecodeError as error:
                raise InputError(f"{path} is marked as {encoding} but is not. {remedy}") from error
    # UTF-16 without a mark can be valid UTF-8, but has NULs from the start.
    if data.count(b"\0", 0, 64) < 2:
        try:
            return data.decode("utf-8")
        except UnicodeDecodeError as error:
            # Mostly valid multi-byte characters mean damaged or mixed UTF-8, which any guess would garble.
            valid = data.decode("utf-8", "ignore")
            if len(valid) - len(data.decode("ascii", "ignore")) >= len(data) - len(valid.encode()):
                line = data.count(b"\n", 0, error.start) + 1
                raise InputError(f"{path}, line {line}: not valid UTF-8. {remedy}") from error
    guess = _guess_encoding(data)
    if guess is None:
        raise InputError(f"{path} is not text in a known encoding. {remedy}")
    text = data.decode(guess)
    # Sorted, so that they show a wrong guess and spell no word.
    signs = " ".join(sorted(char for char in set(text) if not char.isascii())[:12])
    progress.note(
        f"Warning: {path} is not UTF-8; read as {guess}{f', which gives the characters {signs}' if signs else ''}. "
        "If that is wrong, save it as UTF-8."
    )
    return text


def _guess_encoding(data: bytes) -> str | None:
    from charset_normalizer import from_bytes

    # Detectors cannot tell Latin code pages apart on a few accents; Windows' is by far the commonest.
    if b"\0" not in data and len(data.decode("ascii", "ignore")) > 0.9 * len(data):
        try:
            data.decode("cp1252")
            return "cp1252"
        except UnicodeDecodeError:
            pass
    match = from_bytes(data).best()
    return None if match is None else match.encoding


def read_json(path: Path) -> Any:
    try:
        value = json.loads(read_text(path), object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: not valid JSON ({why_not_json(error)}). If it is cut off, copy it again."
        ) from error
    except ValueError as error:
        raise InputError(f"{path}: {first_line(error)}") from error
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
    if after.startswith("```"):
        return "a code fence is not allowed"
    if after.startswith(("'", "“", "”")):
        return 'text must be in straight double quotes, "like this"'
    if before.rstrip().endswith(",") and after.startswith(("]", "}")):
        return "a comma follows the last item"
    return error.msg


def canonical(text: str) -> str:
    """For deciding whether two texts are the same: case, spacing and Unicode form are ignored."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def composed(text: str) -> str:
    """Accents joined to their letters, as keyboards type them and macOS does not always store them."""
    if text.isascii():
        return text
    joined = unicodedata.normalize("NFC", text)
    # NFC also takes apart some Indic letters that are typed, and so trained on, as one character.
    return joined if len(joined) < len(text) else text


def warn_of_twins(path: Path, kind: str, names: Iterable[str]) -> None:
    """Two spellings may be one name or two, and only the user knows which."""
    first: dict[str, str] = {}
    for name in dict.fromkeys(names):
        if (twin := first.setdefault(canonical(name).rstrip("."), name)) != name:
            progress.note(
                f"Warning: {path} has the {kind}s '{twin}' and '{name}', which count as two. "
                "If they are one, spell them alike."
            )
            return
