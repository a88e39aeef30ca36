"""An audit's two files."""

from os import PathLike
from pathlib import Path

from remnant.core.files import as_json, write_atomically, write_together
from remnant.core.results.audit import SCHEMA_VERSION, Result
from remnant.core.results.storage import read_versioned
from remnant.reporting.folders import PAGE_FILE, claim_folder

RESULT_FILE = "result.json"


def prepare_folder(folder: Path) -> None:
    claim_folder(folder, RESULT_FILE, b'"schema_version"')


def write_outputs(result: Result, folder: Path) -> None:
    from remnant.reporting.page import render

    write_together({folder / RESULT_FILE: as_json(result.model_dump(), indent=1), folder / PAGE_FILE: render(result)})


def write_page(result: Result, folder: Path) -> Path:
    from remnant.reporting.page import render

    write_atomically(folder / PAGE_FILE, render(result))
    return folder / PAGE_FILE


def result_file(path: str | PathLike[str]) -> Path:
    place = Path(path).expanduser()
    return place / RESULT_FILE if place.is_dir() else place


def load_result(path: str | PathLike[str]) -> Result:
    """The result that an audit wrote. `path` is its folder, or its result.json."""
    return read_versioned(result_file(path), Result, "schema_version", SCHEMA_VERSION, "audit")
