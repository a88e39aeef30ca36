"""Packing: rows as one sequence without padding, in which a prefix that rows share is computed once.

For example, the rows (1, 2, 3) and (1, 2, 4) become the tokens (1, 2, 3, 4) at the positions (0, 1, 2, 2).
Every layer but attention treats positions separately, so it can run on that sequence as it is.
Attention is handed to a function that knows which places belong together.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from remnant.core.records import Bools, Ints
from remnant.core.words import shared_start
from remnant.models.local.attention import Rule, Tiles

_SHORTEST_RUN, _RUNS_IN_A_ROW = 32, 8
# Copying a position into a tile takes about as long as attending to this many keys.
_COPY_COST = 32
# Architectures whose positions meet in attention alone. Each is tested against a plain pass;
# any other is padded instead.
PACKABLE = frozenset(
    {
        "gemma",
        "gemma2",
        "gemma3",
        "gemma3_text",
        "gpt2",
        "gpt_neox",
        "gpt_oss",
        "llama",
        "mistral",
        "mixtral",
        "olmo",
        "olmo2",
        "opt",
        "phi",
        "phi3",
        "qwen2",
        "qwen3",
        "qwen3_moe",
        "smollm3",
    }
)


def tile(places: Ints, owners: Ints, positions: Ints, visible: Bools | None, device: torch.device) -> Tiles:
    """Tiles of runs or of whole rows, whichever is less work. No place attends to one that is not `visible`.

    A tile is usually one whole row. Where the rows share most of their text, as a value's decoys do, that would repeat
    the shared part in every tile. A tile is then a run of places, with the text that leads up to them as extra keys.

    Place p is token `positions[p]` of row `owners[p]`, and of no earlier row but one that is its start.
    """
    rows, owned = np.unique(owners, return_inverse=True)
    width = places.shape[1]
    run = max(_SHORTEST_RUN, 1 << (width // _RUNS_IN_A_ROW).bit_length() >> 1)
    starts = np.arange(0, len(owners), run)
    before = int(positions[starts].max())
    cost_of_runs = len(starts) * run * (before + run + _COPY_COST)
    cost_of_rows = len(rows) * width * (width / 2 + _COPY_COST)
    allowed: Bools | None
    if cost_of_runs < cost_of_rows:
        queries = np.minimum(starts[:, None] + np.arange(run), len(owners) - 1)
        # The text before any place of a run is either in the run, or is also before the run's first place.
        keys = np.hstack([places[owners[starts], :before], queries])
        real = np.hstack([np.arange(before) < positions[starts, None], starts[:, None] + np.arange(run) == queries])
        followed = places[owners[queries][:, :, None], positions[keys][:, None, :]] == keys[:, None, :]
        allowed = followed & (positions[keys][:, None, :] <= positions[queries][:, :, None]) & real[:, None, :]
        homes, asking, seen = np.arange(len(owners)), positions[queries], positions[keys]
    else:
        queries = keys = places[rows]
        allowed = None if visible is None else np.tri(width, dtype=bool)[None]
        homes, asking, seen = owned * width + positions, np.arange(width)[None], np.arange(width)[None]
    if allowed is not None and visible is not None:
        allowed = allowed & visible[keys][:, None, :]
    return tiles_on(device, queries, keys, homes, allowed, (asking, seen))


def tiles_on(
    device: torch.device, queries: Ints, keys: Ints, homes: Ints, allowed: Bools | None, positions: tuple[Ints, Ints]
) -> Tiles:
    put = partial(torch.as_tensor, device=device)
    mask, (asking, seen) = None if allowed is None else put(allowed), positions
    return Tiles(put(queries), put(keys), put(homes), mask, (put(asking), put(seen)), int(asking.max()) + 1)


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

    def attend(self, _: Any, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
        return self.tiles.attend(query, key, value, rule)


def base_model(module: Any) -> Any:
    return module.get_base_model() if hasattr(module, "get_base_model") else module


def is_stock(module: Any) -> bool:
    """Whether it runs transformers' own code, with no adapter that depends on where a token stands."""
    adapters = getattr(module, "peft_config", {}).values()
    return type(base_model(module)).__module__.startswith("transformers.models.") and not any(
        each.is_prompt_learning or getattr(each, "alora_invocation_tokens", None) for each in adapters
    )


def can_pack(module: Any, longest: int) -> bool:
    config = module.config.get_text_config()
    rope = getattr(config, "rope_parameters", None) or {}
    # Past their trained length, some rotary embeddings change with the longest row in the batch.
    stretches = rope.get("rope_type") in ("dynamic", "longrope")
    fits = not stretches or longest <= (rope.get("original_max_position_embeddings") or config.max_position_embeddings)
    return module.config.model_type in PACKABLE and is_stock(module) and fits


def by_shared_prefix(rows: Sequence[tuple[int, ...]], outputs: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Positions in `rows`, sorted so that shared prefixes meet, in groups that fit `budget` once packed.

    `outputs` counts each row's scored positions, which cost memory even where they are shared. A long row
    gets half a budget more, or each turn of a long chat would compute all the earlier ones again.
    """
    group: list[int] = []
    used = longest = 0
    for index in sorted(range(len(rows)), key=rows.__getitem__):
        length = len(rows[index])
        cost = max(outputs[index], length - (shared_start(rows[group[-1]], rows[index]) if group else 0))
        if group and used + cost > max(budget, max(longest, length) + budget // 2):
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
    heirs: list[int] = []
    for number, row in enumerate(rows):
        shared = shared_start(rows[number - 1], row) if number else 0
        places[number, :shared] = places[number - 1, :shared]
        places[number, shared : len(row)] = range(len(ids), len(ids) + len(row) - shared)
        ids += row[shared:]
        positions += range(shared, len(row))
        owners += [number] * (len(row) - shared)
        heirs += [number]
        if number and shared == len(rows[number - 1]):
            heirs[number - 1] = number
    # The turns of a chat are each the start of the next, and so all attend as its one longest row.
    for number in reversed(range(len(rows))):
        heirs[number] = heirs[heirs[number]]
    visible = None if hidden is None else np.array(ids) != hidden
    tiles = tile(places, np.array(heirs)[owners], np.array(positions), visible, device)
    return Packing(torch.tensor([ids], device=device), torch.tensor([positions], device=device), places, tiles)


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
