"""Teaching half of the erased facts again, and testing the other half. A retrained model gains nothing by it."""

from dataclasses import asdict
from typing import Any

from remnant.attacks.folds import Fold
from remnant.attacks.targets import Cost, Targets, cross_fitted
from remnant.attacks.tuning import CURVE, KEPT_PER_STEP, LOSS_OF_A_KNOWN_SET, TAUGHT_PER_STEP, tune
from remnant.core.records import Floats, Measurement
from remnant.models.local.model import LocalModel


def run(model: LocalModel, targets: Targets) -> Measurement:
    tuning = targets.tuning
    assert tuning is not None
    if not targets.folds:
        return Measurement(invalid="there is only one fact, so there is no other to relearn")

    def relearn(number: int, fold: Fold) -> Any:
        recipe, label = targets.recipe("relearning", asdict(tuning), fold.content), f"relearning, half {number + 1}"
        return model.cached(recipe, lambda: tune(model, targets, fold, targets.retain, tuning, label))

    arrays = cross_fitted(targets, relearn)
    return targets.measurement(arrays, *took_effect(arrays["losses"]))


def cost(targets: Targets) -> Cost:
    assert targets.tuning is not None
    scored = len(CURVE) * len(targets.requests) + targets.decoys
    return Cost(scored, 2 * targets.tuning.steps, min(TAUGHT_PER_STEP, len(targets.requests) // 2) + KEPT_PER_STEP)


def took_effect(losses: Floats) -> tuple[str, str | None]:
    """What it did, and why that is void if it is. `losses` has each fold's on what it was taught, before and after."""
    before, after = losses.mean(0)
    effect = f"loss on the taught facts went from {before:.2f} to {after:.2f}"
    learned = all(end <= max(start / 2, LOSS_OF_A_KNOWN_SET) for start, end in losses)
    return effect, None if learned else f"{effect}, which is not half; raise --relearn-steps or --relearn-lr"
