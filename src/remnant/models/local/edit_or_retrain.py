"""How two models' weights are related. Only what is asked about is kept, and one model is loaded at a time."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors import safe_open

from remnant.core.records import Bools, Floats, Request
from remnant.models.backend import Arrays, EditableModel
from remnant.models.checkpoints.checkpoint import Checkpoint

_SAMPLE_OF_A_MATRIX = 2048
_OVERLAP_BY_CHANCE = 0.1
_BFLOAT16_STEP, _MOST_ROUNDING = 2**-7, 0.25
_ROUNDS, _FEWEST_WEIGHTS = 4, 50


def are_unrelated(one: EditableModel, other: EditableModel) -> bool:
    """Whether they come from different random starts. However much an edit adds, it still holds what it began with."""
    first, second = _shared(one, other)
    return bool(abs(first @ second) <= _OVERLAP_BY_CHANCE * min(first @ first, second @ second))


def from_base(candidate: EditableModel, original: EditableModel, base: EditableModel) -> tuple[float, float] | None:
    """In units of the original's change to the base: how far apart the two are, and how much of it the candidate has.

    None if the original did not come from this base.
    """
    own, other, start = _shared(candidate, original, base)
    if (other == start).all() or are_unrelated(base, original):
        return None
    fine = _finely_stored(start, other - start)
    own, other, start = own[fine], other[fine], start[fine]
    if np.count_nonzero(change := other - start) < _FEWEST_WEIGHTS:
        return None
    return float(np.linalg.norm(own - other) / np.linalg.norm(change)), float(
        (own - start) @ change / (change @ change)
    )


def _finely_stored(start: Floats, change: Floats) -> Bools:
    """The weights whose rounding is small beside what training did, whatever format the models have passed through.

    bfloat16 keeps 8 binary digits, so it can move a large weight further than a gentle training does. Small weights are
    trained as much, and rounded far less. Rounding swells the typical change too, so that is estimated again on them.
    """
    fine = np.ones(len(start), dtype=bool)
    for _ in range(_ROUNDS):
        typical = np.sqrt(np.mean(change[fine] ** 2)) if fine.any() else 0.0
        fine &= np.abs(start) * _BFLOAT16_STEP <= _MOST_ROUNDING * typical
    return fine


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


def path_between(candidate: EditableModel, original: EditableModel, requests: Sequence[Request]) -> Path:
    def compute() -> dict[str, Any]:
        with original.editable_copy() as module:
            ends = [original.mean_loss(module, original.encode(requests))]
            theirs = {name: part.detach().to("cpu", copy=True) for name, part in _named(module)}
        with candidate.editable_copy() as module, torch.no_grad():
            rows, undone = candidate.encode(requests), []
            ends.append(candidate.mean_loss(module, rows))
            for name, part in _named(module):
                if name in theirs and theirs[name].shape == part.shape:
                    start = theirs.pop(name).to(part)
                    if part.dim() >= 2 and (step := part.float() - start).any():
                        undone.append(float(-(start * step).sum() / step.square().sum()))
                    part.lerp_(start, 0.5)
            halfway = candidate.mean_loss(module, rows)
        return {"path": np.array([np.mean(ends), halfway, np.median(undone or [0.0])])}

    recipe = ["path", original.identity, [each.content for each in requests]]
    return Path(*candidate.cached(recipe, compute)["path"].tolist())


def _shared(*models: EditableModel) -> list[Floats]:
    samples = [_sample(model) for model in models]
    names = sorted(set.intersection(*map(set, samples)))
    return [np.concatenate([np.zeros(0), *(each[name] for name in names)]) for each in samples]


def _sample(model: EditableModel) -> Arrays:
    def compute() -> dict[str, Any]:
        unrounded: dict[int, Floats] = {}

        def note(layer: Any) -> None:
            unrounded.update((id(part), _some_of(part)) for part in layer.parameters())

        with model.editable_copy(inspect=note) as module:
            return {name: unrounded.get(id(part), _some_of(part)) for name, part in _matrices(module)}

    return model.cached(["sample of the weights, by plain names", _SAMPLE_OF_A_MATRIX], compute)


def _named(module: Any) -> Iterator[tuple[str, Any]]:
    """By names that do not depend on whether it was loaded under a learned prompt, or inside a vision model."""
    return (
        (name.removeprefix("base_model.").replace("language_model.", ""), part)
        for name, part in module.named_parameters()
    )


def _matrices(module: Any) -> Iterator[tuple[str, Any]]:
    """Without the embeddings, most of whose rows no training touches."""
    spared = {id(part.weight) for part in (module.get_input_embeddings(), module.get_output_embeddings()) if part}
    for name, part in _named(module):
        if part.dim() >= 2 and id(part) not in spared:
            yield f"{name} {list(part.shape)}", part


def _some_of(part: Any) -> Floats:
    places = np.random.default_rng(0).integers(part.numel(), size=_SAMPLE_OF_A_MATRIX)
    return part.detach().flatten()[places].float().cpu().numpy()


def same_but_for_rounding(one: Checkpoint, other: Checkpoint) -> bool:
    """Stops at the first tensor that differs, so only true copies are read in full."""
    if one.base or other.base or any(path.suffix != ".safetensors" for path in (*one.weights, *other.weights)):
        return False
    with ExitStack() as stack:
        first, second = _tensors(one, stack), _tensors(other, stack)
        return first.keys() == second.keys() and all(
            _agree(first[name].get_tensor(name), second[name].get_tensor(name)) for name in first
        )


def _tensors(checkpoint: Checkpoint, stack: ExitStack) -> dict[str, Any]:
    files = [stack.enter_context(safe_open(path, framework="pt")) for path in checkpoint.weights]
    return {name: file for file in files for name in file.keys()}  # noqa: SIM118


def _agree(one: torch.Tensor, other: torch.Tensor) -> bool:
    one, other = one.float(), other.float()
    return torch.equal(one, other) or any(
        torch.equal(fine.to(dtype).float(), coarse)
        for fine, coarse in ((one, other), (other, one))
        for dtype in (torch.bfloat16, torch.float16)
    )
