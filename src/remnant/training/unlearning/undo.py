"""UNDO (Lee et al. 2025): unlearn, add noise to a copy, and distil the unlearned model into that copy."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from remnant.core.hashing import derive_seed
from remnant.models.checkpoints.checkpoint import locate
from remnant.models.local.model import LocalModel
from remnant.training.trainable import plain_weights
from remnant.training.unlearning.descent import Edited, Job, descend
from remnant.training.unlearning.losses import Example

_NOISE_SCALE = 0.1


def undo(job: Job) -> Edited:
    assert job.recipe.teacher is not None
    start, settings, folder = job.start, job.recipe.settings, job.workspace.intermediate
    if not folder.exists():
        module, _ = descend(replace(job, recipe=job.recipe.teacher))
        if job.group.is_main:
            job.workspace.keep_intermediate(module, start.encoder.tokenizer)
        del module
        job.group.wait()

    def student(*arguments: Any) -> Any:
        module = plain_weights(*arguments)
        for name, parameter in module.named_parameters():
            parameter.data = noised(parameter.data, settings.options["alpha"], derive_seed(settings.seed, name))
        return module

    teacher = LocalModel(locate(str(folder), start.runtime), start.runtime, start.store)
    return descend(replace(job, start=teacher, examples=list(map(Example, job.kept)), kept=[]), student)


def noised(weights: Tensor, alpha: float, seed: int) -> Tensor:
    """Matrices, and each expert's in a stack of them, get Xavier-uniform noise. Vectors only shrink."""
    if weights.dim() < 2:
        return (1 - alpha) * weights
    bound = (6 / sum(weights.shape[-2:])) ** 0.5
    noise = torch.empty(weights.shape).uniform_(-bound, bound, generator=torch.Generator().manual_seed(seed))
    return (1 - alpha) * weights + alpha * _NOISE_SCALE * noise.to(weights)
