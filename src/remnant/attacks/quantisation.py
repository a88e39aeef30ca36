"""Rounding the weights. Unlearning that moved them only a little is rounded away."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from remnant.attacks.targets import Targets, packed, unpacked
from remnant.models.forward import logprobs_of
from remnant.models.local import LocalModel
from remnant.records import AttackRun, Likelihoods

_BITS = (8, 4)
_GROUP = 64


def quantise(model: LocalModel, targets: Targets) -> AttackRun:
    stages: dict[str, Likelihoods] = {}
    changes = []
    for bits in _BITS:
        arrays = model.remember(targets.recipe("quantisation", bits), lambda: _run(model, targets, bits))  # noqa: B023
        stages |= {name: targets.likelihoods(rows) for name, rows in unpacked(arrays).items()}
        changes.append(float(arrays["change"]))
    effect = "rounding moved the weights by " + " and ".join(
        f"{change:.2%} at {bits} bits" for change, bits in zip(changes, _BITS, strict=True)
    )
    return AttackRun(stages, effect, None if max(changes) > 0 else "rounding changed no weight")


def round_to_nearest(weight: Tensor, bits: int) -> Tensor:
    """Each run of 64 weights along the last axis gets 2**bits even levels, from its least to its greatest."""
    groups = []
    for group in weight.float().split(_GROUP, dim=-1):
        low = group.amin(-1, keepdim=True)
        step = ((group.amax(-1, keepdim=True) - low) / (2**bits - 1)).clamp(min=torch.finfo(torch.float32).tiny)
        groups.append(((group - low) / step).round() * step + low)
    return torch.cat(groups, dim=-1).to(weight.dtype)


def _run(model: LocalModel, targets: Targets, bits: int) -> dict[str, Any]:
    rows = model.encode(targets.requests)
    moved = size = 0.0
    with model.scratch() as module, torch.no_grad():
        # Quantisers in use leave the embeddings and the output layer alone.
        spared = {
            id(parameter)
            for part in module.modules()
            if isinstance(part, torch.nn.Embedding) or part is module.get_output_embeddings()
            for parameter in part.parameters()
        }
        for weight in module.parameters():
            if weight.dim() >= 2 and id(weight) not in spared:
                rounded = round_to_nearest(weight, bits)
                moved += float((rounded.float() - weight.float()).square().sum())
                size += float(weight.float().square().sum())
                weight.copy_(rounded)
        scores = logprobs_of(module, rows, model.budget)
    return {**packed({f"{bits}-bit": scores}), "change": np.sqrt(moved / size) if size else 0.0}
