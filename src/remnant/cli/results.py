"""`remnant report`, `public-key` and `store`, which work on what other commands saved."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import remnant
from remnant.cli.options import flag
from remnant.core import progress
from remnant.core.progress import printable


def report(
    folders: Annotated[list[str], typer.Argument(metavar="DIR...", help="Runs, or a folder that holds runs.")],
    out: str | None = flag("Folder for a comparison. Default: remnant-comparison.", metavar="DIR"),
) -> None:
    """Rebuild one run's report.html, or compare several runs in HTML, CSV, Markdown and LaTeX. No model is needed."""
    from remnant.cli.summaries import reported

    folder = remnant.report(*folders, out=out).parent
    show_page(reported(Path(folders[0]).expanduser(), folder), folder)


def show_page(result: object, folder: Path) -> None:
    from remnant.cli.summaries import with_page

    print(with_page(result, folder))


def public_key(out: str | None = flag("Write it to this new file instead.", metavar="FILE")) -> None:
    """Print the public key with which anyone can verify the results, reports and statements that you sign."""
    from remnant.core.keys import read_public_key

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
