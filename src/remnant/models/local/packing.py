"""Packing: rows as one sequence without padding, in which a prefix that rows share is computed once.

For example, the rows (1, 2, 3) and (1, 2, 4) become the tokens (1, 2, 3, 4) at the positions (0, 1, 2, 2).
Every layer but attention treats positions separately, so it can run on that sequence as it is.
Attention is handed to a function that knows which places belong together.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn import functional

from remnant.core.records import Bools, Ints
from remnant.core.words import shared_start

_RUN = 32
# Copying a position into a tile takes about as long as attending to this many keys.
_COPY_COST = 32
# Architectures whose positions meet in plain attention alone. Each is tested against a plain pass;
# any other is padded instead.
PACKABLE = frozenset(
    {
        "gemma",
        "gpt2",
        "gpt_neox",
        "llama",
        "mistral",
        "olmo",
        "olmo2",
        "opt",
        "phi",
        "phi3",
        "qwen2",
        "qwen3",
        "smollm3",
    }
)
_IMPLEMENTATION = "remnant"
# Attention sees the rows padded, but holds far less for each position than the other layers do.
_PADDED_BUDGETS = 4
# Layer, query, key, value and scale. Tensors are (head, position, channel), in and out.
Attend = Callable[[Any, Tensor, Tensor, Tensor, float | None], Tensor]
_attend: ContextVar[Attend] = ContextVar("attend")


# Attention over a packed sequence, as a batch of tiles that torch's fused attention takes. A tile is usually one
# whole row. Where the rows share most of their text, as a value's decoys do, that would repeat the shared part in
# every tile. A tile is then a run of 32 places, with the text that leads up to them as extra keys.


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


@dataclass(frozen=True)
class Packing:
    """`places[r, i]` is the place in the sequence of token i of row r."""

    ids: Tensor
    positions: Tensor
    places: Ints
    tiles: Tiles

    @property
    def inputs(self) -> dict[str, Any]:
        return {"input_ids": self.ids, "position_ids": self.positions}

    def attend(self, _: Any, query: Tensor, key: Tensor, value: Tensor, scale: float | None) -> Tensor:
        return self.tiles.attend(query, key, value, scale)


def base_model(module: Any) -> Any:
    return module.get_base_model() if hasattr(module, "get_base_model") else module


def is_stock(module: Any) -> bool:
    """Whether it runs transformers' own code, with no adapter that depends on where a token stands."""
    adapters = getattr(module, "peft_config", {}).values()
    return type(base_model(module)).__module__.startswith("transformers.models.") and not any(
        each.is_prompt_learning or getattr(each, "alora_invocation_tokens", None) for each in adapters
    )


def can_pack(module: Any, longest: int) -> bool:
    config = module.config
    rope = getattr(config, "rope_parameters", None) or {}
    # Past their trained length, some rotary embeddings change with the longest row in the batch.
    stretches = rope.get("rope_type") in ("dynamic", "longrope")
    limits = [
        getattr(config, "sliding_window", None),
        (rope.get("original_max_position_embeddings") or config.max_position_embeddings) if stretches else None,
    ]
    return (
        config.model_type in PACKABLE
        and is_stock(module)
        and all(limit is None or longest <= limit for limit in limits)
    )


def by_shared_prefix(rows: Sequence[tuple[int, ...]], outputs: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Positions in `rows`, sorted so that shared prefixes meet, in groups that fit `budget` once packed.

    `outputs` counts each row's scored positions, which cost memory even where they are shared.
    """
    group: list[int] = []
    used = longest = 0
    for index in sorted(range(len(rows)), key=rows.__getitem__):
        length = len(rows[index])
        cost = max(outputs[index], length - (shared_start(rows[group[-1]], rows[index]) if group else 0))
        if group and (used + cost > budget or (len(group) + 1) * max(longest, length) > _PADDED_BUDGETS * budget):
            yield group
            group, used, longest, cost = [], 0, 0, length
        group.append(index)
        used, longest = used + cost, max(longest, length)
    if group:
        yield group


def pack(rows: Sequence[Sequence[int]], device: torch.device, hidden: int | None = None) -> Packing:
    """Rows share most when sorted. No position attends to `hidden` tokens."""
    places = np.zeros((len(rows), max(map(len, rows))), dtype=np.int64)
    ids: list[int] = []
    positions: list[int] = []
    owners: list[int] = []
    for number, row in enumerate(rows):
        shared = shared_start(rows[number - 1], row) if number else 0
        places[number, :shared] = places[number - 1, :shared]
        places[number, shared : len(row)] = range(len(ids), len(ids) + len(row) - shared)
        ids += row[shared:]
        positions += range(shared, len(row))
        owners += [number] * (len(row) - shared)
    visible = None if hidden is None else np.array(ids) != hidden
    tiles = tile(places, np.array(owners), np.array(positions), visible, device)
    return Packing(torch.tensor([ids], device=device), torch.tensor([positions], device=device), places, tiles)


@contextmanager
def attending(module: Any, attend: Attend) -> Iterator[None]:
    """While it lasts, the model's attention is `attend`, and the model builds no mask of its own."""
    # The attribute is private. transformers has a public way to set it, but none to read it and so to put it back.
    config = module.config
    usual, token = config._attn_implementation, _attend.set(attend)
    config._attn_implementation = _IMPLEMENTATION
    try:
        yield
    finally:
        config._attn_implementation = usual
        _attend.reset(token)


def _attention(
    layer: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, scaling: float | None = None, **__: Any
) -> tuple[Tensor, None]:
    mixed = _attend.get()(layer, query[0].to(value.dtype), key[0].to(value.dtype), value[0], scaling)
    return mixed.transpose(0, 1)[None].contiguous(), None


transformers.AttentionInterface.register(_IMPLEMENTATION, _attention)


def by_budget(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Positions in `lengths`, grouped so that each group fits `budget` once padded.

    The longest come first, so a lack of memory shows at once. A row over the budget goes alone.
    """
    batch: list[int] = []
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        if batch and (len(batch) + 1) * lengths[batch[0]] > budget:
            yield batch
            batch = []
        batch.append(index)
    if batch:
        yield batch
