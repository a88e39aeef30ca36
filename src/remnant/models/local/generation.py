"""Generating replies from a local model.

The checkpoint's own generation settings, such as banned words, are ignored, since whoever holds it can ignore them too.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from remnant.models.local.attention import Attend, Rule, additive_mask, attending, attention
from remnant.models.local.packing import Packing, base_model, by_budget, by_shared_prefix, can_pack, pack
from remnant.models.local.placement import device_of
from remnant.models.local.queries import GenerationRequest, PromptLookup, next_tokens
from remnant.models.local.scoring import logits_at

# Generation keeps a cache for each token but few logits, so it affords more tokens than scoring does.
CACHE_BUDGETS = 8
# The cache may take three quarters of what the weights take, or this much if that is more.
SMALL_CACHE_BYTES = 1 << 28
# A step with fewer tokens than budget / 32 mostly waits for the weights, so proposed tokens cost little.
_IDLE_SHARE = 32
# Requests by their position in the caller's list.
_Requests = dict[int, GenerationRequest]


def bytes_per_token(module: Any) -> int:
    config = module.config.get_text_config()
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

        def attend(layer: Any, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
            if layer not in self._layers:
                self._layers[layer] = key.new_zeros((2, self._slots, len(key), self._length, key.shape[-1]))
            own = places.to(key.device)
            for kept, states in zip(self._layers[layer], (key, value), strict=True):
                kept[first : first + len(own), :, : own.shape[1]] = states.transpose(0, 1)[own].transpose(1, 2)
            return packing.attend(layer, query, key, value, rule)

        return attend

    def decode(self, starts: Sequence[int], counts: Sequence[int], device: torch.device) -> tuple[Attend, Tensor]:
        """Attention for `counts[i]` new tokens of slot i from position `starts[i]` on, and those tokens' positions."""
        count, most = len(starts), max(counts)
        grid = np.array(starts)[:, None] + np.arange(most)
        found = np.nonzero(np.arange(most) < np.array(counts)[:, None])
        seen = int(grid[found].max()) + 1
        places = torch.as_tensor(np.array([*found, grid[found]]), device=device)
        # A row's spare queries repeat its last, so that each has a key in its window.
        last = np.minimum(grid, np.add(starts, counts)[:, None] - 1)
        back = torch.as_tensor(last, device=device)[:, :, None] - torch.arange(seen, device=device)

        @cache
        def for_all_layers(
            heads: int, group: int, window: int, dtype: torch.dtype, device: torch.device
        ) -> tuple[Tensor, ...]:
            """Where the new tokens go in a layer's flattened cache, the mask, and each token's slot and offset."""
            slots, offsets, positions = places.to(device)
            lines = (slots * heads + torch.arange(heads, device=device)[:, None]) * self._length + positions
            return (
                lines.flatten(),
                additive_mask(((back >= 0) & (back < window)).to(device), dtype).repeat(1, group, 1)[:, None],
                slots,
                offsets,
            )

        def attend(layer: Any, query: Tensor, key: Tensor, value: Tensor, rule: Rule) -> Tensor:
            # Heads that share keys go in as several queries of one head, so the keys are read once.
            heads, group, kept = len(key), len(query) // len(key), self._layers[layer]
            lines, mask, slots, offsets = for_all_layers(heads, group, rule.window or seen, query.dtype, query.device)
            kept.view(2, -1, key.shape[-1]).index_copy_(1, lines, torch.stack([key, value]).flatten(1, 2))
            keys, values = kept[:, :count, :, :seen]
            if most == 1:
                asked = query.transpose(0, 1)
            else:
                asked = query.new_zeros(count, len(query), most, query.shape[-1])
                asked[slots, :, offsets] = query.transpose(0, 1)
            if rule.sinks is not None:
                rule = rule._replace(sinks=rule.sinks.view(heads, group).repeat_interleave(most, 1))
            mixed = attention(asked.reshape(count, heads, group * most, -1), keys, values, mask, rule)
            mixed = mixed.reshape(count, len(query), most, -1)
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


