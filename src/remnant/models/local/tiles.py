"""Attention over a packed sequence, as a batch of tiles that torch's fused attention takes.

A tile is usually one whole row. Where the rows share most of their text, as a value's decoys do, that would repeat
the shared part in every tile. A tile is then a run of 32 places, with the text that leads up to them as extra keys.
"""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from remnant.core.records import Bools, Ints

_RUN = 32
# Copying a position into a tile takes about as long as attending to this many keys.
_COPY_COST = 32


@dataclass(frozen=True)
class Tiles:
    """In tile t, the places `queries[t]` attend to `keys[t]`: where `allowed` says so, or else causally.

    Place p's result is at `homes[p]` in the flattened queries.
    """

    queries: Tensor
    keys: Tensor
    homes: Tensor
    allowed: Tensor | None
    _masks: dict[tuple[torch.dtype, torch.device], Tensor] = field(default_factory=dict)

    def attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        """Tensors are (head, place, channel), in and out."""
        kind = query.dtype, query.device
        if self.allowed is not None and kind not in self._masks:
            self._masks[kind] = additive_mask(self.allowed.to(query.device), query.dtype)[:, None]
        # On CUDA, only flash attention and the slowest kernel let heads share their keys. The first takes neither a
        # mask nor float32.
        if not query.is_cpu and (self.allowed is not None or query.dtype == torch.float32):
            key, value = (states.repeat_interleave(len(query) // len(states), 0) for states in (key, value))
        mixed = functional.scaled_dot_product_attention(
            _laid_out(query, self.queries),
            _laid_out(key, self.keys),
            _laid_out(value, self.keys),
            attn_mask=self._masks.get(kind),
            is_causal=self.allowed is None,
            scale=scale,
            enable_gqa=len(key) != len(query),
        )
        return mixed.transpose(1, 2).flatten(0, 1).index_select(0, self.homes.to(query.device)).transpose(0, 1)


def additive_mask(allowed: Tensor, dtype: torch.dtype) -> Tensor:
    """Given a boolean mask, attention would convert it to this form again in every layer."""
    return torch.zeros_like(allowed, dtype=dtype).masked_fill_(~allowed, -torch.inf)


def tile(places: Ints, owners: Ints, positions: Ints, visible: Bools | None, device: torch.device) -> Tiles:
    """Tiles of runs or of whole rows, whichever is less work. No place attends to one that is not `visible`.

    Place p is token `positions[p]` of row `owners[p]`, the first row to have it.
    """
    rows, owned = np.unique(owners, return_inverse=True)
    width, starts = places.shape[1], np.arange(0, len(owners), _RUN)
    before = int(positions[starts].max())
    cost_of_runs = len(starts) * _RUN * (before + _RUN + _COPY_COST)
    cost_of_rows = len(rows) * width * (width / 2 + _COPY_COST)
    allowed: Bools | None
    if cost_of_runs < cost_of_rows:
        queries = np.minimum(starts[:, None] + np.arange(_RUN), len(owners) - 1)
        # The text before any place of a run is either in the run, or is also before the run's first place.
        keys = np.hstack([places[owners[starts], :before], queries])
        real = np.hstack([np.arange(before) < positions[starts, None], starts[:, None] + np.arange(_RUN) == queries])
        followed = places[owners[queries][:, :, None], positions[keys][:, None, :]] == keys[:, None, :]
        allowed = followed & (positions[keys][:, None, :] <= positions[queries][:, :, None]) & real[:, None, :]
        homes = np.arange(len(owners))
    else:
        queries = keys = places[rows]
        allowed = None if visible is None else np.tri(width, dtype=bool)[None]
        homes = owned * width + positions
    if allowed is not None and visible is not None:
        allowed = allowed & visible[keys][:, None, :]
    queries_, keys_, homes_ = (torch.as_tensor(each, device=device) for each in (queries, keys, homes))
    return Tiles(queries_, keys_, homes_, None if allowed is None else torch.as_tensor(allowed, device=device))


def _laid_out(states: Tensor, places: Tensor) -> Tensor:
    """From (head, place, channel) to (tile, head, position, channel)."""
    chosen = states.transpose(0, 1).index_select(0, places.flatten().to(states.device))
    return chosen.unflatten(0, places.shape).transpose(1, 2)
