"""The gradient-norm membership score: a model has little left to learn from what it was trained on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from remnant.core import progress
from remnant.core.records import Floats, Request
from remnant.models.local.model import LocalModel
from remnant.models.local.scoring import token_mean


def gradient_norms(model: LocalModel, requests: Sequence[Request]) -> Floats:
    """For each request, the mean over the model's tensors of the norm of its loss's gradient."""
    texts = [request.content for request in requests]
    return model.cached(["gradient norms", texts], lambda: _run(model, requests))["norms"]


def _run(model: LocalModel, requests: Sequence[Request]) -> dict[str, Any]:
    rows = [row.without_closing() for row in model.encode(requests)]
    norms: list[Tensor] = []

    def take(parameter: Tensor) -> None:
        # Dropping each gradient as it arrives keeps a second copy of the model out of memory.
        norms.append(torch.linalg.vector_norm(parameter.grad, dtype=torch.float32).to(model.device))
        parameter.grad = None

    means: list[Tensor] = []
    with model.editable_copy() as module, progress.task(f"{model.source}: gradient norms", len(rows)) as advance:
        for parameter in module.requires_grad_(True).parameters():
            parameter.register_post_accumulate_grad_hook(take)
        for row in rows:
            for loss in token_mean(module, [row], model.budget):
                loss.backward()
            means.append(torch.stack(norms).mean())
            norms.clear()
            advance(1)
    return {"norms": np.array(torch.stack(means).tolist())}