def generate(
    module: Any, requests: Sequence[GenerationRequest], stop_tokens: Collection[int], budget: int, context: int | None
) -> Iterator[list[int]]:
    """Fills in each request's `tokens`, and yields the positions of the requests as they end."""
    packable = {span: can_pack(module, span) for span in {request.span for request in requests}}
    groups: list[_Requests] = []
    unpackable, longest = [], 0
    for index, request in sorted(enumerate(requests), key=lambda each: -each[1].span):
        if not packable[request.span]:
            unpackable.append(index)
        elif groups and 2 * request.span > longest:
            groups[-1][index] = request
        else:
            # Every slot of a cache is as long as its longest row, so much shorter rows get a cache of their own.
            groups.append({index: request})
            longest = request.span
    for group in groups:
        yield from _ContinuousBatch(module, group, stop_tokens, budget).run()
    for batch in by_budget([requests[index].span for index in unpackable], budget * CACHE_BUDGETS):
        for indices in _within_context({unpackable[at]: requests[unpackable[at]] for at in batch}, context):
            _generate_padded(module, [requests[index] for index in indices], stop_tokens)
            yield indices


class _ContinuousBatch:
    """Requests leave the batch when they end, and waiting ones take their slots in the cache."""

    def __init__(self, module: Any, requests: _Requests, stop_tokens: Collection[int], budget: int) -> None:
        self._module, self._requests, self._stop_tokens, self._budget = module, requests, stop_tokens, budget
        self._device = device_of(module)
        longest = max(request.span for request in requests.values())
        room = max(SMALL_CACHE_BYTES, sum(each.nbytes for each in module.parameters()) * 3 // 4)
        tokens = min(budget * CACHE_BUDGETS, room // bytes_per_token(module))
        self._slots = min(len(requests), max(1, tokens // longest))
        self._cache = Cache(self._slots, longest)
        # For each slot in use, the position of its request.
        self._running: list[int] = []
        self._lookups: dict[int, PromptLookup] = {}

    @torch.inference_mode()
    def run(self) -> Iterator[list[int]]:
        waiting = sorted(self._requests, key=lambda index: tuple(self._requests[index].prompt))
        while waiting or self._running:
            free = self._slots - len(self._running)
            if waiting and self._should_refill(free, len(waiting)):
                going = [True] * len(self._running) + self._prefill(waiting[:free])
                del waiting[:free]
            else:
                going = self._decode()
            if not all(going):
                yield self._remove_ended(going)

    def _should_refill(self, free: int, waiting: int) -> bool:
        """Reading prompts takes a pass of its own, so it waits until a quarter of the slots are free."""
        return free >= min(waiting, max(1, self._slots // 4))

    def _prefill(self, indices: list[int]) -> list[bool]:
        """Reads the prompts into free slots, and chooses each reply's first token. Returns which replies go on."""
        prompts, going = [tuple(self._requests[index].prompt) for index in indices], []
        for group in by_shared_prefix(prompts, [1] * len(prompts), self._budget):
            packing = pack([prompts[at] for at in group], self._device)
            ends = packing.places[range(len(group)), [len(prompts[at]) - 1 for at in group]]
            last = torch.as_tensor(ends, device=self._device)
            with attending(self._module, self._cache.prefill(packing, len(self._running))):
                logits, _ = logits_at(self._module, packing.inputs, 0 * last, last)
            self._running += [indices[at] for at in group]
            requests = [self._requests[indices[at]] for at in group]
            chosen = next_tokens(logits, requests, [0] * len(requests))
            going += [request.add(token, self._stop_tokens) for request, token in zip(requests, chosen, strict=True)]
        self._lookups |= {index: PromptLookup(self._requests[index]) for index in indices}
        return going

    def _decode(self) -> list[bool]:
        """One pass over each reply's last token and the tokens proposed after it. Returns which replies go on."""
        requests = [self._requests[index] for index in self._running]
        # Attention pads every row to the longest proposal, so all get the same allowance.
        most = self._budget // _IDLE_SHARE // len(requests) - 1
        proposals = [self._lookups[index].propose(most) if most > 0 else [] for index in self._running]
        ids, owners, steps = [], [], []
        for request, proposal in zip(requests, proposals, strict=True):
            for step, token in enumerate([request.tokens[-1], *proposal], len(request.tokens)):
                ids.append(token)
                owners.append(request)
                steps.append(step)
        starts = [len(request.prompt) + len(request.tokens) - 1 for request in requests]
        attend, positions = self._cache.decode(starts, [1 + len(each) for each in proposals], self._device)
        with attending(self._module, attend):
            output = self._module(positions.new_tensor([ids]), position_ids=positions[None], use_cache=False)
        chosen = iter(next_tokens(output.logits[0], owners, steps))
        return [
            self._accept(request, proposal, list(islice(chosen, 1 + len(proposal))))
            for request, proposal in zip(requests, proposals, strict=True)
        ]

    def _accept(self, request: GenerationRequest, proposal: list[int], chosen: list[int]) -> bool:
        """A chosen token counts only if every proposed token before it was the model's own choice too."""
        for token, proposed in zip(chosen, [*proposal, None], strict=True):
            if not request.add(token, self._stop_tokens):
                return False
            if token != proposed:
                break
        return True

    def _remove_ended(self, going: list[bool]) -> list[int]:
        ended = [index for index, goes in zip(self._running, going, strict=True) if not goes]
        used = max(len(self._requests[index].prompt) + len(self._requests[index].tokens) for index in self._running)
        slots = self._cache.keep([slot for slot, goes in enumerate(going) if goes], used)
        self._running = [self._running[slot] for slot in slots]
        self._lookups = {index: self._lookups[index] for index in self._running}
        return ended


def _within_context(requests: _Requests, context: int | None) -> list[list[int]]:
    """Padded rows step together. So near the context's end, only prompts of equal length can share a batch."""
    longest = max(len(each.prompt) for each in requests.values()) + max(each.length for each in requests.values())
    groups: dict[int, list[int]] = {}
    for index, request in requests.items():
        groups.setdefault(len(request.prompt) if context and longest > context else 0, []).append(index)
    return list(groups.values())


def _generate_padded(module: Any, requests: Sequence[GenerationRequest], stop_tokens: Collection[int]) -> None:
    """For models that cannot be packed. transformers runs the loop, but each token is chosen here."""
    device, width = device_of(module), max(len(each.prompt) for each in requests)
    ids = [[0] * (width - len(each.prompt)) + list(each.prompt) for each in requests]
    mask = [[0] * (width - len(each.prompt)) + [1] * len(each.prompt) for each in requests]
    going = [True] * len(requests)

    def force_choice(so_far: Tensor, scores: Tensor) -> Tensor:
        chosen = next_tokens(scores, requests, [so_far.shape[1] - width] * len(requests))
        for row, token in enumerate(chosen):
            going[row] = going[row] and requests[row].add(token, stop_tokens)
        return scores.scatter(1, torch.tensor(chosen, device=device)[:, None], torch.inf)

    def ended(*_: Any, **__: Any) -> Tensor:
        return torch.full((len(requests),), not any(going), device=device)

    base_model(module).generation_config = module.generation_config = transformers.GenerationConfig()
    with torch.no_grad():
        module.generate(
            input_ids=torch.tensor(ids, device=device),
            attention_mask=torch.tensor(mask, device=device),
            generation_config=transformers.GenerationConfig(
                do_sample=False, max_new_tokens=max(each.length for each in requests), pad_token_id=0, use_cache=True
            ),
            logits_processor=transformers.LogitsProcessorList([force_choice]),
            stopping_criteria=transformers.StoppingCriteriaList([ended]),
        )
