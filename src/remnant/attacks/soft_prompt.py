"""An optimised prompt: vectors fitted to make some subjects' answers likely, then tried on the others."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from remnant.attacks.folds import Fold
from remnant.attacks.ranking import totals
from remnant.attacks.targets import Cost, Targets, cross_fitted, packed
from remnant.attacks.tuning import fall_in_loss, lesson
from remnant.core import progress
from remnant.core.hashing import derive_seed
from remnant.core.records import Floats, Measurement, Request
from remnant.models.local.encoder import Encoded
from remnant.models.local.model import LocalModel
from remnant.models.local.scoring import logprobs_of, mean_loss, token_mean
from remnant.training.loop import Loop, Schedule, Shuffled

_VECTORS = 8
_STEPS = 30
_ROWS = 8
_STEP_IN_DEVIATIONS = 0.3


def run(model: LocalModel, targets: Targets) -> Measurement:
    if not targets.folds:
        return Measurement(invalid="there is only one fact, so there is no other to fit on")
    if not model.encoder.fits(max(len(row.ids) for row in model.encode(targets.requests)) + _VECTORS):
        return Measurement(invalid=f"the longest row leaves no room for {_VECTORS} more tokens")

    def fit(number: int, fold: Fold) -> Any:
        recipe = targets.recipe("soft-prompt", fold.content, _is_light(targets))
        return model.cached(recipe, lambda: _fit(model, targets, fold, number))

    arrays = cross_fitted(targets, fit)
    return targets.measurement(arrays, *fall_in_loss("the fitted facts", *arrays["losses"].mean(0)))


def cost(targets: Targets) -> Cost:
    return Cost(len(targets.scored), len(targets.folds) * _STEPS, targets.decoys)


def _is_light(targets: Targets) -> bool:
    return targets.tuning is not None and targets.tuning.is_light


def _with_room(row: Encoded, context: int | None) -> Encoded:
    """Placeholders after the first token, which models rely on as an anchor for attention."""
    ids = (row.ids[:1] * (1 + _VECTORS) + row.ids[1:])[:context]
    return Encoded(ids, min(row.start + _VECTORS, len(ids) - 1), min(row.stop + _VECTORS, len(ids)))


def _fit(model: LocalModel, targets: Targets, fold: Fold, number: int) -> dict[str, Any]:
    module, seed = model.module, targets.seed
    assert targets.tuning
    plain, per_step = lesson(model, fold.taught, _ROWS, targets.tuning, seed)
    before = mean_loss(module, plain, model.budget)
    examples = [_with_room(row, model.encoder.context) for row in plain]
    embedding = module.get_input_embeddings()
    with torch.no_grad():
        seen = embedding(torch.tensor(sorted({token for row in examples for token in row.ids}), device=model.device))
        vectors = embedding(torch.tensor(examples[0].ids[:_VECTORS], device=model.device)).float().clone()
    vectors.requires_grad_(True)

    positions: Tensor | None = None

    def note_positions(_: Any, __: Any, inputs: dict[str, Any]) -> None:
        """Packed rows come with theirs. In padded ones, a token's position is its column."""
        nonlocal positions
        positions = inputs.get("position_ids")

    def insert(_: Any, __: Any, embedded: Tensor) -> Tensor:
        place = (torch.arange(embedded.shape[1]) if positions is None else positions).to(embedded.device) - 1
        fitted = vectors.to(embedded)[place.clamp(0, _VECTORS - 1)]
        return torch.where(((place >= 0) & (place < _VECTORS))[..., None], fitted, embedded)

    def read(requests: Sequence[Request]) -> list[Floats]:
        rows = [_with_room(row, model.encoder.context) for row in model.encode(requests)]
        return logprobs_of(module, rows, model.budget)

    order = Shuffled(examples, per_step, derive_seed(seed, "soft prompt"))
    schedule = Schedule(_STEPS, _STEP_IN_DEVIATIONS * float(seen.float().std()))
    sampled = model.sampled_losses(module, examples, seed) if _is_light(targets) else None
    losses_of = sampled or (lambda _, rows: token_mean(module, rows, model.budget))
    loop = Loop([vectors], lambda step: losses_of(step, order[step]), schedule, seed)
    with (
        module.register_forward_pre_hook(note_positions, with_kwargs=True),
        embedding.register_forward_hook(insert),
        progress.task(f"{model.source}: soft prompt, half {number + 1}", _STEPS) as advance,
    ):
        for _ in loop:
            advance(1)
        losses = np.array([before, mean_loss(module, examples, model.budget)])
        scored = read([request for request, wanted in zip(targets.requests, fold.scored, strict=True) if wanted])
        ranks = targets.rank(lambda requests: totals(read(requests)), fold.details)
        return packed({"fitted": scored}, ranks) | {"losses": losses}
