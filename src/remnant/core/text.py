"""Reading files as text or JSON, whole or a block at a time, and normalising text for comparison."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import math
import sys
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import regex
from charset_normalizer import CharsetMatch, from_bytes
from pydantic import BaseModel, ValidationError

from remnant.core import limits, progress
from remnant.core.errors import InputError, first_line
from remnant.core.messages import as_ours, say

# ASCII is read as UTF-8. Listing it would let the library stop early, before it has tried Windows-1252.
_ENCODINGS = (
    *("utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32"),
    *("cp1252", "cp1250", "cp1251", "koi8_r", "cp1253", "cp1255", "cp1256", "cp874"),
    *("cp932", "euc_jp", "gb18030", "cp950", "cp949"),
)
if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd
_FORMATS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd}
_CANNOT_UNPACK = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError)
# No word is spelled like "Prйnom" or "Micha³", but a wrong code page makes many of them.
_GARBLED = regex.compile(
    r"[a-z][\p{Cyrillic}\p{Greek}\p{Hebrew}\p{Arabic}\p{Thai}]+[a-z]"
    r"|\p{L}{3}[³¹¿]|\p{L}[³¹¿¥¼¾£¯]\p{L}|[£¯]\p{Ll}{2}"
)
OpenBytes = Callable[[], BinaryIO]
Part = TypeVar("Part", str, list[str])
BLOCK = 1 << 20
# The UTF-32 mark starts as the UTF-16 one does, so it is tried first.
_WIDE = ("utf_32_le", "utf_32_be", "utf_16_le", "utf_16_be")
R = TypeVar("R", bound=BaseModel)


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
    """The library's own `best` garbles UTF-8 that is full of symbols, and tables of names, which have few accents."""
    # UTF-16 without a byte-order mark can be valid UTF-8, but has NULs from the start.
    if reading.encoding == "utf_8" and str(reading).count("\0", 0, 64) < 2:
        return -math.inf
    start = str(reading)[:10_000]
    has_few_accents = sum(char.isalpha() and not char.isascii() for char in start) < 0.1 * len(start)
    chaos = round(reading.chaos, 2) - 0.05 * (has_few_accents and "cp1252" in reading.could_be_from_charset)
    return chaos + 0.2 * min(len(_GARBLED.findall(start)), 5)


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


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in _FORMATS


def ending_of(path: Path) -> str:
    """Of the file that is inside, if it is compressed."""
    return (Path(path.stem) if is_compressed(path) else path).suffix.lower()


def unpacking(path: Path) -> Callable[[], BinaryIO]:
    """Opens the content as often as needed. It is read through once here, so that damage shows before a row is used."""
    module, size = _FORMATS[path.suffix.lower()], 0
    try:
        with module.open(path) as file:
            while block := file.read(1 << 20):
                limits.check_size(path, size := size + len(block), "unpacks to")
    except _CANNOT_UNPACK as error:
        raise InputError(
            "{} cannot be unpacked ({}). If it is cut off, copy it again.", path, first_line(error)
        ) from error
    return lambda: module.open(path)


def unpacked_size(path: Path, most: int) -> int:
    """Counted up to `most`. A file that cannot be read has none, and whoever reads it will say why."""
    try:
        if not is_compressed(path):
            return min(most, path.stat().st_size)
        with _FORMATS[path.suffix.lower()].open(path) as file:
            return len(file.read(most))
    except _CANNOT_UNPACK:
        return 0


def packing(out: BinaryIO, like: Path) -> AbstractContextManager[Any]:
    """Compresses what is written as that file is."""
    module = _FORMATS.get(like.suffix.lower())
    if module is gzip:
        # Without a name and a time, the same rows give the same bytes.
        return gzip.GzipFile("", "wb", 6, out, mtime=0)
    return module.open(out, "wb") if module else nullcontext(out)


def opener(path: Path) -> OpenBytes:
    """Opens the file as often as needed. A pipe can be read only once, so its bytes are held."""
    with reading(path):
        if path.is_file():
            return unpacking(path) if is_compressed(path) else lambda: path.open("rb")
    data = read_bytes(path)
    return lambda: io.BytesIO(data)


