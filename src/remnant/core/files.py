"""Writing files atomically, and escaping text so that no terminal or spreadsheet acts on it."""

import errno
import glob
import json
import os
import re
import uuid
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path

from remnant.core.errors import InputError, RunError, first_line
from remnant.core.progress import UNPRINTABLE, printable

# A file, folder or model, as the public functions take it.
Source = str | os.PathLike[str]
FORMULA = re.compile(r"['\s\ufeff\u200b]*[=+@＝＋＠－-]")
_RANDOM_ENDING = "[0-9a-f]" * 32


def write_atomically(path: Path, text: str) -> None:
    write_together({path: text})


def write_together(texts: Mapping[Path, Iterable[str] | bytes]) -> None:
    """Writes files that belong together, such as a result and its report.

    All are written under temporary names first. The old files after the first are deleted before any is renamed, so a
    crash cannot leave a new result beside an old report.
    """
    temporaries = {path: path.with_name(f".{path.name}.{uuid.uuid4().hex}") for path in texts}
    try:
        for path, text in texts.items():
            with temporaries[path].open("w", encoding="utf-8", errors="replace", newline="") as file:
                if isinstance(text, bytes):
                    file.buffer.write(text)
                else:
                    file.writelines([text] if isinstance(text, str) else text)
                file.flush()
                os.fsync(file.fileno())
        for path in list(texts)[1:]:
            path.unlink(missing_ok=True)
        for path, temporary in temporaries.items():
            temporary.replace(path)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        for temporary in temporaries.values():
            temporary.unlink(missing_ok=True)


def remove_leftovers(path: Path) -> None:
    """Removes the temporary files that a killed process left for `path`. With --show-text they hold erased data."""
    for temporary in path.parent.glob(f".{glob.escape(path.name)}.{_RANDOM_ENDING}"):
        temporary.unlink(missing_ok=True)


def remove_all_leftovers(folder: Path) -> None:
    """Those of every file under `folder`, in which no other process may be writing."""
    for temporary in folder.rglob(f".*.{_RANDOM_ENDING}"):
        temporary.unlink(missing_ok=True)


def cannot_write(path: Path, error: Exception) -> RunError:
    reason = getattr(error, "strerror", None) or first_line(error)
    return RunError("Cannot write {} ({}). Check the disk's free space, and run the command again.", path, reason)


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise cannot_write(path, error) from error
        raise InputError("Cannot make the folder {}: {}. Choose another.", path, error.strerror) from error
    if not os.access(path, os.W_OK):
        raise InputError("Cannot write to {}. Choose another folder.", path)


def as_label(cell: str) -> str:
    """A CSV cell that names a row or a column, with a quote before whatever starts like a formula."""
    cell = printable(cell)
    return f"'{cell}" if FORMULA.match(cell) else cell


def as_json(data: object, indent: int | None = None) -> str:
    """JSON that keeps other scripts readable, but escapes every control character and not only the first 32."""
    text = json.dumps(data, ensure_ascii=False, allow_nan=False, indent=indent)
    return UNPRINTABLE.sub(lambda found: found[0] if found[0] == "\n" else f"\\u{ord(found[0]):04x}", text) + "\n"


def write_new(files: Mapping[Path, str]) -> None:
    """Never replaces a file. One that already holds its text is accepted, so an interrupted command can run again."""
    for path, text in files.items():
        if (path.exists() or path.is_symlink()) and not (path.is_file() and path.read_bytes() == text.encode()):
            raise taken(path)
    for path, text in files.items():
        if not path.exists():
            make_folder(path.parent)
            write_atomically(path, text)


def taken(path: Path) -> InputError:
    return InputError("{} exists, and may hold your own work. Choose another --out, or move it.", path)


def write_json_lines(path: Path, rows: Iterable[Mapping[str, object]]) -> bool:
    """Streams the rows into the file, atomically. With no rows there is no file, and the answer is False."""
    make_folder(path.parent)
    lines = (json.dumps(row) + "\n" for row in rows)
    if (first := next(lines, None)) is None:
        path.unlink(missing_ok=True)
    else:
        write_together({path: chain([first], lines)})
    return first is not None
