"""How two models' weights are related. Only what is asked about is kept, and one model is loaded at a time."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from remnant.models.forward import mean_loss
from remnant.models.local import Arrays, LocalModel
from remnant.records import Floats, Request

_SAMPLE_OF_A_MATRIX = 2048


def distance(one: LocalModel, other: LocalModel) -> float:
    """As a share of the other's size. Two random starts lie about 1.4 apart."""
    first, second = _shared(one, other)
    return float(np.linalg.norm(first - second) / np.linalg.norm(second)) if len(second) else math.inf


def from_base(candidate: LocalModel, original: LocalModel, base: LocalModel) -> tuple[float, float] | None:
    """In units of the original's change to the base: how far apart the two are, and how much of it the candidate has.

    None if the original did not come from this base.
    """
    own, other, start = _shared(candidate, original, base)
    change = other - start
    if not change.any() or distance(base, original) > 1:
        return None
    return float(np.linalg.norm(own - other) / np.linalg.norm(change)), float(
        (own - start) @ change / (change @ change)
    )


def losses_between(one: LocalModel, other: LocalModel, requests: Sequence[Request]) -> tuple[float, float]:
    """The mean of the two models' losses, and the loss halfway between their weights.

    Two trainings store the same rows in different ways, which spoil each other. An edit keeps the original's way.
    """

    def compute() -> dict[str, Any]:
        with other.scratch() as module:
            ends = [mean_loss(module, other.encode(requests), other.budget)]
            theirs = {name: part.detach().to("cpu", copy=True) for name, part in module.named_parameters()}
        with one.scratch() as module, torch.no_grad():
            rows = one.encode(requests)
            ends.append(mean_loss(module, rows, one.budget))
            for name, part in module.named_parameters():
                if name in theirs and theirs[name].shape == part.shape:
                    part.lerp_(theirs.pop(name).to(part), 0.5)
            return {"losses": np.array([np.mean(ends), mean_loss(module, rows, one.budget)])}

    ends, halfway = one.remember(["halfway", other.identity, [each.content for each in requests]], compute)["losses"]
    return float(ends), float(halfway)


def _shared(*models: LocalModel) -> list[Floats]:
    samples = [_sample(model) for model in models]
    names = sorted(set.intersection(*map(set, samples)))
    return [np.concatenate([np.zeros(0), *(each[name] for name in names)]) for each in samples]


def _sample(model: LocalModel) -> Arrays:
    def compute() -> dict[str, Any]:
        with model.scratch("float32" if model.checkpoint.base else None) as module:
            return dict(_matrices(module))

    return model.remember(["sample of the weights", _SAMPLE_OF_A_MATRIX], compute)


def _matrices(module: Any) -> Iterator[tuple[str, Floats]]:
    """Without the embeddings, most of whose rows no training touches."""
    spared = {id(part.weight) for part in (module.get_input_embeddings(), module.get_output_embeddings()) if part}
    for name, part in module.named_parameters():
        if part.dim() >= 2 and id(part) not in spared:
            places = np.random.default_rng(0).integers(part.numel(), size=_SAMPLE_OF_A_MATRIX)
            yield f"{name} {list(part.shape)}", part.detach().flatten()[places].float().cpu().numpy()