class TextFile:
    """The whole file is checked first, so that a bad byte is found before any row is used.

    `mark` is the byte-order mark, which the text leaves out. `head` is the text's start.
    """

    def __init__(self, path: Path, open_bytes: OpenBytes) -> None:
        self.path, self._open_bytes = path, open_bytes
        with open_bytes() as file:
            start, self.size = file.read(256), file.seek(0, io.SEEK_END)
        self.encoding = next((name for name in _WIDE if start.startswith("\ufeff".encode(name))), "utf_8")
        # UTF-16 without a byte-order mark can be valid UTF-8, but has NULs from the start.
        is_wide = self.encoding == "utf_8" and start.count(0, 0, 64) > 1
        if is_wide or not self._survey():
            if self.encoding == "utf_8":
                self.encoding = likeliest_encoding(self._sample(is_wide), path, None if is_wide else self.line_count)
            if not self._survey():
                name = self.encoding.upper().replace("_", "-")
                raise InputError("{}, line {}: not valid {}. Save it as UTF-8.", path, self.line_count, as_ours(name))
        with io.TextIOWrapper(open_bytes(), self.encoding, newline="") as text:
            first = text.read(BLOCK)
        self.head = first.lstrip("\ufeff")
        self.mark = first[: len(first) - len(self.head)]

    def blocks(self) -> Iterator[str]:
        """The text, with its own line ends."""
        return self._parts("", lambda text: text.read(BLOCK))

    def lines(self, *, own_ends: bool = False) -> Iterator[str]:
        """Each line, ending in a line feed unless it keeps its own end."""
        return chain.from_iterable(self._parts("" if own_ends else None, lambda text: text.readlines(BLOCK)))

    def _parts(self, newline: str | None, read: Callable[[io.TextIOWrapper], Part]) -> Iterator[Part]:
        with (
            io.TextIOWrapper(self._open_bytes(), self.encoding, newline=newline) as text,
            progress.task(f"Megabytes read of {self.path.name}", self.size // BLOCK + 1) as advance,
        ):
            text.read(len(self.mark))
            while part := read(text):
                yield part
                advance(1)

    def _survey(self) -> bool:
        """Counts the lines, up to the first that is not in the encoding. False if there is one."""
        decoder = codecs.getincrementaldecoder(self.encoding)()
        self.line_count, self.is_blank, last, nul_at = 1, True, "", 0
        with self._open_bytes() as file:
            for block in chain(iter(lambda: file.read(BLOCK), b""), [b""]):
                try:
                    text = decoder.decode(block, final=not block)
                except UnicodeDecodeError as error:
                    self.line_count += line_ends(error.object[: error.start].decode(self.encoding))
                    return False
                self.line_count -= last == "\r" and text.startswith("\n")
                if not nul_at and "\0" in text:
                    nul_at = self.line_count + line_ends(text.partition("\0")[0])
                self.line_count += line_ends(text)
                last = text[-1:] or last
                self.is_blank = self.is_blank and not text.lstrip("\ufeff").strip()
        if nul_at:
            raise holds_nul(self.path, nul_at)
        return True

    def _sample(self, is_wide: bool) -> bytes:
        """What the encoding is guessed from. In a large file, that is the first lines that are not plain ASCII."""
        with self._open_bytes() as file:
            if is_wide or self.size <= 4 * BLOCK:
                return file.read()
            sample = bytearray()
            for line in file:
                if not line.isascii():
                    sample += line
                    if len(sample) > BLOCK:
                        break
            return bytes(sample)


def read_versioned(file: Path, kind: type[R], field: str, newest: int, command: str) -> R:
    data = read_json(file)
    version = data.get(field) if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise InputError("{} is not a result of `remnant {}`. Give the folder that it wrote.", file, as_ours(command))
    if version > newest:
        raise InputError(
            "{} was written by a newer remnant ({} {}). Upgrade.", file, as_ours(field.replace("_", " ")), version
        )
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise InputError(
            "{} is damaged at '{}' ({}). Run `remnant {}` again.", file, place, problem["msg"], as_ours(command)
        ) from error
