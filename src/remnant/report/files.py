"""An audit's two files."""

from os import PathLike
from pathlib import Path

from pydantic import ValidationError

from remnant.errors import InputError
from remnant.files import make_folder, write_atomically
from remnant.probes.text import read_json
from remnant.result import SCHEMA_VERSION, Result

RESULT_FILE, PAGE_FILE = "result.json", "report.html"
_SIGNATURES = {RESULT_FILE: b'"schema_version"', PAGE_FILE: b'name="generator" content="remnant"'}


def prepare_folder(folder: Path) -> None:
    """An earlier audit's files may be replaced; anyone else's may not."""
    make_folder(folder)
    for name, signature in _SIGNATURES.items():
        path = folder / name
        if path.is_dir() or (path.exists() and signature not in path.read_bytes()):
            raise InputError(f"{path} exists and was not written by remnant. Choose another --out, or move it.")


def write_outputs(result: Result, folder: Path) -> None:
    # If the page then fails, no older verdict is left standing beside the new result.
    (folder / PAGE_FILE).unlink(missing_ok=True)
    write_atomically(folder / RESULT_FILE, result.model_dump_json(indent=1) + "\n")
    write_page(result, folder)


def write_page(result: Result, folder: Path) -> Path:
    from remnant.report.page import render

    write_atomically(folder / PAGE_FILE, render(result))
    return folder / PAGE_FILE


def load_result(path: str | PathLike[str]) -> Result:
    """The result that an audit wrote. `path` is its folder, or its result.json."""
    file = Path(path) / RESULT_FILE if Path(path).is_dir() else Path(path)
    data = read_json(file)
    version = data.get("schema_version") if isinstance(data, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{file} is not an audit's result. Give the folder that `remnant audit` wrote.")
    if version > SCHEMA_VERSION:
        raise InputError(f"{file} was written by a newer remnant (schema version {version}). Upgrade.")
    try:
        return Result.model_validate(data)
    except ValidationError as error:
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"]))
        raise InputError(f"{file} is damaged at '{place}' ({problem['msg']}). Run the audit again.") from error
