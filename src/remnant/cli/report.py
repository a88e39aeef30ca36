"""`remnant report`."""

from pathlib import Path
from typing import Annotated

import typer

import remnant
from remnant.cli.options import option
from remnant.progress import printable
from remnant.report.comparison import load_comparison
from remnant.report.evaluation import EVALUATION_FILE
from remnant.report.files import RESULT_FILE
from remnant.report.folders import PAGE_FILE
from remnant.report.study import STUDY_FILE, load_study
from remnant.report.terminal import comparison_summary, evaluation_summary, study_summary, summary


def report(
    folders: Annotated[list[str], typer.Argument(metavar="DIR...", help="Runs, or a folder that holds runs.")],
    out: Annotated[str | None, option("Folder for a comparison. Default: remnant-comparison.", metavar="DIR")] = None,
) -> None:
    """Rebuild one run's report.html, or compare several runs in HTML, CSV, Markdown and LaTeX. No model is needed."""
    folder = remnant.report(*folders, out=out).parent
    if (folder / RESULT_FILE).exists():
        show_page(summary(remnant.load_result(folder)), folder)
    elif (folder / EVALUATION_FILE).exists():
        show_page(evaluation_summary(remnant.load_evaluation(folder)), folder)
    elif (folder / STUDY_FILE).exists():
        show_page(study_summary(load_study(folder)), folder)
    else:
        show_page(comparison_summary(load_comparison(folder)), folder)


def show_page(text: str, folder: Path) -> None:
    print(text)
    print(f"  Report   {printable(str(folder / PAGE_FILE))}")
