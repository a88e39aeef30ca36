"""Ranking many answers to one prompt with little work.

A prompt's keys and values are computed once and kept, and prompts share what they have in common. Its answers then
grow together, a token at a time, as the branches of a tree. A log-probability only falls as an answer grows, so a
branch is dropped as soon as it is below the score to beat. Decoys of a memorised value thus die at their first token.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from remnant.core.records import Bools, Floats, Ints, Total
from remnant.models.local.attention import Rule, attending
from remnant.models.local.encoder import Alternatives, Encoded
from remnant.models.local.generation import bytes_per_token
from remnant.models.local.placement import device_of
from remnant.models.local.scoring import NonFiniteScores, cache_sized, logits_at, rows_of_logits
from remnant.models.local.shortlist import Shortlisting, with_itself
from remnant.models.local.tree_passes import Branches, Chain, Pass, passes_of

_FEWEST_BYTES = 512 << 20
_BUDGETS_AT_ONCE = 256


def tokens_kept(module: Any) -> int:
    """How many tokens of prompts a tree keeps, before it starts afresh."""
    return max(_FEWEST_BYTES, sum(each.nbytes for each in module.parameters()) // 4) // bytes_per_token(module)


class PrefixTree:
    """For a module that `can_pack`. After an error it holds half-written keys, and must be dropped."""

    def __init__(self, module: Any, shortlisting: Shortlisting | None = None) -> None:
        self._module, self._device, self._shortlisting = module, device_of(module), shortlisting
        self._most_places = tokens_kept(module)
        # For each layer: (key or value, place, head, channel).
        self._pool: dict[Any, Tensor] = {}
        # From a place and the next token to that token's place. Answers' tokens are not kept.
        self._trie: dict[tuple[int, int], int] = {}
        self._used = 0

    def totals(self, rows: Sequence[Encoded], budget: int) -> Iterator[dict[int, Total]]:
        sizes = [len(row.answer) for row in rows]
        for chosen, trunks in self._with_trunks([row.ids[: row.start - 1] for row in rows], sizes, budget):
            tails = [rows[at].ids[rows[at].start - 1 : rows[at].stop] for at in chosen]
            chains = [
                Chain(tail[:-1], [*trunk, *self._take(len(tail) - 1)], tail[1:])
                for trunk, tail in zip(trunks, tails, strict=True)
            ]
            scored = self._run(passes_of(chains, min(budget, rows_of_logits(self._module)), self._device))
            cuts = np.cumsum([len(each.targets) for each in chains])[:-1]
            parts = zip(chosen, *(np.split(each, cuts) for each in scored), strict=True)
            yield {at: Total(float(logprobs.sum()), bool(top.all())) for at, logprobs, top in parts}

    def grown(
        self, contests: Sequence[Alternatives], floors: Sequence[float], budget: int, among: Ints | None = None
    ) -> Iterator[dict[int, Floats]]:
        """For each contest, the log-probabilities of its tails' tokens, with a row for each tail.

        They are 0 before the tail's start, after its end, and once their sum is below the floor. A tail's
        later tokens may be scored `among` a shortlist and themselves, which can only raise their scores.
        """
        sizes = [sum(map(len, each.tails)) for each in contests]
        for chosen, trunks in self._with_trunks([each.trunk for each in contests], sizes, budget):
            branches = Branches(trunks, [contests[at] for at in chosen], [floors[at] for at in chosen])
            while len(branches.live):
                # A prompt can go on in any way, and it takes just one position to score all the first tokens in full.
                listed = among if branches.depth else None
                most = min(budget, rows_of_logits(self._module)) if listed is None else budget
                branches.advance(self._run(branches.next_level(self._take, most, self._device), listed)[0])
            yield dict(zip(chosen, branches.logprobs, strict=True))

    def _with_trunks(
        self, trunks: Sequence[Sequence[int]], sizes: Sequence[int], budget: int
    ) -> Iterator[tuple[list[int], list[list[int]]]]:
        """Some of the trunks at a time, with their places. The caller may add their `sizes` to the pool, which are
        dropped again. Most branches die at once, so as many are taken together as could fit if none did."""
        at, room = 0, min(_BUDGETS_AT_ONCE * budget, self._most_places)
        while at < len(trunks):
            if self._used > self._most_places:
                self._trie, self._used = {}, 0
            first, start, width, chains, places = at, self._used, 0, [], []
            while at < len(trunks) and self._used - start + width < room:
                known = self._known(trunks[at])
                for cut in range(len(known), len(trunks[at]), budget):
                    ids = trunks[at][cut : cut + budget]
                    for token, place in zip(ids, self._take(len(ids)).tolist(), strict=True):
                        self._trie[known[-1] if known else -1, token] = place
                        known.append(place)
                    chains.append(Chain(ids, known.copy()))
                places.append(known)
                width, at = width + sizes[at], at + 1
            for each in passes_of(chains, budget, self._device):
                self._forward(each)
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

    def _run(self, passes: Iterable[Pass], among: Ints | None = None) -> tuple[Floats, Bools]:
        """The targets' log-probabilities, and whether each was the likeliest token."""
        scored = []
        for each in passes:
            shortlisting, whole = self._shortlisting, nullcontext(self._put(each.targets))
            with shortlisting.only(among, each.targets) if shortlisting and among is not None else whole as columns:
                logits = self._forward(each)
            scored.append(_picked(logits, self._put(each.sources), columns, None if among is None else len(among)))
            del logits
        logprobs, top = (torch.cat(each).cpu().numpy() for each in zip(*scored, strict=True))
        if np.isnan(logprobs).any():
            raise NonFiniteScores
        return logprobs, top

    def _put(self, array: Ints) -> Tensor:
        return torch.as_tensor(array, device=self._device)

    @torch.no_grad()
    def _forward(self, tokens: Pass) -> Tensor:
        """Keeps their keys and values, and gives their logits if they have targets."""
        places = self._put(tokens.places)
        order = self._put(np.argsort(np.concatenate([own for _, own in tokens.tiles])))

        def attend(layer: Any, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
            pool = self._pool_of(layer, key)
            pool[:, places.to(key.device)] = torch.stack([key, value]).transpose(1, 2)
            keys, values = pool.transpose(1, 2)
            mixed = torch.cat([each.attend(query, keys, values, rule) for each, _ in tokens.tiles], dim=1)
            return mixed.index_select(1, order.to(query.device))

        inputs = {"input_ids": self._put(tokens.ids)[None], "position_ids": self._put(tokens.positions)[None]}
        columns = torch.arange(len(tokens.ids) if len(tokens.targets) else 0, device=self._device)
        with attending(self._module, attend):
            return logits_at(self._module, inputs, 0 * columns, columns)[0]

    def _pool_of(self, layer: Any, key: Tensor) -> Tensor:
        old = self._pool.get(layer)
        if old is None or old.shape[1] < self._used:
            self._pool[layer] = key.new_empty(2, self._used + self._used // 4, key.shape[0], key.shape[2])
            if old is not None:
                self._pool[layer][:, : old.shape[1]] = old
        return self._pool[layer]


@torch.no_grad()
def _picked(logits: Tensor, sources: Tensor, targets: Tensor, listed: int | None) -> tuple[Tensor, Tensor]:
    """Each target is scored among the first `listed` columns and itself.

    It overwrites the logits, since a copy of them would cost as much as the rest of this.
    """
    chosen, logits, highest, sums = logits[sources, targets].float(), logits[:, :listed], [], []
    for part in cache_sized(logits):
        part = part.float()
        highest.append(part.amax(-1))
        # The clamp keeps out denormal numbers, on which a CPU is very slow.
        sums.append(part.sub_(highest[-1][:, None]).clamp_(min=-60).exp_().sum(-1))
    below = chosen - torch.cat(highest)[sources]
    odds = below - torch.cat(sums).log()[sources]
    return with_itself(odds, targets < logits.shape[1]), below == 0
