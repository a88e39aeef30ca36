"""A Llama-like block in a third of the operations. With few rows, their overhead rivals the arithmetic."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from remnant.models.local.fp16_weights import Halved, halve
from remnant.models.local.packing import attend_now

FUSABLE = frozenset({"llama", "mistral", "qwen2"})


@dataclass(frozen=True)
class _Entrance:
    """A normalisation and the projections that follow it. The matrix's scale is in the gain, which is exact."""

    gain: Tensor
    epsilon: float
    matrix: Halved

    def __call__(self, states: Tensor) -> Tensor:
        normal = functional.rms_norm(states, self.gain.shape, self.gain, self.epsilon)
        return self.matrix.biased(self.matrix.unscaled(normal))


@dataclass(frozen=True)
class FusedBlock:
    """Stands in for the block's `forward`, on packed rows only."""

    attention: Any
    heads: tuple[int, int]
    projections: _Entrance
    mixing: Halved
    widening: _Entrance
    narrowing: Halved

    def __call__(self, states: Tensor, *_: Any, position_embeddings: tuple[Tensor, Tensor], **__: Any) -> Tensor:
        (asking, kept), half = self.heads, self.attention.head_dim // 2
        cosine, sine = position_embeddings
        heads = self.projections(states).view(states.shape[1], -1, 2 * half).transpose(0, 1)
        unturned, value = heads.split([asking + kept, kept])
        swapped = unturned.roll(half, -1)
        swapped[..., :half].neg_()
        query, key = unturned.mul_(cosine).addcmul_(swapped, sine).split([asking, kept])
        mixed = attend_now(self.attention, query, key, value, self.attention.scaling)
        states = _added(states, self.mixing, mixed.transpose(0, 1).flatten(1))
        gate, widened = self.widening(states).chunk(2, -1)
        return _added(states, self.narrowing, functional.silu(gate).mul_(widened))


def fuse(block: Any, config: Any) -> FusedBlock | None:
    attention, mlp = block.self_attn, block.mlp
    projections = _entrance(block.input_layernorm, attention.q_proj, attention.k_proj, attention.v_proj)
    widening = projections and _entrance(block.post_attention_layernorm, mlp.gate_proj, mlp.up_proj)
    mixing, narrowing = (widening and halve(each.weight, each.bias) for each in (attention.o_proj, mlp.down_proj))
    if not (projections and widening and mixing and narrowing):
        return None
    heads = config.num_attention_heads, config.num_key_value_heads
    return FusedBlock(attention, heads, projections, mixing, widening, narrowing)


def _entrance(norm: Any, *layers: Any) -> _Entrance | None:
    bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
    matrix = halve(torch.cat([layer.weight for layer in layers]), bias)
    return None if matrix is None else _Entrance(norm.weight * matrix.scale, norm.variance_epsilon, matrix)


def _added(states: Tensor, matrix: Halved, inputs: Tensor) -> Tensor:
    return matrix.biased(states.add(matrix.unscaled(inputs), alpha=matrix.scale))
