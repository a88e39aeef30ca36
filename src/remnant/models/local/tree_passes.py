"""Laying the tokens of a prefix tree out for one pass of the model. Their keys and values are at places in a pool."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np
import torch

from remnant.core.records import Bools, Floats, Ints
from remnant.models.local.attention import Tiles
from remnant.models.local.encoder import Alternatives
from remnant.models.local.packing import tiles_on

# Each tile copies its prompt's keys, so a long prompt is given more branches. Its mask grows with their square.
_FEWEST_BRANCHES, _MOST_BRANCHES, _LONG_PROMPT = 16, 64, 128
_KEYS_AT_ONCE = {"cpu": 1 << 12, "mps": 1 << 14, "cuda": 1 << 16}
_SMALL_SIZES = (1, 16, 64, 256)
# Some tiles, and the token of each result that they give.
_Tiled = tuple[Tiles, Ints]


@dataclass(frozen=True)
class Pass:
    """The log-probability of `targets[i]` is wanted after the token `sources[i]`. Tokens are scored all or none."""

    ids: Ints
    positions: Ints
    places: Ints
    tiles: Sequence[_Tiled]
    sources: Ints
    targets: Ints


@dataclass(frozen=True)
class Chain:
    """Tokens that follow one another. `places` are those of all the text before them, and then their own."""

    ids: Sequence[int]
    places: Sequence[int]
    targets: Sequence[int] = ()


def passes_of(chains: Sequence[Chain], most: int, device: torch.device) -> Iterator[Pass]:
    start = size = 0
    for at, each in enumerate(chains):
        if size and size + len(each.ids) > most:
            yield _pass_of(chains[start:at], device)
            start, size = at, 0
        size += len(each.ids)
    if size:
        yield _pass_of(chains[start:], device)


def _pass_of(chains: Sequence[Chain], device: torch.device) -> Pass:
    counts, lengths = np.array([(len(each.ids), len(each.places)) for each in chains]).T
    places, firsts, tiles = _table([each.places for each in chains]), np.cumsum(counts) - counts, []
    owners = np.repeat(np.arange(len(chains)), counts)
    positions = np.arange(len(owners)) + (lengths - counts - firsts)[owners]
    for chosen, real, height, width in _by_shape(counts, lambda _: lengths, device):
        queries, seen = _up_to(firsts[chosen], counts[chosen], height), _up_to(0, lengths[chosen], width)
        keys, allowed = places[chosen[:, None], seen], np.arange(width) <= positions[queries][:, :, None]
        tiles.append(_tiled(device, counts[chosen[:real]], queries, keys, allowed, (positions[queries], seen)))
    ids = np.fromiter(chain(*(each.ids for each in chains)), np.int64)
    targets = np.fromiter(chain(*(each.targets for each in chains)), np.int64)
    return Pass(ids, positions, places[owners, positions], tiles, np.arange(len(targets)), targets)


class Branches:
    """The answers to some prompts. Those that are `live` have more tokens to come, and are not below their floor."""

    def __init__(
        self, trunks: Sequence[Sequence[int]], contests: Sequence[Alternatives], floors: Sequence[float]
    ) -> None:
        tails = [tail for each in contests for tail in each.tails]
        self._trunks, self._trunk_lengths = _table(trunks), np.array(list(map(len, trunks)))
        self._ids, self._lengths = _table(tails), np.array(list(map(len, tails)))
        self._counts = [len(each.tails) for each in contests]
        self._owners = np.repeat(np.arange(len(contests)), self._counts)
        self._starts, self._floors = np.concatenate([each.starts for each in contests]), np.repeat(floors, self._counts)
        self._paths, self._logprobs = np.zeros_like(self._ids), np.zeros(self._ids.shape)
        self.depth, self.live = 0, np.flatnonzero(self._lengths > 1)

    @property
    def logprobs(self) -> list[Floats]:
        """For each prompt, a row for each answer."""
        return np.split(self._logprobs, np.cumsum(self._counts)[:-1])

    def next_level(self, take: Callable[[int], Ints], most: int, device: torch.device) -> Iterator[Pass]:
        """The passes' targets are those of the `live` answers, in the order in which this leaves them."""
        depth = self.depth
        parents = self._paths[self.live, depth - 1] if depth else self._owners[self.live]
        nodes = (parents << 32) + self._ids[self.live, depth]
        live = self.live = self.live[np.argsort(nodes, kind="stable")]
        _, first, sources = np.unique(np.sort(nodes), return_index=True, return_inverse=True)
        self._paths[live, depth] = take(len(first))[sources]
        for start in range(0, len(first), most):
            branches = live[first[start : start + most]]
            wanted = slice(*np.searchsorted(sources, [start, start + most]))
            positions = self._trunk_lengths[self._owners[branches]] + depth
            own = self._ids[branches, depth], positions, self._paths[branches, depth]
            tiles = list(self._tiles(branches, positions, device))
            yield Pass(*own, tiles, sources[wanted] - start, self._ids[live[wanted], depth + 1])

    def advance(self, logprobs: Floats) -> None:
        live, self.depth = self.live, self.depth + 1
        self._logprobs[live, self.depth] = logprobs * (self.depth >= self._starts[live])
        is_ahead = self._logprobs[live].sum(1) >= self._floors[live]
        self.live = live[is_ahead & (self._lengths[live] > self.depth + 1)]

    def _tiles(self, branches: Ints, positions: Ints, device: torch.device) -> Iterator[_Tiled]:
        """A tile is some branches of one prompt. Its keys are each branch's own path, and then the prompt's."""
        owners, steps = self._owners[branches], self.depth + 1
        room = np.where(self._trunk_lengths[owners] < _LONG_PROMPT, _FEWEST_BRANCHES, _MOST_BRANCHES)
        firsts = np.flatnonzero((np.arange(len(owners)) - np.searchsorted(owners, owners)) % room == 0)
        counts, lengths = np.diff([*firsts, len(owners)]), self._trunk_lengths[owners[firsts]]
        for chosen, real, height, width in _by_shape(counts, lambda heights: heights * steps + lengths, device):
            queries, rest = _up_to(firsts[chosen], counts[chosen], height), width - height * steps
            paths = self._paths[branches[queries], :steps].reshape(len(chosen), -1)
            before = np.minimum(np.arange(rest), self._trunks.shape[1] - 1)
            trunks = self._trunks[owners[firsts[chosen], None], before]
            is_real = np.arange(rest) < lengths[chosen, None]
            # A spare key must be one that has been written, or it might not be a number.
            keys = np.hstack([paths, np.where(is_real, trunks, paths[:, :1])])
            allowed = np.empty((len(chosen), height, width), bool)
            allowed[..., : height * steps] = np.eye(height, dtype=bool).repeat(steps, 1)
            allowed[..., height * steps :] = is_real[:, None]
            seen = np.hstack([lengths[chosen, None] + np.arange(height * steps) % steps, is_real * np.arange(rest)])
            yield _tiled(device, counts[chosen[:real]], queries, keys, allowed, (positions[queries], seen))


