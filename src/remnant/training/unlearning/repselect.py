"""RepSelect: steps along one forget gradient, without the directions that it shares with everything else."""

import re
from typing import Any

import torch
from torch import Tensor

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.hashing import derive_seed
from remnant.models.local.blocks import blocks
from remnant.models.local.loading import seeded
from remnant.models.local.scoring import token_mean
from remnant.training.loop import Shuffled
from remnant.training.trainable import lora_targets, with_lora
from remnant.training.unlearning.descent import Edited, Job, Unlearning, lost_too_much, tracked_scores

_FEED_FORWARD = re.compile(r"mlp|feed_forward|ffn|block_sparse_moe|fc[12]")
_ADVERSARY_RANK = 8


def repselect(job: Job) -> Edited:
    settings, model = job.recipe.settings, Unlearning(job)
    scores = [tracked_scores(job, model, 0)]
    with seeded(derive_seed(settings.seed, "repselect"), job.start.device):
        gradients, loss = _forget_gradients(job, model.module)
    with progress.task("selecting directions", len(gradients)) as advance:
        for matrix, gradient in gradients.items():
            gradients[matrix] = damped(gradient, int(settings.options["directions"]))
            advance(1)
    last = min(settings.epochs or 1, settings.stop_after or settings.epochs or 1)
    every = settings.track_every or (1 if settings.stop_below else last)
    for step in range(1, last + 1):
        for matrix, gradient in gradients.items():
            matrix.data += (settings.lr or 0) * gradient
        if step % every == 0 or step == last:
            scores.append(tracked_scores(job, model, step))
            if lost_too_much(job, scores):
                break
    return model.finished(), {"final_loss": -loss, "scores": scores}


def damped(gradient: Tensor, directions: int) -> Tensor:
    """Each of the top singular directions is divided, on both sides, by how much it outweighs the last of them."""
    left, values, right = torch.linalg.svd(gradient, full_matrices=False)
    last = values[..., :directions][..., -1:]
    return (left * torch.where(values > last, last.square() / values, values).unsqueeze(-2)) @ right


def _forget_gradients(job: Job, module: Any) -> tuple[dict[Tensor, Tensor], float]:
    """The forget loss's gradient on the feed-forward matrices, summed over an epoch's batches, and that loss's mean.

    It is taken after an adapter has had an epoch to relearn the rows, so that it points at what would come back.
    """
    settings, stack = job.recipe.settings, blocks(module)
    chosen = [stack[number] for number in settings.layers] or stack
    parts = [part for block in chosen for name, part in block.named_children() if _FEED_FORWARD.fullmatch(name)]
    layers, experts = lora_targets(module, parts)
    matrices = [module.get_parameter(name) for name in (*(f"{each}.weight" for each in layers), *experts)]
    if not matrices:
        raise InputError(
            "repselect changes feed-forward layers, and {} has none. Use another method.", job.start.source
        )
    batches = Shuffled([each.row for each in job.examples], settings.batch_size or 1, derive_seed(settings.seed))
    adapted = with_lora(module, job.start.source, _ADVERSARY_RANK, settings.seed, parts)
    adversary = [each for each in adapted.parameters() if each.requires_grad]

    def backward(step: int) -> float:
        total = 0.0
        for part in token_mean(adapted, batches[step], job.budget):
            part.backward()
            total += part.item()
        return total

    if rate := settings.options["adversary_lr"]:
        optimiser = torch.optim.SGD(adversary, rate)
        for step in range(batches.per_epoch):
            backward(step)
            optimiser.step()
            optimiser.zero_grad()
    adapted.requires_grad_(False)
    for matrix in matrices:
        matrix.requires_grad_(True)
    loss = sum(map(backward, range(batches.per_epoch))) / batches.per_epoch
    # An expert that no row reached has no gradient.
    gradients = {matrix: matrix.grad for matrix in matrices if matrix.grad is not None}
    adapted.zero_grad()
    adapted.unload()
    return gradients, loss
