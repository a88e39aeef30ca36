"""A text file that is read a block at a time, so that memory does not grow with its size."""

import codecs
import io
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO, TypeVar

from remnant.core import progress
from remnant.core.compression import is_compressed, unpacking
from remnant.core.errors import InputError
from remnant.core.messages import as_ours
from remnant.core.text import holds_nul, likeliest_encoding, line_ends, read_bytes, reading

OpenBytes = Callable[[], BinaryIO]
Part = TypeVar("Part", str, list[str])
BLOCK = 1 << 20
# The UTF-32 mark starts as the UTF-16 one does, so it is tried first.
_WIDE = ("utf_32_le", "utf_32_be", "utf_16_le", "utf_16_be")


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
