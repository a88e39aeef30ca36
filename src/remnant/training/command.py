"""`remnant.train`."""

from pathlib import Path

from remnant.core.errors import InputError
from remnant.core.objects import LoadedModel
from remnant.core.store import Store
from remnant.data.rows import read_rows
from remnant.settings.base import command
from remnant.settings.privacy import TrainSettings


@command(TrainSettings)
def train(settings: TrainSettings) -> Path:
    """Trains `model` on the rows of `data`, and returns the folder of the trained model.

    The same call again resumes an interrupted run, and does nothing after a finished one.
    """
    if not settings.data:
        raise InputError("There is nothing to train on. Give --data.")
    if settings.lora and not settings.merge and isinstance(settings.model, LoadedModel):
        raise InputError(
            "The adapter would only point at {}, which is not on the disk. Save that model and give its folder, or "
            "add merge=True.",
            settings.model,
        )
    rows = [row for source in settings.data for row in read_rows(source)]

    from remnant.training.fitting import fit

    with Store() as store:
        fit(settings.model, rows, settings.out.resolve(), settings, store)
    return settings.out
