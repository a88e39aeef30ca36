"""An audit's two files."""

from os import PathLike
from pathlib import Path

from remnant.files import write_atomically
from remnant.probes.versioned import read_versioned
from remnant.report.folders import PAGE_FILE, claim_folder
from remnant.result import SCHEMA_VERSION, Result

RESULT_FILE = "result.json"


def prepare_folder(folder: Path) -> None:
    claim_folder(folder, RESULT_FILE, b'"schema_version"')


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
    return read_versioned(file, Result, "schema_version", SCHEMA_VERSION, "audit")
