"""A float32 matrix whose values all fit in 16 bits, held in 16 bits. Products with it are float32 throughout."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_LARGEST_EXPONENT = 15
_ROWS_AT_ONCE = 128


@dataclass(frozen=True)
class Halved:
    """The matrix is `packed` times `scale`, a power of two."""

    packed: Any
    scale: float
    bias: Tensor | None

    def unscaled(self, states: Tensor) -> Tensor:
        return torch.ops.quantized.linear_dynamic_fp16.default(states, self.packed)

    def biased(self, product: Tensor) -> Tensor:
        return product if self.bias is None else product.add_(self.bias)

    def __call__(self, states: Tensor) -> Tensor:
        return self.biased(self.unscaled(states).mul_(self.scale))


def halve(weight: Tensor, bias: Tensor | None) -> Halved | None:
    """None if that would change any value, or if this build of torch or this processor has no such product."""
    low, high = map(float, weight.aminmax())
    if not 1e-20 < max(-low, high) < 1e20:
        return None
    # At the top of float16's range, bfloat16's small values fit too.
    scale = 2.0 ** (math.frexp(max(-low, high))[1] - _LARGEST_EXPONENT)
    scaled = (weight / scale).contiguous()
    if not all(torch.equal(rows, rows.half().float()) for rows in scaled.split(_ROWS_AT_ONCE)):
        return None
    try:
        return Halved(torch.ops.quantized.linear_prepack_fp16(scaled, None), scale, bias)
    except (AttributeError, RuntimeError):
        return None
