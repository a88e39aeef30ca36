"""Generating replies from a local model. Its own generation settings are ignored: whoever holds it can."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

from remnant.models.local.generation_requests import Draft, choose
from remnant.models.local.kernels import fastest_products
from remnant.models.local.kv_cache import Cache, bytes_per_token
from remnant.models.local.packing import attending, by_budget, can_pack, pack, sharing
from remnant.models.local.scoring import device_of, logits_at

# Generation keeps a cache for each token but few logits, so it affords more tokens than scoring does.
_CACHE_BUDGETS = 8
# The cache may always take this much, and beyond that three quarters of what the weights take.
_SMALL_CACHE_BYTES = 1 << 28
# A step with fewer tokens than this share of the budget mostly waits for the weights, so guesses cost little.
_IDLE_SHARE = 32


def generate(
    module: Any, drafts: Sequence[Draft], stop_tokens: Collection[int], budget: int, context: int | None
) -> Iterator[list[int]]:
    """Writes the drafts, yielding the positions of those that have ended."""
    packable = {span: can_pack(module, span) for span in {draft.span for draft in drafts}}
    groups: list[list[int]] = []
    general = []
    for index in sorted(range(len(drafts)), key=lambda index: -drafts[index].span):
        if not packable[drafts[index].span]:
            general.append(index)
        # Every slot of a cache is as long as its longest row, so much shorter rows get a cache of their own.
        elif groups and 2 * drafts[index].span > drafts[groups[-1][0]].span:
            groups[-1].append(index)
        else:
            groups.append([index])
    with fastest_products(module):
        for group in groups:
            yield from _Writer(module, {index: drafts[index] for index in group}, stop_tokens, budget).write()
        for batch in by_budget([drafts[index].span for index in general], budget * _CACHE_BUDGETS):
            for group in _in_step({general[at]: drafts[general[at]] for at in batch}, context):
                _padded(module, [drafts[index] for index in group], stop_tokens)
                yield group


class _Writer:
    """Rows leave the batch when they end, and waiting rows take their slots."""

    def __init__(self, module: Any, drafts: dict[int, Draft], stop_tokens: Collection[int], budget: int) -> None:
        self._module, self._drafts, self._stop_tokens, self._budget = module, drafts, stop_tokens, budget
        self._device = device_of(module)
        longest = max(draft.span for draft in drafts.values())
        room = max(_SMALL_CACHE_BYTES, sum(each.nbytes for each in module.parameters()) * 3 // 4)
        tokens = min(budget * _CACHE_BUDGETS, room // bytes_per_token(module))
        self._slots = min(len(drafts), max(1, tokens // longest))
        self._cache = Cache(self._slots, longest)
        self._running: list[int] = []

    @torch.inference_mode()
    def write(self) -> Iterator[list[int]]:
        waiting = sorted(self._drafts, key=lambda index: tuple(self._drafts[index].prompt))
        while waiting or self._running:
            free = self._slots - len(self._running)
            # Reading prompts takes a pass of its own, so it waits until there are several.
            if waiting and free >= min(len(waiting), max(1, self._slots // 4)):
                going = [True] * len(self._running) + self._admit(waiting[:free])
                del waiting[:free]
            else:
                going = self._step()
            if not all(going):
                yield self._dismiss(going)

    def _admit(self, indices: list[int]) -> list[bool]:
        prompts, going = [tuple(self._drafts[index].prompt) for index in indices], []
        for group in sharing(prompts, [1] * len(prompts), self._budget):
            packing = pack([prompts[at] for at in group], self._device)
            ends = packing.places[range(len(group)), [len(prompts[at]) - 1 for at in group]]
            last = torch.as_tensor(ends, device=self._device)
            inputs = {"input_ids": packing.ids, "position_ids": packing.positions}
            with attending(self._module, self._cache.filling(packing, len(self._running))):
                logits, _ = logits_at(self._module, inputs, 0 * last, last)
            self._running += [indices[at] for at in group]
            drafts = [self._drafts[indices[at]] for at in group]
            chosen = choose(logits, drafts, [0] * len(drafts))
            going += [draft.add(token, self._stop_tokens) for draft, token in zip(drafts, chosen, strict=True)]
        return going

    def _step(self) -> list[bool]:
        drafts = [self._drafts[index] for index in self._running]
        # Attention pads every row to the longest guess, so all get the same allowance.
        most = self._budget // _IDLE_SHARE // len(drafts) - 1
        fed = [[draft.tokens[-1], *(draft.guess(most) if most > 0 else ())] for draft in drafts]
        starts = [len(draft.prompt) + len(draft.tokens) - 1 for draft in drafts]
        attend, positions = self._cache.stepping(starts, list(map(len, fed)), self._device)
        ids = torch.tensor([[token for row in fed for token in row]], device=self._device)
        with attending(self._module, attend):
            logits = self._module(input_ids=ids, position_ids=positions[None], use_cache=False).logits[0]
        owners = [draft for draft, row in zip(drafts, fed, strict=True) for _ in row]
        steps = [len(draft.tokens) + ahead for draft, row in zip(drafts, fed, strict=True) for ahead in range(len(row))]
        chosen, going, at = choose(logits, owners, steps), [], 0
        for draft, row in zip(drafts, fed, strict=True):
            going.append(self._accept(draft, row[1:], chosen[at : at + len(row)]))
            at += len(row)
        return going

    def _accept(self, draft: Draft, guessed: list[int], chosen: list[int]) -> bool:
        """A choice counts only if every guess before it was the model's own choice too."""
        for token, guess in zip(chosen, [*guessed, None], strict=True):
            if not draft.add(token, self._stop_tokens):
                return False
            if token != guess:
                break
        return True

    def _dismiss(self, going: list[bool]) -> list[int]:
        ended = [index for index, goes in zip(self._running, going, strict=True) if not goes]
        for index in ended:
            self._drafts[index].end()
        used = max(len(self._drafts[index].prompt) + len(self._drafts[index].tokens) for index in self._running)
        slots = self._cache.keep([slot for slot, goes in enumerate(going) if goes], used)
        self._running = [self._running[slot] for slot in slots]
        return ended


def _in_step(drafts: dict[int, Draft], context: int | None) -> list[list[int]]:
    """Padded rows step together, so near the context's end only rows with equal prompts can share a batch."""
    longest = max(len(draft.prompt) for draft in drafts.values()) + max(draft.length for draft in drafts.values())
    groups: dict[int, list[int]] = {}
    for index, draft in drafts.items():
        groups.setdefault(len(draft.prompt) if context and longest > context else 0, []).append(index)
    return list(groups.values())


def _padded(module: Any, drafts: Sequence[Draft], stop_tokens: Collection[int]) -> None:
    device, width = device_of(module), max(len(draft.prompt) for draft in drafts)
    ids = torch.tensor([[0] * (width - len(draft.prompt)) + list(draft.prompt) for draft in drafts], device=device)
    mask = torch.tensor([[0] * (width - len(draft.prompt)) + [1] * len(draft.prompt) for draft in drafts])
    going = [True] * len(drafts)

    def chosen_alone(so_far: Tensor, scores: Tensor) -> Tensor:
        chosen = choose(scores, drafts, [so_far.shape[1] - width] * len(drafts))
        for row, token in enumerate(chosen):
            going[row] = going[row] and drafts[row].add(token, stop_tokens)
        return scores.scatter(1, torch.tensor(chosen, device=device)[:, None], torch.inf)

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
            logits_processor=transformers.LogitsProcessorList([chosen_alone]),
            stopping_criteria=transformers.StoppingCriteriaList([ended]),
        )
