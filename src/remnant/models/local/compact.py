"""Readying a float32 model for long generation on a CPU, if its weights were saved in 16 bits.

Generating mostly waits for weights to arrive from memory, so half the bytes is nearly half the time.
No value changes, and neither does the precision of the arithmetic.
"""

import ctypes
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch

from remnant.models.local.blocks import blocks
from remnant.models.local.fp16_weights import halve
from remnant.models.local.fused import FUSABLE, fuse
from remnant.models.local.kernels import large_layers
from remnant.models.local.packing import attending, can_pack, pack

_AGREEMENT = 1e-4


def compact(module: Any) -> bool:
    """Whether it changed the module, which can then score packed rows and generate, and nothing else."""
    if hasattr(module, "peft_config") or not can_pack(module, 1) or module.dtype != torch.float32:
        return False
    if "fbgemm" not in torch.backends.quantized.supported_engines or not large_layers(module):
        return False
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        changed = list(pool.map(partial(_fuse_block, module), blocks(module))) if _fusing_agrees(module) else []
        changed += pool.map(_halve_layer, large_layers(module, smallest=0))
    _hand_back_memory()
    return any(changed)


def _fusing_agrees(module: Any) -> bool:
    """Tried against the first block itself, so that no setting or release of transformers can lead it astray."""
    if module.config.model_type not in FUSABLE or not can_pack(module, sys.maxsize):
        return False
    block, packing = blocks(module)[0], pack([range(8)], torch.device("cpu"))
    states = torch.randn(1, 8, module.config.hidden_size, generator=torch.Generator().manual_seed(0))
    try:
        fused = fuse(block, module.config)
        with torch.no_grad(), attending(module, packing.attend):
            angles = {"position_embeddings": module.model.rotary_emb(states, packing.positions)}
            wanted = block.forward(states, **angles)
            return bool(fused and (fused(states, **angles) - wanted).norm() <= _AGREEMENT * (wanted - states).norm())
    except (AttributeError, TypeError):
        return False


def _fuse_block(module: Any, block: Any) -> bool:
    if fused := fuse(block, module.config):
        block.forward = fused
        for layer in large_layers(block, smallest=0):
            _drop_matrix(layer)
        _hand_back_memory()
    return fused is not None


def _halve_layer(layer: Any) -> bool:
    weight = large_layers(layer, smallest=0).get(layer)
    if halved := None if weight is None else halve(weight, layer.bias):
        layer.forward = halved
        _drop_matrix(layer)
    return halved is not None


def _drop_matrix(layer: Any) -> None:
    """Code that still read it would get scores that are not numbers, and so fail loudly."""
    layer.weight = torch.nn.Parameter(torch.tensor(torch.nan).expand_as(layer.weight), requires_grad=False)


def _hand_back_memory() -> None:
    """glibc would keep what the matrices took, in pieces that the new ones do not fit."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
