"""Results in, something to read out. Nothing here needs a model."""

from os import PathLike
from pathlib import Path

from remnant.report.files import RESULT_FILE, load_result, write_page


def report(folder: str | PathLike[str]) -> Path:
    """Rebuilds report.html from the folder's result.json, and returns its path."""
    path = Path(folder).expanduser()
    return write_page(load_result(path), path.parent if path.name == RESULT_FILE else path)
