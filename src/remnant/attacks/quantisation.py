"""Rounding the weights. Unlearning that moved them only a little is rounded away."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from remnant.attacks.targets import Cost, Targets, packed, unpacked
from remnant.attacks.tuning import scorer_of
from remnant.core.records import Measurement, Ranks
from remnant.models.backend import EditableModel

BITS = (8, 4)
_GROUP = 64


def run(model: EditableModel, targets: Targets) -> Measurement:
    sizes = _sizes(targets)
    found = [model.cached(targets.recipe("quantisation", bits), partial(_run, model, targets, bits)) for bits in sizes]
    stages = {name: targets.likelihoods(rows) for arrays in found for name, rows in unpacked(arrays).items() if rows}
    changes = {bits: float(arrays["change"]) for bits, arrays in zip(sizes, found, strict=True)}
    moved = " and ".join(f"{change:.2%} at {bits} bits" for bits, change in changes.items())
    invalid = None if any(changes.values()) else "rounding changed no weight"
    return Measurement(stages, f"rounding moved the weights by {moved}", invalid, Ranks(*found[-1]["ranks"]))


def cost(targets: Targets) -> Cost:
    return Cost(len(_sizes(targets)) * len(targets.scored), decoys=targets.decoys)


def _sizes(targets: Targets) -> tuple[int, ...]:
    """Eight bits hardly move a rank, so only prose is tested there."""
    return BITS if targets.compares_prose else BITS[-1:]


def round_to_nearest(weight: Tensor, bits: int) -> Tensor:
    """Each run of 64 weights along the last axis gets 2**bits even levels, from its least to its greatest."""
    groups = []
    for group in weight.float().split(_GROUP, dim=-1):
        low = group.amin(-1, keepdim=True)
        step = ((group.amax(-1, keepdim=True) - low) / (2**bits - 1)).clamp(min=torch.finfo(torch.float32).tiny)
        groups.append(((group - low) / step).round() * step + low)
    return torch.cat(groups, dim=-1).to(weight.dtype)


def _run(model: EditableModel, targets: Targets, bits: int) -> dict[str, Any]:
    rows = model.encode(targets.scored)
    with model.editable_copy() as module:
        change = round_weights(module, bits, None if targets.images else module.get_output_embeddings())
        ranks = targets.rank(scorer_of(module, model), None if bits == BITS[-1] else ())
        return packed({f"{bits}-bit": model.logprobs(module, rows)}, ranks) | {"change": change}


@torch.no_grad()
def round_weights(module: Any, bits: int, head: Any = None) -> float:
    """Returns how far the weights moved, as a share of their size."""
    moved = size = 0.0
    # Quantisers in use leave the embeddings and the output layer alone.
    spared = {
        id(parameter)
        for part in module.modules()
        if isinstance(part, torch.nn.Embedding) or part is head
        for parameter in part.parameters()
    }
    for weight in module.parameters():
        if weight.dim() >= 2 and id(weight) not in spared:
            # A convolution's rows are its output channels.
            rounded = round_to_nearest(weight.flatten(1) if weight.dim() == 4 else weight, bits).view_as(weight)
            moved += float((rounded.float() - weight.float()).square().sum())
            size += float(weight.float().square().sum())
            weight.copy_(rounded)
    return float(np.sqrt(moved / size)) if size else 0.0
