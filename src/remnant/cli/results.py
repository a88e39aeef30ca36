"""`remnant report`, `public-key` and `store`, which work on what other commands saved."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import remnant
from remnant.cli.options import flag
from remnant.core import progress
from remnant.core.keys import read_public_key
from remnant.core.progress import printable
from remnant.reporting.audit import AUDIT
from remnant.reporting.command import is_scan
from remnant.reporting.comparison import COMPARISON
from remnant.reporting.evaluation import EVALUATION
from remnant.reporting.output import PAGE_FILE
from remnant.reporting.scan import SCAN, scan_summary
from remnant.reporting.study import STUDY
from remnant.reporting.terminal import comparison_summary, evaluation_summary, study_summary, summary


def report(
    folders: Annotated[list[str], typer.Argument(metavar="DIR...", help="Runs, or a folder that holds runs.")],
    out: str | None = flag("Folder for a comparison. Default: remnant-comparison.", metavar="DIR"),
) -> None:
    """Rebuild one run's report.html, or compare several runs in HTML, CSV, Markdown and LaTeX. No model is needed."""
    folder = remnant.report(*folders, out=out).parent
    if is_scan(Path(folders[0]).expanduser()):
        show_page(scan_summary(SCAN.load(folder)), folder)
    elif (folder / AUDIT.file).exists():
        show_page(summary(AUDIT.load(folder)), folder)
    elif (folder / EVALUATION.file).exists():
        show_page(evaluation_summary(EVALUATION.load(folder)), folder)
    elif (folder / STUDY.file).exists():
        show_page(study_summary(STUDY.load(folder)), folder)
    else:
        show_page(comparison_summary(COMPARISON.load(folder)), folder)


def show_page(text: str, folder: Path) -> None:
    print(text)
    print(f"  Report   {printable(str(folder / PAGE_FILE))}")


def public_key(out: str | None = flag("Write it to this new file instead.", metavar="FILE")) -> None:
    """Print the public key with which anyone can verify the results, reports and statements that you sign."""
    text = remnant.public_key(out)
    print(printable(out) if out else text.rstrip())
    progress.note(f"Fingerprint: {read_public_key(text).fingerprint}")


class Action(StrEnum):
    show = "show"
    purge = "purge"


def store(action: Annotated[Action, typer.Argument(help="What to do with it.")] = Action.show) -> None:
    """Show the store of scores, or purge it. Whatever is purged is computed again when it is needed."""
    if action is Action.purge:
        remnant.purge_store()
        print("The store is purged.")
    status = remnant.store_status()
    print(f"{printable(str(status.path))}\n  Entries  {status.entries:,}\n  Size     {status.size / 1e6:,.1f} MB")
    if status.damaged:
        print(f"  Damaged  {status.damaged:,} of the entries, which will be computed again")
