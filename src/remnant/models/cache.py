"""The keys and values of rows that are being generated, each at a length of its own."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from remnant.models.packing import Attend, Packing


class Cache:
    """Allocated once and written in place. The rows still running fill its first slots."""

    def __init__(self, slots: int, length: int) -> None:
        self._slots, self._length = slots, length
        self._layers: dict[Any, Tensor] = {}

    def filling(self, packing: Packing, slots: Tensor) -> Attend:
        """Attention over packed prompts, which keeps row i's keys and values in `slots[i]`."""

        def attend(layer: Any, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
            if layer not in self._layers:
                self._layers[layer] = key.new_zeros(2, self._slots, len(key), self._length, key.shape[-1])
            for kept, states in zip(self._layers[layer], (key, value), strict=True):
                kept[slots, :, : packing.paths.shape[1]] = packing.laid_out(states)[packing.path_of_row]
            return packing.attend(layer, query, key, value, scale)

        return attend

    def stepping(self, positions: Tensor, longest: int) -> Attend:
        """Attention for one new token in each of the first slots, at `positions`. None is past `longest`."""
        count, device = len(positions), positions.device
        slots = torch.arange(count, device=device)
        allowed = (torch.arange(longest + 1, device=device) <= positions[:, None])[:, None, None, :]

        def attend(layer: Any, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
            keys, values = self._layers[layer][:, :count, :, : longest + 1]
            keys[slots, :, positions] = key.transpose(0, 1)
            values[slots, :, positions] = value.transpose(0, 1)
            # Heads that share keys go in as several queries of one head, so the keys are read once.
            grouped = query.transpose(0, 1).unflatten(1, (len(key), -1))
            mixed = functional.scaled_dot_product_attention(grouped, keys, values, attn_mask=allowed, scale=scale)
            return mixed.flatten(1, 2).transpose(0, 1)

        return attend

    def keep(self, slots: Sequence[int]) -> list[int]:
        """Drops all other slots, moving as few as it can. Returns the old slot that each new one holds."""
        staying = set(slots)
        movers = [slot for slot in slots if slot >= len(slots)]
        holes = [slot for slot in range(len(slots)) if slot not in staying]
        for kept in self._layers.values() if movers else ():
            kept[:, holes] = kept[:, movers]
        moved = dict(zip(holes, movers, strict=True))
        return [moved.get(slot, slot) for slot in range(len(slots))]
