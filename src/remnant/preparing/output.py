"""Writing prepared files without replacing anything."""

from collections.abc import Mapping
from pathlib import Path

from remnant.errors import InputError
from remnant.files import make_folder, write_atomically


def write_new(files: Mapping[Path, str]) -> None:
    """A file that already holds its text is left alone, so an interrupted command can be run again."""
    for path, text in files.items():
        if (path.exists() or path.is_symlink()) and not (path.is_file() and path.read_bytes() == text.encode()):
            raise taken(path)
    for path, text in files.items():
        if not path.exists():
            make_folder(path.parent)
            write_atomically(path, text)


def taken(path: Path) -> InputError:
    return InputError(f"{path} exists, and may hold your own work. Choose another --out, or move it.")
