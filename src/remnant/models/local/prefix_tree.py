"""Ranking many answers to one prompt with little work.

A prompt's keys and values are computed once and kept, and prompts share what they have in common. Its answers then
grow together, a token at a time, as the branches of a tree. A log-probability only falls as an answer grows, so a
branch is dropped as soon as it is below the score to beat. Decoys of a memorised value thus die at their first token.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from remnant.core.records import Bools, Floats, Ints, Total
from remnant.models.local.attention import Rule, Tiles, attending
from remnant.models.local.encoder import Alternatives, Encoded
from remnant.models.local.generation import bytes_per_token
from remnant.models.local.packing import tiles_on
from remnant.models.local.placement import device_of
from remnant.models.local.scoring import NonFiniteScores, logits_at, rows_of_logits

_FEWEST_BYTES = 512 << 20
_BUDGETS_AT_ONCE = 256
# A group's mask grows with the square of its branches.
_BRANCHES_IN_A_GROUP = 64
_ROWS_IN_THE_CPU_CACHE = 8
_KEYS_AT_ONCE = {"cpu": 1 << 12, "mps": 1 << 14, "cuda": 1 << 16}
_SMALL_SIZES = (1, 16, 64, 256)
_NONE = np.zeros(0, dtype=np.int64)


@dataclass(frozen=True)
class _Group:
    """Tokens that attend to the same `keys`, as `mask` allows. Keys and `places` are places in the pool.

    The log-probability of `targets[i]` is wanted after the token `sources[i]`. Tokens are scored all or none.
    """

    ids: Ints
    positions: Ints
    places: Ints
    keys: Ints
    key_positions: Ints
    mask: Bools
    sources: Ints
    targets: Ints


class PrefixTree:
    """For a module that `can_pack`. After an error it holds half-written keys, and must be dropped."""

    def __init__(self, module: Any) -> None:
        self._module, self._device = module, device_of(module)
        room = max(_FEWEST_BYTES, sum(each.nbytes for each in module.parameters()) // 4)
        self._most_places = room // bytes_per_token(module)
        # For each layer: (key or value, place, head, channel).
        self._pool: dict[Any, Tensor] = {}
        # From a place and the next token to that token's place. Answers' tokens are not kept.
        self._trie: dict[tuple[int, int], int] = {}
        self._used = 0

    def totals(self, rows: Sequence[Encoded], budget: int) -> Iterator[dict[int, Total]]:
        sizes = [len(row.answer) for row in rows]
        for chosen, trunks in self._with_trunks([row.ids[: row.start - 1] for row in rows], sizes, budget):
            tails = [np.array(rows[at].ids[rows[at].start - 1 : rows[at].stop]) for at in chosen]
            groups = [
                _chain(trunk, tail[:-1], self._take(len(tail) - 1), tail[1:])
                for trunk, tail in zip(trunks, tails, strict=True)
            ]
            scored = zip(chosen, self._run(groups, budget), strict=True)
            yield {at: Total(float(logprobs.sum()), bool(top.all())) for at, (logprobs, top) in scored}

    def grown(
        self, contests: Sequence[Alternatives], floors: Sequence[float], budget: int
    ) -> Iterator[dict[int, Floats]]:
        """For each contest, the log-probabilities of its tails' tokens, with a row for each tail.

        They are 0 before the tail's start, after its end, and once their sum is below the floor.
        """
        sizes = [sum(map(len, each.tails)) for each in contests]
        for chosen, trunks in self._with_trunks([each.trunk for each in contests], sizes, budget):
            trees = [_Branches(trunk, contests[at], floors[at]) for trunk, at in zip(trunks, chosen, strict=True)]
            while growing := [tree for tree in trees if len(tree.live)]:
                levels = [tree.next_level(self._take) for tree in growing]
                scored = iter(self._run([group for groups in levels for group in groups], budget))
                for tree, groups in zip(growing, levels, strict=True):
                    tree.advance(np.concatenate([next(scored)[0] for _ in groups]))
            yield {at: tree.logprobs for at, tree in zip(chosen, trees, strict=True)}

    def _with_trunks(
        self, trunks: Sequence[Sequence[int]], sizes: Sequence[int], budget: int
    ) -> Iterator[tuple[list[int], list[Ints]]]:
        """Some of the trunks at a time, with their places. The caller may add their `sizes` to the pool, which are
        dropped again. Most branches die at once, so as many are taken together as could fit if none did."""
        at, room = 0, min(_BUDGETS_AT_ONCE * budget, self._most_places)
        while at < len(trunks):
            if self._used > self._most_places:
                self._trie, self._used = {}, 0
            first, start, width, groups = at, self._used, 0, []
            places: list[Ints] = []
            while at < len(trunks) and self._used - start + width < room:
                known = self._known(trunks[at])
                for cut in range(len(known), len(trunks[at]), budget):
                    ids = trunks[at][cut : cut + budget]
                    new = self._take(len(ids))
                    groups.append(_chain(np.array(known, dtype=np.int64), np.array(ids), new, _NONE))
                    for token, place in zip(ids, new.tolist(), strict=True):
                        self._trie[known[-1] if known else -1, token] = place
                        known.append(place)
                places.append(np.array(known, dtype=np.int64))
                width, at = width + sizes[at], at + 1
            self._run(groups, budget)
            kept = self._used
            yield list(range(first, at)), places
            self._used = kept

    def _known(self, ids: Sequence[int]) -> list[int]:
        places, place = [], -1
        for token in ids:
            if (place := self._trie.get((place, token), -1)) < 0:
                break
            places.append(place)
        return places

    def _take(self, count: int) -> Ints:
        self._used += count
        return np.arange(self._used - count, self._used)

    def _run(self, groups: Sequence[_Group], budget: int) -> list[tuple[Floats, Bools]]:
        """For each group, its targets' log-probabilities, and whether each was the likeliest token."""
        most = min(budget, rows_of_logits(self._module)) if groups and len(groups[0].targets) else budget
        return [scored for batch in _batches(groups, most) for scored in self._forward(batch)]

    @torch.no_grad()
    def _forward(self, groups: Sequence[_Group]) -> list[tuple[Floats, Bools]]:
        def joined(arrays: Iterable[Ints]) -> Tensor:
            return torch.from_numpy(np.concatenate(list(arrays))).to(self._device)

        sizes = [len(group.ids) for group in groups]
        places = joined(each.places for each in groups)
        tiles, order = _tiled(groups, self._device)

        def attend(layer: Any, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
            pool = self._pool_of(layer, key)
            pool[:, places.to(key.device)] = torch.stack([key, value]).transpose(1, 2)
            keys, values = pool.transpose(1, 2)
            mixed = torch.cat([each.attend(query, keys, values, rule) for each in tiles], dim=1)
            return mixed.index_select(1, order.to(query.device))

        inputs = {"input_ids": joined(each.ids for each in groups)[None]}
        inputs["position_ids"] = joined(each.positions for each in groups)[None]
        targets = joined(group.targets for group in groups)
        columns = torch.arange(sum(sizes) if len(targets) else 0, device=self._device)
        with attending(self._module, attend):
            logits, _ = logits_at(self._module, inputs, 0 * columns, columns)
        if not len(targets):
            return []
        sources = joined(each.sources + start for each, start in zip(groups, np.cumsum([0, *sizes]), strict=False))
        logprobs, top = _picked(logits, sources, targets)
        cuts = np.cumsum([len(group.targets) for group in groups])[:-1]
        return list(zip(np.split(logprobs, cuts), np.split(top, cuts), strict=True))

    def _pool_of(self, layer: Any, key: Tensor) -> Tensor:
        old = self._pool.get(layer)
        if old is None or old.shape[1] < self._used:
            self._pool[layer] = key.new_empty(2, self._used + self._used // 4, key.shape[0], key.shape[2])
            if old is not None:
                self._pool[layer][:, : old.shape[1]] = old
        return self._pool[layer]


class _Branches:
    """The answers to one prompt. Those that are `live` have more tokens to come, and are not yet below the floor."""

    def __init__(self, trunk: Ints, contest: Alternatives, floor: float) -> None:
        tails = contest.tails
        self._trunk, self._floor, self._depth = trunk, floor, 0
        self._lengths, self._starts = np.array(list(map(len, tails))), np.array(contest.starts)
        self._ids = np.zeros((len(tails), self._lengths.max()), dtype=np.int64)
        self._ids[np.arange(self._ids.shape[1]) < self._lengths[:, None]] = [token for each in tails for token in each]
        self._paths = np.zeros_like(self._ids)
        self.logprobs = np.zeros(self._ids.shape)
        self.live = np.flatnonzero(self._lengths > 1)

    def next_level(self, take: Callable[[int], Ints]) -> list[_Group]:
        """The groups' targets are those of the `live` answers, in the order in which this leaves them."""
        depth, trunk = self._depth, self._trunk
        ids = self._ids[self.live, depth]
        nodes = (self._paths[self.live, depth - 1] << 32) + ids if depth else ids
        live = self.live = self.live[np.argsort(nodes, kind="stable")]
        _, first, sources = np.unique(np.sort(nodes), return_index=True, return_inverse=True)
        self._paths[live, depth] = take(len(first))[sources]
        groups, bounds = [], [*first[::_BRANCHES_IN_A_GROUP], len(live)]
        for number, (start, stop) in enumerate(pairwise(bounds)):
            offset = number * _BRANCHES_IN_A_GROUP
            branches = live[first[offset : offset + _BRANCHES_IN_A_GROUP]]
            paths, count = self._paths[branches, : depth + 1], len(branches)
            ancestors, columns = np.unique(paths, return_inverse=True)
            mask = np.zeros((count, len(trunk) + len(ancestors)), dtype=bool)
            mask[:, : len(trunk)] = True
            mask[np.arange(count)[:, None], len(trunk) + columns.reshape(count, -1)] = True
            positions, keys = np.full(count, len(trunk) + depth), np.concatenate([trunk, ancestors])
            key_positions = np.arange(len(keys))
            key_positions[len(trunk) + columns.reshape(count, -1)] = len(trunk) + np.arange(depth + 1)
            wanted = sources[start:stop] - offset, self._ids[live[start:stop], depth + 1]
            groups.append(
                _Group(self._ids[branches, depth], positions, paths[:, -1], keys, key_positions, mask, *wanted)
            )
        return groups

    def advance(self, logprobs: Floats) -> None:
        live, self._depth = self.live, self._depth + 1
        self.logprobs[live, self._depth] = logprobs * (self._depth >= self._starts[live])
        self.live = live[(self.logprobs[live].sum(1) >= self._floor) & (self._lengths[live] > self._depth + 1)]


def _chain(before: Ints, ids: Ints, places: Ints, targets: Ints) -> _Group:
    """Tokens that follow one another, after those at the places `before`."""
    mask = np.tri(len(ids), len(before) + len(ids), len(before), dtype=bool)
    positions, keys = np.arange(len(before), len(before) + len(ids)), np.concatenate([before, places])
    return _Group(ids, positions, places, keys, np.arange(len(keys)), mask, np.arange(len(targets)), targets)


def _tiled(groups: Sequence[_Group], device: torch.device) -> tuple[list[Tiles], Tensor]:
    """Groups of about one size attend in one call. Also gives the place of each token among all the results."""
    starts = np.cumsum([0, *(len(each.ids) for each in groups)])
    by_shape: dict[tuple[int, int], list[int]] = defaultdict(list)
    for at, group in enumerate(groups):
        by_shape[_padded(len(group.ids), device), _padded(len(group.keys), device)].append(at)
    tiles, tokens = [], []
    for (height, width), alike in by_shape.items():
        most = max(1, _KEYS_AT_ONCE[device.type] // width)
        for chosen in (alike[at : at + most] for at in range(0, len(alike), most)):
            count = len(chosen) if device.type == "cpu" else min(most, _padded(len(chosen), device))
            queries, asking = np.zeros((2, count, height), np.int64)
            keys, seen = np.zeros((2, count, width), np.int64)
            allowed = np.zeros((count, height, width), bool)
            for number, at in enumerate([*chosen, *chosen[:1] * (count - len(chosen))]):
                group = groups[at]
                # Spare queries repeat the last, and so do spare keys, which nothing may attend to.
                rows, columns = (
                    np.minimum(np.arange(size), own - 1)
                    for size, own in zip((height, width), group.mask.shape, strict=True)
                )
                queries[number], asking[number] = starts[at] + rows, group.positions[rows]
                keys[number], seen[number] = group.keys[columns], group.key_positions[columns]
                allowed[number, :, : len(group.keys)] = group.mask[rows]
            homes = [number * height + np.arange(len(groups[at].ids)) for number, at in enumerate(chosen)]
            tiles.append(tiles_on(device, queries, keys, np.concatenate(homes), allowed, (asking, seen)))
            tokens += [np.arange(starts[at], starts[at + 1]) for at in chosen]
    return tiles, torch.as_tensor(np.argsort(np.concatenate(tokens)), device=device)


def _padded(size: int, device: torch.device) -> int:
    """A GPU builds a plan for each new shape, so it gets a few powers of two. A CPU is spared most of the padding."""
    bits = (size - 1).bit_length()
    if device.type != "cpu":
        return next((each for each in _SMALL_SIZES if size <= each), 1 << bits)
    step = 1 << max(0, bits - 3)
    return -(-size // step) * step


def _batches(groups: Sequence[_Group], most: int) -> Iterator[Sequence[_Group]]:
    start = size = 0
    for at, group in enumerate(groups):
        if size and size + len(group.ids) > most:
            yield groups[start:at]
            start, size = at, 0
        size += len(group.ids)
    if size:
        yield groups[start:]


def _picked(logits: Tensor, sources: Tensor, targets: Tensor) -> tuple[Floats, Bools]:
    """Overwrites the logits, since a copy of them would cost as much as the rest of this."""
    chosen, highest, sums = logits[sources, targets].float(), [], []
    for part in logits.split(_ROWS_IN_THE_CPU_CACHE if logits.is_cpu else len(logits)):
        part = part.float()
        highest.append(part.amax(-1))
        # The clamp keeps out denormal numbers, on which a CPU is very slow.
        sums.append(part.sub_(highest[-1][:, None]).clamp_(min=-60).exp_().sum(-1))
    below = chosen - torch.cat(highest)[sources]
    logprobs = (below - torch.cat(sums).log()[sources]).cpu().numpy()
    if np.isnan(logprobs).any():
        raise NonFiniteScores
    return logprobs, (below == 0).cpu().numpy()
