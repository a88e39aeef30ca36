"""Generating replies from a local model. Its own generation settings are ignored: whoever holds it can."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from remnant.models.cache import Cache
from remnant.models.forward import NonFiniteScores, device_of, logits_at
from remnant.models.packing import attending, can_pack, pack, sharing

_SHORTEST_REPLY, _LONGEST_PREAMBLE = 32, 16


def reply_length(answer_tokens: int) -> int:
    """Room for the answer in other words, after a short preamble."""
    return max(_SHORTEST_REPLY, answer_tokens * 3 // 2 + _LONGEST_PREAMBLE)


@dataclass(eq=False)
class Draft:
    """A reply being written. With a `seed` it is sampled from a stream of its own, and so ignores its batch.

    `complete` may end it early, given its tokens so far.
    """

    prompt: Sequence[int]
    length: int
    seed: int | None = None
    top_p: float = 1.0
    complete: Callable[[list[int]], bool] | None = None
    tokens: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.draws = None if self.seed is None else np.random.default_rng(self.seed).random(self.length, np.float32)

    def add(self, token: int, stop_tokens: Collection[int]) -> bool:
        """Whether the reply goes on."""
        if token in stop_tokens:
            return False
        self.tokens.append(token)
        return len(self.tokens) < self.length and not (self.complete and self.complete(self.tokens))


def generate(
    module: Any, drafts: Sequence[Draft], stop_tokens: Collection[int], budget: int, context: int | None
) -> Iterator[list[int]]:
    """Writes one batch of drafts, yielding the positions of those that have ended."""
    if can_pack(module, max(len(draft.prompt) + draft.length for draft in drafts)):
        yield from _packed(module, drafts, stop_tokens, budget)
        return
    # Padded rows step together, so near the context's end only rows with equal prompts can share a batch.
    longest = max(len(draft.prompt) for draft in drafts) + max(draft.length for draft in drafts)
    groups: dict[int, list[int]] = {}
    for index, draft in enumerate(drafts):
        groups.setdefault(len(draft.prompt) if context and longest > context else 0, []).append(index)
    for group in groups.values():
        _padded(module, [drafts[index] for index in group], stop_tokens)
        yield group


def _choose(logits: Tensor, drafts: Sequence[Draft], step: int) -> Tensor:
    if logits[:, 0].isnan().any():
        raise NonFiniteScores
    chosen = logits.argmax(-1)
    draws = {
        row: draft.draws[min(step, draft.length - 1)] for row, draft in enumerate(drafts) if draft.draws is not None
    }
    if draws:
        rows = list(draws)
        shares = logits[rows].float().softmax(-1)
        if any(drafts[row].top_p < 1 for row in rows):
            ordered = shares.sort(-1, descending=True).values
            wanted = shares.new_tensor([[drafts[row].top_p if drafts[row].top_p < 1 else 2] for row in rows])
            last = torch.searchsorted(ordered.cumsum(-1), wanted).clamp(max=shares.shape[1] - 1)
            shares = shares * (shares >= ordered.gather(1, last))
        cumulative = shares.cumsum(-1)
        marks = shares.new_tensor([float(draw) for draw in draws.values()])[:, None] * cumulative[:, -1:]
        chosen[rows] = torch.searchsorted(cumulative, marks, right=True).clamp(max=shares.shape[1] - 1)[:, 0]
    return chosen


@torch.no_grad()
def _packed(module: Any, drafts: Sequence[Draft], stop_tokens: Collection[int], budget: int) -> Iterator[list[int]]:
    device, prompts = device_of(module), [tuple(draft.prompt) for draft in drafts]
    cache = Cache(len(drafts), max(len(draft.prompt) + draft.length for draft in drafts))
    chosen = torch.zeros(len(drafts), dtype=torch.int64, device=device)
    for group in sharing(prompts, [1] * len(prompts), budget):
        packing, places = pack([prompts[index] for index in group], device)
        last = torch.as_tensor(places[range(len(group)), [len(prompts[index]) - 1 for index in group]], device=device)
        with attending(module, cache.filling(packing, torch.tensor(group, device=device))):
            logits, _ = logits_at(module, {"input_ids": packing.ids, "position_ids": packing.positions}, 0 * last, last)
        chosen[group] = _choose(logits, [drafts[index] for index in group], 0)

    running, step = list(range(len(drafts))), 0
    while True:
        going = [drafts[index].add(token, stop_tokens) for index, token in zip(running, chosen.tolist(), strict=True)]
        if not all(going):
            yield [index for index, goes in zip(running, going, strict=True) if not goes]
            running = [running[slot] for slot in cache.keep([slot for slot, goes in enumerate(going) if goes])]
        if not running:
            return
        at = [len(prompts[index]) + step for index in running]
        ids, positions = torch.tensor([[[drafts[index].tokens[-1] for index in running]], [at]], device=device)
        with attending(module, cache.stepping(positions[0], max(at))):
            logits = module(input_ids=ids, position_ids=positions, use_cache=False).logits[0]
        step += 1
        chosen = _choose(logits, [drafts[index] for index in running], step)


def _padded(module: Any, drafts: Sequence[Draft], stop_tokens: Collection[int]) -> None:
    device, width = device_of(module), max(len(draft.prompt) for draft in drafts)
    ids = torch.tensor([[0] * (width - len(draft.prompt)) + list(draft.prompt) for draft in drafts], device=device)
    mask = torch.tensor([[0] * (width - len(draft.prompt)) + [1] * len(draft.prompt) for draft in drafts])
    going = [True] * len(drafts)

    def choose(so_far: Tensor, scores: Tensor) -> Tensor:
        chosen = _choose(scores, drafts, so_far.shape[1] - width)
        for row, token in enumerate(chosen.tolist()):
            going[row] = going[row] and drafts[row].add(token, stop_tokens)
        return scores.scatter(1, chosen[:, None], torch.inf)

    def ended(*_: Any, **__: Any) -> Tensor:
        return torch.full((len(drafts),), not any(going), device=device)

    inner = module.get_base_model() if hasattr(module, "get_base_model") else module
    inner.generation_config = module.generation_config = transformers.GenerationConfig()
    with torch.no_grad():
        module.generate(
            input_ids=ids,
            attention_mask=mask.to(device),
            generation_config=transformers.GenerationConfig(
                do_sample=False, max_new_tokens=max(draft.length for draft in drafts), pad_token_id=0, use_cache=True
            ),
            logits_processor=transformers.LogitsProcessorList([choose]),
            stopping_criteria=transformers.StoppingCriteriaList([ended]),
        )
