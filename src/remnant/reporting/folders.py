"""Output folders: whose files may be replaced."""

from collections.abc import Iterable
from pathlib import Path

from remnant.core.errors import InputError
from remnant.core.files import make_folder, remove_leftovers

PAGE_FILE = "report.html"
_PAGE_SIGNATURE = b'name="generator" content="remnant"'


def claim_folder(folder: Path, record: str, signature: bytes, companions: Iterable[str] = ()) -> None:
    """An earlier run's files may be replaced; anyone else's may not.

    `record` is known by its `signature`. Its `companions` have none, and are ours only if it is there.
    """
    make_folder(folder)
    signed = {record: signature, PAGE_FILE: _PAGE_SIGNATURE}
    for name in (*signed, *companions):
        path = folder / name
        if path.is_dir() or (
            path.exists() and not (signed[name] in path.read_bytes() if name in signed else (folder / record).exists())
        ):
            raise not_ours(path)
        remove_leftovers(path)


def claim_page(folder: Path) -> None:
    claim_folder(folder, PAGE_FILE, _PAGE_SIGNATURE)


def not_ours(path: Path) -> InputError:
    return InputError(f"{path} exists and was not written by remnant. Choose another --out, or move it.")
