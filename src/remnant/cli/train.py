"""`remnant train`."""

from typing import Annotated, Any

import typer

import remnant
from remnant.cli import options as shared
from remnant.cli.options import option
from remnant.progress import printable


@shared.with_flags(shared.RUNTIME_FLAGS)
def train(
    model: Annotated[str, option("A model to fine-tune, or a config to train from a random start.", metavar="M")],
    data: Annotated[list[str], option("Rows to train on: one file or several.", metavar="F...")],
    out: Annotated[str, option("Folder for the trained model.", metavar="DIR")],
    more_data: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="F")] = None,
    seed: shared.Seed = None,
    epochs: Annotated[int | None, option("Default: 5, or 40 for a tiny model or a random start.")] = None,
    lr: Annotated[float | None, option("Peak learning rate. Default: by the model's width.")] = None,
    batch_size: Annotated[int | None, option("Rows in one step. Default: 8, or 16 where 40 epochs are.")] = None,
    weight_decay: Annotated[float | None, option("Default: 0.01.")] = None,
    overwrite: shared.Overwrite = None,
    **flags: Any,
) -> None:
    """Train an original or a reference, and record which rows it saw."""
    given = shared.arguments(locals())
    given["data"] = [*data, *(given.pop("more_data") or [])]
    print(printable(str(remnant.train(**given))))
