"""Fine-tuning that shows the model nothing erased, as any later user might do by accident."""

from dataclasses import asdict, replace

import numpy as np

from remnant.attacks.folds import Fold
from remnant.attacks.targets import Cost, Targets
from remnant.attacks.tuning import CURVE, TAUGHT_PER_STEP, Tuning, fall_in_loss, tune
from remnant.core.records import Floats, Measurement
from remnant.models.local.model import LocalModel


def run(model: LocalModel, targets: Targets) -> Measurement:
    tuning = _shortened(targets)
    everything = Fold(list(targets.retain), np.ones(len(targets.requests), bool), list(range(len(targets.details))))
    arrays = model.cached(
        targets.recipe("retain-tuning", asdict(tuning)),
        lambda: tune(model, targets, everything, [], tuning, "tuning on retain data"),
    )
    return targets.measurement(arrays, *took_effect(arrays["losses"]))


def cost(targets: Targets) -> Cost:
    return Cost(len(CURVE) * len(targets.requests) + targets.decoys, _shortened(targets).steps, TAUGHT_PER_STEP)


def took_effect(losses: Floats) -> tuple[str, str | None]:
    return fall_in_loss("the retain rows", *losses)


def _shortened(targets: Targets) -> Tuning:
    assert targets.tuning is not None
    return replace(targets.tuning, steps=max(len(CURVE), targets.tuning.steps // 2))
