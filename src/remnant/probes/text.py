"""Bytes to text, and text to a form in which equal content compares equal."""

import codecs
import json
import unicodedata
from pathlib import Path
from typing import Any

from remnant import progress
from remnant.errors import InputError

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. Check the path.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give a readable file.") from error


def read_text(path: Path) -> str:
    """The file's text with plain line ends. A guessed encoding is reported."""
    text = _decode(read_bytes(path), path)
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").removesuffix("\x1a")


def _decode(data: bytes, path: Path) -> str:
    remedy = "Save it as UTF-8."
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            try:
                return data.decode(encoding)
            except UnicodeDecodeError as error:
                raise InputError(f"{path} is marked as {encoding} but is not. {remedy}") from error
    if b"\0" not in data:
        try:
            return data.decode("utf-8")
        except UnicodeDecodeError as error:
            # Valid multi-byte characters elsewhere mean damaged UTF-8, which any guess would garble.
            if len(data.decode("utf-8", "ignore")) > len(data.decode("ascii", "ignore")) + len(data) // 50:
                line = data.count(b"\n", 0, error.start) + 1
                raise InputError(f"{path}, line {line}: not valid UTF-8. {remedy}") from error
    guess = _guess_encoding(data)
    if guess is None:
        raise InputError(f"{path} is not text in a known encoding. {remedy}")
    progress.note(f"Warning: {path} is not UTF-8; read as {guess}. If that is wrong, save it as UTF-8.")
    return data.decode(guess)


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
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: not valid JSON ({error.msg}). If it is cut off, copy it again."
        ) from error
    except RecursionError as error:
        raise InputError(f"{path} is nested too deeply to be read. Check that it is the right file.") from error


def canonical(text: str) -> str:
    """For deciding whether two texts are the same: case, spacing and Unicode form are ignored."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
