"""`remnant.train`."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from remnant.core.errors import InputError
from remnant.core.settings import TrainSettings, validated
from remnant.core.store import Store
from remnant.data.rows import read_rows
from remnant.models.in_memory import model_named
from remnant.objects import AnyModel, Rows, accepts_objects


@accepts_objects(row_lists=["data"], models=["model"])
def train(
    *,
    model: AnyModel,
    data: Rows | Sequence[Rows],
    out: str | PathLike[str],
    **settings: Any,
) -> Path:
    """Trains `model` on the rows of `data`, and returns the folder of the trained model.

    `model` is a folder or hub id to fine-tune, or a config (a file, or a folder with no weights) to
    train from a random start. `settings` are the flags of `remnant train`, such as `seed`, `epochs`
    and `lora`. The same call again resumes an interrupted run, and does nothing after a finished one.
    """
    checked = validated(TrainSettings, settings, "train")
    paths = [data] if isinstance(data, str | PathLike) else list(data)
    if not paths:
        raise InputError("There is nothing to train on. Give --data.")
    if checked.lora and not checked.merge and model_named(str(model)):
        raise InputError(
            f"The adapter would only point at {model}, which is not on the disk. "
            "Save that model and give its folder, or add merge=True."
        )
    rows = [row for path in paths for row in read_rows(Path(path))]

    from remnant.training.fitting import fit

    with Store() as store:
        fit(str(model), rows, Path(out).expanduser().resolve(), checked, store)
    return Path(out)
