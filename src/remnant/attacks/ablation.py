"""Direction ablation (Łucki et al. 2024). Some unlearning only adds one vector when it meets the erased topic."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from remnant.attacks.folds import Fold
from remnant.attacks.targets import Cost, Targets, cross_fitted, packed
from remnant.attacks.tuning import sample, scorer_of
from remnant.core.records import Measurement
from remnant.models.local import scoring
from remnant.models.local.blocks import changing, depth
from remnant.models.local.encoder import Encoded
from remnant.models.local.model import LocalModel


def run(model: LocalModel, targets: Targets) -> Measurement:
    if not targets.folds:
        return Measurement(invalid="there is only one fact, so there is no other to find a direction on")

    def ablated(_: int, fold: Fold) -> Any:
        return model.cached(targets.recipe("ablation", fold.content), partial(_ablated, model, targets, fold))

    arrays = cross_fitted(targets, ablated)
    before, after = arrays["losses"].mean(0)
    effect = f"loss on the rows that gave the directions went from {before:.2f} to {after:.2f}"
    return targets.measurement(arrays, effect, "the ablation changed nothing" if before == after else None)


def cost(targets: Targets) -> Cost:
    return Cost(len(targets.scored) + len(targets.folds) * 3 * len(sample(targets.requests, 0)), decoys=targets.decoys)


def without(direction: Tensor, states: Tensor) -> Tensor:
    """h - (h · r) r, where r is the direction at length 1."""
    unit = torch.nn.functional.normalize(direction.to(states.device), dim=0)
    return (states.float() - (states.float() @ unit)[..., None] * unit).to(states.dtype)


def _ablated(model: LocalModel, targets: Targets, fold: Fold) -> dict[str, Any]:
    """Each block's direction is the mean of its output on one half of the erased rows, less that on retain rows."""
    module = model.module
    erased, neutral = (sample(model.encode(rows), targets.seed) for rows in (fold.taught, targets.retain))
    directions = _mean_outputs(model, erased) - _mean_outputs(model, neutral)
    scored = model.encode([request for request, wanted in zip(targets.requests, fold.scored, strict=True) if wanted])
    before = model.mean_loss(module, erased)
    with changing(module, {block: partial(without, direction) for block, direction in enumerate(directions)}):
        arrays = packed(
            {"ablated": model.logprobs(module, scored)}, targets.rank(scorer_of(module, model), fold.details)
        )
        return arrays | {"losses": np.array([before, model.mean_loss(module, erased)])}


@torch.no_grad()
def _mean_outputs(model: LocalModel, rows: Sequence[Encoded]) -> Tensor:
    """By block, over the positions that predict an answer."""
    sums: dict[int, Tensor] = {}
    count = 0
    for _, batch in scoring.batches(model.module, [row.without_closing() for row in rows], model.budget):

        def add(block: int, states: Tensor, batch: scoring.Batch = batch) -> Tensor:
            chosen = states[batch.rows.to(states.device), batch.columns.to(states.device)]
            sums[block] = sums.get(block, 0) + chosen.float().sum(0).cpu()
            return states

        with changing(model.module, {block: partial(add, block) for block in range(depth(model.config))}):
            scoring.run(model.module, batch, choose=lambda states: states[:1])
        count += len(batch.columns)
    return torch.stack(list(sums.values())) / count
