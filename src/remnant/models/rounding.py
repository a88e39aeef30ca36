"""Recognising a model that is another one saved at a lower precision."""

from contextlib import ExitStack
from typing import Any

import torch
from safetensors import safe_open

from remnant.models.checkpoint import Checkpoint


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
