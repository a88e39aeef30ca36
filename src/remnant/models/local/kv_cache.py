"""The key-value cache for generation, in which each row has a slot and a length of its own."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from remnant.models.local.packing import Attend, Packing
from remnant.models.local.tiles import additive_mask


def bytes_per_token(module: Any) -> int:
    config = module.config
    heads = config.num_attention_heads
    width = getattr(config, "head_dim", None) or config.hidden_size // heads
    kept = getattr(config, "num_key_value_heads", None) or heads
    return 2 * config.num_hidden_layers * kept * width * module.get_input_embeddings().weight.element_size()


class Cache:
    """Allocated once and written in place. The rows still running fill its first slots."""

    def __init__(self, slots: int, length: int) -> None:
        self._slots, self._length = slots, length
        # For each layer: (key or value, slot, head, position, channel).
        self._layers: dict[Any, Tensor] = {}

    def prefill(self, packing: Packing, first: int) -> Attend:
        """Attention over packed prompts, which keeps their keys and values in the slots from `first` on."""
        places = torch.as_tensor(packing.places, device=packing.ids.device)

        def attend(layer: Any, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
            if layer not in self._layers:
                self._layers[layer] = key.new_zeros((2, self._slots, len(key), self._length, key.shape[-1]))
            own = places.to(key.device)
            for kept, states in zip(self._layers[layer], (key, value), strict=True):
                kept[first : first + len(own), :, : own.shape[1]] = states.transpose(0, 1)[own].transpose(1, 2)
            return packing.attend(layer, query, key, value, scale)

        return attend

    def decode(self, starts: Sequence[int], counts: Sequence[int], device: torch.device) -> tuple[Attend, Tensor]:
        """Attention for `counts[i]` new tokens of slot i from position `starts[i]` on, and those tokens' positions."""
        count, most = len(starts), max(counts)
        grid = np.array(starts)[:, None] + np.arange(most)
        found = np.nonzero(np.arange(most) < np.array(counts)[:, None])
        seen = int(grid[found].max()) + 1
        places = torch.as_tensor(np.array([*found, grid[found]]), device=device)
        allowed = torch.arange(seen, device=device) <= torch.as_tensor(grid, device=device)[:, :, None]

        @cache
        def for_all_layers(heads: int, group: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, ...]:
            """Where the new tokens go in a layer's flattened cache, the mask, and each token's slot and offset."""
            slots, offsets, positions = places.to(device)
            lines = (slots * heads + torch.arange(heads, device=device)[:, None]) * self._length + positions
            return (
                lines.flatten(),
                additive_mask(allowed.to(device), dtype).repeat(1, group, 1)[:, None],
                slots,
                offsets,
            )

        def attend(layer: Any, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
            # Heads that share keys go in as several queries of one head, so the keys are read once.
            heads, group, kept = len(key), len(query) // len(key), self._layers[layer]
            lines, mask, slots, offsets = for_all_layers(heads, group, query.dtype, query.device)
            kept.view(2, -1, key.shape[-1]).index_copy_(1, lines, torch.stack([key, value]).flatten(1, 2))
            keys, values = kept[:, :count, :, :seen]
            if most == 1:
                asked = query.transpose(0, 1)
            else:
                asked = query.new_zeros(count, len(query), most, query.shape[-1])
                asked[slots, :, offsets] = query.transpose(0, 1)
            mixed = functional.scaled_dot_product_attention(
                asked.reshape(count, heads, group * most, -1), keys, values, attn_mask=mask, scale=scale
            ).reshape(count, len(query), most, -1)
            return (mixed[:, :, 0] if most == 1 else mixed[slots, :, offsets]).transpose(0, 1)

        return attend, places[2]

    def keep(self, slots: Sequence[int], used: int) -> list[int]:
        """Keeps the first `used` positions of these slots, and frees the others.

        Rows at the end move into the gaps. Returns, for each slot still in use, the slot that its row was in before.
        """
        staying = set(slots)
        movers = [slot for slot in slots if slot >= len(slots)]
        holes = [slot for slot in range(len(slots)) if slot not in staying]
        for kept in self._layers.values() if movers else ():
            kept[:, holes, :, :used] = kept[:, movers, :, :used]
        moved = dict(zip(holes, movers, strict=True))
        return [moved.get(slot, slot) for slot in range(len(slots))]
