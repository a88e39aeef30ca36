"""`remnant store`."""

from enum import StrEnum
from typing import Annotated

import typer

import remnant
from remnant.progress import printable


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
