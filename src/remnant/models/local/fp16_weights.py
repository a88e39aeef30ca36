"""Holding a float32 model's matrices in 16 bits, where they were saved in 16 bits, to generate faster on a CPU.

Generating mostly waits for weights to arrive from memory, and these are half the bytes. No value is rounded, and
the arithmetic stays float32. The product is fbgemm's, which torch offers only through the undocumented
`torch.ops.quantized`. Where that is missing, the model is left as it is.
"""

import ctypes
import math
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from transformers.pytorch_utils import Conv1D

from remnant.models.local.packing import can_pack

# Smaller matrices stay in the processor's cache anyway.
_LARGE_MATRIX = 1 << 18
_LARGEST_EXPONENT = 15
_ROWS_AT_ONCE = 128


def convert_to_fp16(module: Any) -> bool:
    """Returns whether it changed the module. A changed module can score and generate, but its matrices are gone."""
    if hasattr(module, "peft_config") or not can_pack(module, 1) or module.dtype != torch.float32:
        return False
    # Offloaded weights are on the "meta" device.
    if (
        not all(each.is_cpu for each in module.parameters())
        or "fbgemm" not in torch.backends.quantized.supported_engines
    ):
        return False
    layers = [layer for layer in module.modules() if type(layer) in (torch.nn.Linear, Conv1D)]
    if all(layer.weight.numel() < _LARGE_MATRIX for layer in layers):
        return False
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        return any(list(pool.map(_convert, layers)))


def fp16_linear(weight: Tensor, bias: Tensor | None) -> Callable[[Tensor], Tensor] | None:
    """The linear layer's function. None if a value would change, or if torch or the processor has no such product."""
    largest = max(abs(float(each)) for each in weight.aminmax())
    if not 1e-20 < largest < 1e20:
        return None
    # bfloat16 has values that are too small for float16. Scaling by a power of two is exact, and moves them into range.
    scale = 2.0 ** (math.frexp(largest)[1] - _LARGEST_EXPONENT)
    scaled = (weight / scale).contiguous()
    if not all(torch.equal(rows, rows.half().float()) for rows in scaled.split(_ROWS_AT_ONCE)):
        return None
    try:
        packed = torch.ops.quantized.linear_prepack_fp16(scaled, None)
        multiply = torch.ops.quantized.linear_dynamic_fp16.default
    except (AttributeError, RuntimeError):
        return None

    def linear(states: Tensor) -> Tensor:
        product = multiply(states, packed).mul_(scale)
        return product if bias is None else product.add_(bias)

    return linear


def _convert(layer: Any) -> bool:
    linear = fp16_linear(layer.weight.t() if type(layer) is Conv1D else layer.weight, layer.bias)
    if linear is None:
        return False
    layer.forward = linear
    # Code that still read the matrix would get scores that are not numbers, and so fail loudly.
    layer.weight = torch.nn.Parameter(torch.tensor(torch.nan).expand_as(layer.weight), requires_grad=False)
    _hand_back_memory()
    return True


def _hand_back_memory() -> None:
    """glibc would keep what the old matrices took, in pieces that the new ones do not fit."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
