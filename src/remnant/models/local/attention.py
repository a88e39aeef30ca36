"""Taking over a model's attention, for tokens that do not stand in plain rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor
from torch.nn import functional

_IMPLEMENTATION = "remnant"
_SCORES_AT_ONCE = 1 << 24


class Rule(NamedTuple):
    """How one layer attends. It sees the last `window` positions only, and squashes its scores to within `cap`.

    `sinks` has, for each head, the score of a further key that takes attention and gives nothing.
    """

    scale: float | None = None
    window: int | None = None
    cap: float | None = None
    sinks: Tensor | None = None


# Layer, query, key, value and rule. Tensors are (head, position, channel), in and out.
Attend = Callable[[Any, Tensor, Tensor, Tensor, Rule], Tensor]
_attend: ContextVar[Attend] = ContextVar("attend")


def attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, rule: Rule) -> Tensor:
    """Tensors are (batch, head, position, channel). `mask` is additive and holds any window; without one it is causal.

    The rule's sinks must be as (head, position), where either may be 1.
    """
    is_fused = rule.cap is None and rule.sinks is None
    # On CUDA, only flash attention and the slowest kernel let heads share their keys. The first takes neither a
    # mask nor float32.
    can_share = is_fused and (query.is_cpu or (mask is None and query.dtype != torch.float32))
    if (group := query.shape[1] // key.shape[1]) > 1 and not can_share:
        key, value = key.repeat_interleave(group, 1), value.repeat_interleave(group, 1)
    if is_fused:
        return functional.scaled_dot_product_attention(
            query, key, value, mask, is_causal=mask is None, scale=rule.scale, enable_gqa=group > 1 and can_share
        )
    if mask is None:
        mask = additive_mask(query.new_ones(query.shape[2], key.shape[2], dtype=torch.bool).tril(), query.dtype)
    step, parts = max(1, _SCORES_AT_ONCE // key[..., 0].numel()), []
    for at in range(0, query.shape[2], step):
        scores = query[:, :, at : at + step] @ key.mT * (rule.scale or query.shape[-1] ** -0.5)
        scores = (rule.cap * (scores / rule.cap).tanh() if rule.cap else scores) + mask[..., at : at + step, :]
        if rule.sinks is not None:
            sinks = rule.sinks.expand(query.shape[:3])[:, :, at : at + step, None]
            scores = torch.cat([scores, sinks.to(scores)], -1)
        parts.append(scores.softmax(-1, dtype=torch.float32)[..., : key.shape[2]].to(value.dtype) @ value)
    return torch.cat(parts, 2)


def additive_mask(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    """Given a boolean mask, attention would convert it to this form again in every layer."""
    return torch.zeros_like(allowed, dtype=dtype).masked_fill_(~allowed, -torch.inf)


@dataclass(frozen=True)
class Tiles:
    """A batch for fused attention. In tile t, the places `queries[t]` attend to the places `keys[t]`: where `allowed`
    says so, or else causally. The `positions` are those of the queries and of the keys, all under `longest`.

    The results that are wanted are at `homes` in the flattened queries.
    """

    queries: Tensor
    keys: Tensor
    homes: Tensor
    allowed: Tensor | None
    positions: tuple[Tensor, Tensor]
    longest: int
    _masks: dict[object, Tensor | None] = field(default_factory=dict)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
        """Tensors are (head, place, channel), in and out."""
        window = rule.window if rule.window and rule.window < self.longest else None
        if (kind := (query.dtype, query.device, window)) not in self._masks:
            allowed = self._within(window) if window else self.allowed
            self._masks[kind] = (
                None if allowed is None else additive_mask(allowed.to(query.device), query.dtype)[:, None]
            )
        states = _laid_out(query, self.queries), _laid_out(key, self.keys), _laid_out(value, self.keys)
        mixed = attention(*states, self._masks[kind], rule)
        return mixed.transpose(1, 2).flatten(0, 1).index_select(0, self.homes.to(query.device)).transpose(0, 1)

    def _within(self, window: int) -> Tensor:
        asking, seen = self.positions[0][:, :, None], self.positions[1][:, None, :]
        return (seen > asking - window) & (seen <= asking if self.allowed is None else self.allowed)


def _laid_out(states: Tensor, places: Tensor) -> Tensor:
    """From (head, place, channel) to (tile, head, position, channel)."""
    chosen = states.transpose(0, 1).index_select(0, places.flatten().to(states.device))
    return chosen.unflatten(0, places.shape).transpose(1, 2)


@contextmanager
def attending(module: Any, attend: Attend) -> Iterator[None]:
    """While it lasts, the model's attention is `attend`, and the model builds no mask of its own."""
    # The attribute is private. transformers has a public way to set it, but none to read it and so to put it back.
    config = module.config.get_text_config()
    usual, token = config._attn_implementation, _attend.set(attend)
    config._attn_implementation = _IMPLEMENTATION
    # cuDNN builds a plan for each new shape, and packed rows and growing replies have a new one at nearly every call.
    has_cudnn = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        config._attn_implementation = usual
        _attend.reset(token)
        torch.backends.cuda.enable_cudnn_sdp(has_cudnn)


def _attention(layer: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, **given: Any) -> tuple[Tensor, None]:
    sinks = None if given.get("s_aux") is None else given["s_aux"][:, None]
    rule = Rule(given.get("scaling"), given.get("sliding_window"), given.get("softcap"), sinks)
    mixed = _attend.get()(layer, query[0].to(value.dtype), key[0].to(value.dtype), value[0], rule)
    return mixed.transpose(0, 1)[None].contiguous(), None


transformers.AttentionInterface.register(_IMPLEMENTATION, _attention)
