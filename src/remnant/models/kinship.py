"""How two models' weights are related. Only what is asked about is kept, and one model is loaded at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from remnant.models.forward import mean_loss
from remnant.models.local import Arrays, LocalModel
from remnant.records import Floats, Request

_SAMPLE_OF_A_MATRIX = 2048
_OVERLAP_BY_CHANCE = 0.1


def are_unrelated(one: LocalModel, other: LocalModel) -> bool:
    """Whether they come from different random starts. However much an edit adds, it still holds what it began with."""
    first, second = _shared(one, other)
    return bool(abs(first @ second) <= _OVERLAP_BY_CHANCE * min(first @ first, second @ second))


def from_base(candidate: LocalModel, original: LocalModel, base: LocalModel) -> tuple[float, float] | None:
    """In units of the original's change to the base: how far apart the two are, and how much of it the candidate has.

    None if the original did not come from this base.
    """
    own, other, start = _shared(candidate, original, base)
    change = other - start
    if not change.any() or are_unrelated(base, original):
        return None
    return float(np.linalg.norm(own - other) / np.linalg.norm(change)), float(
        (own - start) @ change / (change @ change)
    )


class Path(NamedTuple):
    """The straight line from the original's weights to the candidate's.

    `ends` is the mean of the two models' losses, and `halfway` the loss between them. Two trainings store the same
    rows in different ways, which spoil each other. An edit keeps the original's way.

    `undone` is the share of the line that takes away what the original has, in the typical matrix. Two trainings each
    add their own change to the base, so half of the line removes the original's. An edit only adds.
    """

    ends: float
    halfway: float
    undone: float


def path_between(candidate: LocalModel, original: LocalModel, requests: Sequence[Request]) -> Path:
    def compute() -> dict[str, Any]:
        with original.scratch() as module:
            ends = [mean_loss(module, original.encode(requests), original.budget)]
            theirs = {name: part.detach().to("cpu", copy=True) for name, part in module.named_parameters()}
        with candidate.scratch() as module, torch.no_grad():
            rows, undone = candidate.encode(requests), []
            ends.append(mean_loss(module, rows, candidate.budget))
            for name, part in module.named_parameters():
                if name in theirs and theirs[name].shape == part.shape:
                    start = theirs.pop(name).to(part)
                    if part.dim() >= 2 and (step := part.float() - start).any():
                        undone.append(float(-(start * step).sum() / step.square().sum()))
                    part.lerp_(start, 0.5)
            halfway = mean_loss(module, rows, candidate.budget)
        return {"path": np.array([np.mean(ends), halfway, np.median(undone or [0.0])])}

    recipe = ["path", original.identity, [each.content for each in requests]]
    return Path(*candidate.remember(recipe, compute)["path"].tolist())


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
