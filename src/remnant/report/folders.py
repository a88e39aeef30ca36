"""Output folders: whose files may be replaced, and reading back the one that records a run."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from remnant.errors import InputError
from remnant.files import make_folder
from remnant.probes.text import read_json

PAGE_FILE = "report.html"
_PAGE_SIGNATURE = b'name="generator" content="remnant"'

R = TypeVar("R", bound=BaseModel)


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


def not_ours(path: Path) -> InputError:
    return InputError(f"{path} exists and was not written by remnant. Choose another --out, or move it.")


def read_versioned(file: Path, kind: type[R], field: str, newest: int, command: str) -> R:
    data = read_json(file)
    version = data.get(field) if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{file} is not a result of `remnant {command}`. Give the folder that it wrote.")
    if version > newest:
        raise InputError(f"{file} was written by a newer remnant ({field.replace('_', ' ')} {version}). Upgrade.")
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise InputError(
            f"{file} is damaged at '{place}' ({problem['msg']}). Run `remnant {command}` again."
        ) from error