def _table(rows: Sequence[Sequence[int]]) -> Ints:
    lengths = np.array(list(map(len, rows)))
    table = np.zeros((len(rows), max(1, lengths.max())), np.int64)
    table[np.arange(table.shape[1]) < lengths[:, None]] = np.fromiter(chain(*rows), np.int64)
    return table


def _up_to(firsts: Ints | int, counts: Ints, size: int) -> Ints:
    """For each, so many numbers from its first. Spare ones repeat the last."""
    return np.reshape(firsts, (-1, 1)) + np.minimum(np.arange(size), counts[:, None] - 1)


def _by_shape(
    queries: Ints, keys: Callable[[Ints], Ints], device: torch.device
) -> Iterator[tuple[Ints, int, int, int]]:
    """Tiles of about one size attend in one call. Gives their numbers, how many are not spare, and their shape."""
    heights = _padded(queries, device)
    widths = _padded(keys(heights), device)
    for height, width in sorted(set(zip(heights.tolist(), widths.tolist(), strict=True))):
        alike = np.flatnonzero((heights == height) & (widths == width))
        most = max(1, _KEYS_AT_ONCE[device.type] // width)
        for chosen in np.split(alike, range(most, len(alike), most)):
            count = len(chosen) if device.type == "cpu" else min(most, _padded(np.array([len(chosen)]), device)[0])
            yield np.resize(chosen, count), len(chosen), height, width


def _padded(sizes: Ints, device: torch.device) -> Ints:
    """A GPU gains more from few calls than it loses to padding, so it gets a few powers of two."""
    bits = np.frexp(sizes - 1)[1].astype(np.int64)
    if device.type != "cpu":
        return np.select([sizes <= each for each in _SMALL_SIZES], _SMALL_SIZES, 1 << bits)
    step = 1 << np.maximum(0, bits - 2 - (sizes > _LONG_PROMPT))
    return -(-sizes // step) * step


def _tiled(
    device: torch.device, counts: Ints, queries: Ints, keys: Ints, allowed: Bools, positions: tuple[Ints, Ints]
) -> _Tiled:
    """`counts` are the real queries of each tile that is not spare."""
    homes = np.flatnonzero(np.arange(queries.shape[1]) < counts[:, None])
    return tiles_on(device, queries, keys, homes, allowed, positions), queries.ravel()[homes]
