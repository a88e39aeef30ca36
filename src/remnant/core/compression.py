"""Files that are compressed whole, such as chats.jsonl.gz. The ending says how."""

import bz2
import gzip
import lzma
import sys
import zlib
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, BinaryIO

from remnant.core import limits
from remnant.core.errors import InputError, first_line

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

_FORMATS: dict[str, Any] = {".gz": gzip, ".bz2": bz2, ".xz": lzma, ".zst": zstd}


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
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise InputError(
            "{} cannot be unpacked ({}). If it is cut off, copy it again.", path, first_line(error)
        ) from error
    return lambda: module.open(path)


def packing(out: BinaryIO, like: Path) -> AbstractContextManager[Any]:
    """Compresses what is written as that file is."""
    module = _FORMATS.get(like.suffix.lower())
    if module is gzip:
        # Without a name and a time, the same rows give the same bytes.
        return gzip.GzipFile("", "wb", 6, out, mtime=0)
    return module.open(out, "wb") if module else nullcontext(out)
