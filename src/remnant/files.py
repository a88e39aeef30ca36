"""Writing files so that a crash leaves either the old content or the new."""

import errno
import glob
import os
import uuid
from collections.abc import Mapping
from pathlib import Path

from remnant.errors import InputError, RunError, first_line

# A file, folder or model, as the public functions take it.
Source = str | os.PathLike[str]


def write_atomically(path: Path, text: str) -> None:
    write_together({path: text})


def write_together(texts: Mapping[Path, str]) -> None:
    """Nothing changes until all are on disk, and no old file is ever left beside the new first one."""
    scratches = {path: path.with_name(f".{path.name}.{uuid.uuid4().hex}") for path in texts}
    try:
        for path, text in texts.items():
            with scratches[path].open("w", encoding="utf-8", errors="replace", newline="") as file:
                file.write(text)
                file.flush()
                os.fsync(file.fileno())
        for path in list(texts)[1:]:
            path.unlink(missing_ok=True)
        for path, scratch in scratches.items():
            scratch.replace(path)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        for scratch in scratches.values():
            scratch.unlink(missing_ok=True)


def remove_leftovers(path: Path) -> None:
    """What a killed process had written towards `path`. With --show-text, that holds erased data."""
    for scratch in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 32}"):
        scratch.unlink(missing_ok=True)


def cannot_write(path: Path, error: Exception) -> RunError:
    reason = getattr(error, "strerror", None) or first_line(error)
    return RunError(f"Cannot write {path} ({reason}). Check the disk's free space, and run the command again.")


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise cannot_write(path, error) from error
        raise InputError(f"Cannot make the folder {path}: {error.strerror}. Choose another.") from error
    if not os.access(path, os.W_OK):
        raise InputError(f"Cannot write to {path}. Choose another folder.")
