"""Generating replies from a local model."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from remnant.models.forward import NonFiniteScores, device_of

_SHORTEST_REPLY, _LONGEST_PREAMBLE = 32, 16


def reply_length(answer_tokens: int) -> int:
    """Room for the answer in other words, after a short preamble."""
    return max(_SHORTEST_REPLY, answer_tokens * 3 // 2 + _LONGEST_PREAMBLE)


class _Choice:
    """Samples each seeded row from a stream of its own, so that a reply does not depend on its batch."""

    def __init__(self, seeds: Sequence[int | None], steps: int, device: torch.device) -> None:
        self._rows = [row for row, seed in enumerate(seeds) if seed is not None]
        draws = [np.random.default_rng(seeds[row]).random(steps, dtype=np.float32) for row in self._rows]
        self._draws = torch.from_numpy(np.array(draws, dtype=np.float32)).to(device)
        self._step = 0

    def __call__(self, _: Tensor, scores: Tensor) -> Tensor:
        if scores[:, 0].isnan().any():
            raise NonFiniteScores
        if self._rows:
            cumulative = scores[self._rows].softmax(-1).cumsum(-1)
            wanted = self._draws[:, self._step, None] * cumulative[:, -1:]
            chosen = torch.searchsorted(cumulative, wanted.contiguous()).clamp(max=scores.shape[1] - 1)
            scores[self._rows, chosen[:, 0]] = torch.inf
        self._step += 1
        return scores


def generate(
    module: Any,
    prompts: Sequence[Sequence[int]],
    lengths: Sequence[int],
    seeds: Sequence[int | None],
    stop_tokens: Collection[int],
) -> list[list[int]]:
    """One batch of replies. The checkpoint's own generation settings are ignored: whoever holds it can."""
    device, width = device_of(module), max(map(len, prompts))
    ids = torch.tensor([[0] * (width - len(prompt)) + list(prompt) for prompt in prompts], device=device)
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts], device=device)
    settings = transformers.GenerationConfig(
        do_sample=False,
        max_new_tokens=max(lengths),
        eos_token_id=sorted(stop_tokens) or None,
        pad_token_id=min(stop_tokens, default=0),
        use_cache=True,
    )
    inner = module.get_base_model() if hasattr(module, "get_base_model") else module
    inner.generation_config = module.generation_config = transformers.GenerationConfig()
    with torch.no_grad():
        output = module.generate(
            input_ids=ids,
            attention_mask=mask,
            generation_config=settings,
            logits_processor=transformers.LogitsProcessorList([_Choice(seeds, max(lengths), device)]),
        )
    replies = []
    for tokens, length in zip(output[:, width:].tolist(), lengths, strict=True):
        end = next((at for at, token in enumerate(tokens[:length]) if token in stop_tokens), length)
        replies.append(tokens[:end])
    return replies
