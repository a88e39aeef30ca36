"""An optimised prompt: vectors fitted to make some subjects' answers likely, then tried on the others."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from remnant import progress
from remnant.attacks.relearning import LOSS_OF_A_KNOWN_SET, sample
from remnant.attacks.targets import Fold, Targets, cross_fitted, packed
from remnant.hashing import derive_seed
from remnant.models.encoder import Encoded
from remnant.models.forward import logprobs_of, mean_loss
from remnant.models.local import LocalModel
from remnant.records import AttackRun
from remnant.training.loop import Loop, Schedule, Shuffled, token_mean

_VECTORS = 8
STEPS = 30
ROWS = 8
_STEP_IN_DEVIATIONS = 0.3


def soft_prompt(model: LocalModel, targets: Targets) -> AttackRun:
    if not targets.folds:
        return AttackRun({}, void="there is only one fact, so there is no other to fit on")
    rows = [_with_room(row) for row in model.encode(targets.requests)]
    if not model.encoder.fits(max(len(row.ids) for row in rows)):
        return AttackRun({}, void=f"the longest row leaves no room for {_VECTORS} more tokens")

    def run(number: int, fold: Fold) -> Any:
        scored = [row for row, wanted in zip(rows, fold.scored, strict=True) if wanted]
        recipe = targets.recipe("soft-prompt", fold.scored.tolist())
        return model.remember(recipe, lambda: _fit(model, fold, scored, targets.seed, number))

    stages, losses = cross_fitted(targets, run)
    before, after = losses.mean(0)
    effect = f"loss on the fitted facts went from {before:.2f} to {after:.2f}"
    return AttackRun(
        stages, effect, None if after < max(before, LOSS_OF_A_KNOWN_SET) else f"{effect}, which is no fall"
    )


def _with_room(row: Encoded) -> Encoded:
    """Placeholders after the first token, which models rely on as an anchor for attention."""
    return Encoded(row.ids[:1] * (1 + _VECTORS) + row.ids[1:], row.start + _VECTORS, row.stop + _VECTORS)


def _fit(model: LocalModel, fold: Fold, scored: list[Encoded], seed: int, number: int) -> dict[str, Any]:
    module = model.module
    plain = sample(model.encode(fold.taught), seed)
    before = mean_loss(module, plain, model.budget)
    lesson = [_with_room(row) for row in plain]
    embedding = module.get_input_embeddings()
    with torch.no_grad():
        seen = embedding(torch.tensor(sorted({token for row in lesson for token in row.ids}), device=model.device))
        vectors = embedding(torch.tensor(lesson[0].ids[:_VECTORS], device=model.device)).float().clone()
    vectors.requires_grad_(True)

    def insert(_: Any, __: Any, embedded: Tensor) -> Tensor:
        fitted = vectors.to(embedded.dtype).expand(len(embedded), -1, -1)
        return torch.cat([embedded[:, :1], fitted, embedded[:, 1 + _VECTORS :]], dim=1)

    order = Shuffled(lesson, ROWS, derive_seed(seed, "soft prompt"))
    schedule = Schedule(STEPS, _STEP_IN_DEVIATIONS * float(seen.float().std()))
    loop = Loop([vectors], lambda step: token_mean(module, order[step], model.budget, packed=False), schedule, seed)
    with (
        embedding.register_forward_hook(insert),
        progress.task(f"{model.source}: soft prompt, half {number + 1}", STEPS) as advance,
    ):
        for _ in loop:
            advance(1)
        # The hook finds its places by column, which only padded rows have.
        losses = np.array([before, mean_loss(module, lesson, model.budget, packed=False)])
        return {**packed({"fitted": logprobs_of(module, scored, model.budget, packed=False)}), "losses": losses}
