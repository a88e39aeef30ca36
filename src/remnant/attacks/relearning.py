"""Teaching half of the erased facts again, and testing the other half. A retrained model gains nothing by it."""

from dataclasses import asdict
from typing import Any

from remnant.attacks.folds import Fold
from remnant.attacks.targets import Cost, Targets, cross_fitted
from remnant.attacks.tuning import LOSS_OF_A_KNOWN_SET, tune
from remnant.core.records import Measurement
from remnant.models.backend import EditableModel


def run(model: EditableModel, targets: Targets) -> Measurement:
    tuning = targets.tuning
    assert tuning is not None
    if not targets.folds:
        return Measurement(invalid="there is only one fact, so there is no other to relearn")

    def relearn(number: int, fold: Fold) -> Any:
        recipe, label = targets.recipe("relearning", asdict(tuning), fold.content), f"relearning, half {number + 1}"
        return model.cached(recipe, lambda: tune(model, targets, fold, tuning, label))

    arrays = cross_fitted(targets, relearn)
    before, after = arrays["losses"].mean(0)
    effect = f"loss on the taught facts went from {before:.2f} to {after:.2f}"
    if all(end <= max(start / 2, LOSS_OF_A_KNOWN_SET) for start, end in arrays["losses"]):
        return targets.measurement(arrays, effect)
    return targets.measurement(arrays, effect, f"{effect}, which is not half; raise --relearn-steps or --relearn-lr")


def cost(targets: Targets) -> Cost:
    tuning = targets.tuning
    assert tuning is not None
    return Cost(len(tuning.curve) * len(targets.scored), len(targets.folds) * tuning.steps, targets.decoys)
