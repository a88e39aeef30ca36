"""Fine-tuning that shows the model nothing erased, as any later user might do by accident."""

from dataclasses import asdict, replace

import numpy as np

from remnant.attacks.folds import Fold
from remnant.attacks.targets import CURVE, Cost, Targets, Tuning
from remnant.attacks.tuning import fall_in_loss, tune
from remnant.core.records import Measurement
from remnant.models.backend import EditableModel


def run(model: EditableModel, targets: Targets) -> Measurement:
    tuning = _gentler(targets)
    everything = Fold(
        list(targets.retain), np.full(len(targets.requests), bool(targets.scored)), list(range(len(targets.details)))
    )
    arrays = model.cached(
        targets.recipe("retain-tuning", asdict(tuning)),
        lambda: tune(model, targets, everything, tuning, "tuning on retain data"),
    )
    return targets.measurement(arrays, *fall_in_loss("the retain rows", *arrays["losses"]))


def cost(targets: Targets) -> Cost:
    tuning = _gentler(targets)
    return Cost(len(tuning.curve) * len(targets.scored), tuning.steps, targets.decoys)


def _gentler(targets: Targets) -> Tuning:
    """Than relearning: half as long for text, and at a tenth of the rate for images."""
    tuning = targets.tuning
    assert tuning is not None
    if targets.images:
        return replace(tuning, lr=tuning.lr / 10)
    return replace(tuning, steps=max(len(CURVE), tuning.steps // 2), kept_per_step=0)
