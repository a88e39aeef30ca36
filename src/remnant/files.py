"""Writing files so that a crash leaves either the old content or the new."""

import os
import uuid
from pathlib import Path

from remnant.errors import InputError

# A file, folder or model, as the public functions take it.
Source = str | os.PathLike[str]


def write_atomically(path: Path, text: str) -> None:
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with scratch.open("w", encoding="utf-8", errors="replace", newline="") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path}: {error.strerror}. Choose another.") from error
    if not os.access(path, os.W_OK):
        raise InputError(f"Cannot write to {path}. Choose another folder.")
