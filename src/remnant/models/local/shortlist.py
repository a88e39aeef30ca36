"""Running the output layer for some tokens only. In a small model that layer is most of the work.

A token's probability among a part of the vocabulary is at least its probability among all of it.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from remnant.core.records import Ints

# Of the model's weights, and of its vocabulary.
_SMALLEST_HEAD, _LONGEST_LIST = 0.2, 0.25
_DRAWN = 1024


class Shortlisting:
    """Make it before `convert_to_fp16`, which takes the layer's matrix away. No gradient reaches that matrix."""

    def __init__(self, head: torch.nn.Linear) -> None:
        self._head, self._weight, self._bias = head, head.weight.detach(), head.bias

    @classmethod
    def of(cls, module: Any, *, for_whole_passes: bool = True) -> "Shortlisting | None":
        """None if it would save little, or if an adapter or another device has a part in the layer."""
        head = module.get_output_embeddings()
        if type(head) is not torch.nn.Linear or hasattr(head, "_hf_hook"):
            return None
        is_large = head.weight.numel() >= _SMALLEST_HEAD * sum(each.numel() for each in module.parameters())
        return cls(head) if is_large or not for_whole_passes else None

    def pays_for(self, tokens: int) -> bool:
        return 0 < tokens <= _LONGEST_LIST * len(self._weight)

    @contextmanager
    def only(self, listed: Ints, targets: Ints) -> Iterator[Tensor]:
        """While it lasts, the logits have a column for each `listed` token, and then for the other `targets`.

        They are scaled or capped as usual. Yields the column of each target.
        """
        tokens = np.concatenate([listed, np.setdiff1d(targets, listed)])
        columns = (by_token := np.argsort(tokens))[np.searchsorted(tokens, targets, sorter=by_token)]
        head: Any = self._head
        chosen, usual = torch.as_tensor(tokens, device=self._weight.device), vars(head).get("forward")
        bias = None if self._bias is None else self._bias.detach()[chosen]
        head.forward = lambda states: functional.linear(states, self._weight[chosen], bias)
        try:
            yield torch.as_tensor(columns, device=self._weight.device)
        finally:
            del head.forward
            if usual:
                head.forward = usual

    def sample(self, usual: Iterable[int], seed: int) -> "VocabularySample | None":
        """The `usual` tokens, and a draw from the rest. None if they are too many."""
        listed = np.array(sorted(set(usual)), dtype=np.int64)
        if not self.pays_for(len(listed) + _DRAWN):
            return None
        rest = np.delete(np.arange(len(self._weight)), listed)
        drawn = np.random.default_rng(seed).choice(rest, _DRAWN, replace=False)
        weights = torch.zeros(len(listed) + _DRAWN, device=self._weight.device)
        weights[len(listed) :] = math.log(len(rest) / _DRAWN)
        return VocabularySample(self, np.concatenate([listed, drawn]), weights)


@dataclass(frozen=True)
class VocabularySample:
    """It stands for the whole vocabulary. `weights` are the logarithms of how many tokens each one counts for."""

    shortlisting: Shortlisting
    tokens: Ints
    weights: Tensor

    def logits(self, compute: Callable[[], Tensor]) -> Tensor:
        """Those that `compute` gets from the model, with each token's weight added."""
        with self.shortlisting.only(self.tokens, self.tokens[:0]):
            return compute().float() + self.weights

    def logprobs(self, compute: Callable[[], Tensor], targets: Tensor) -> Tensor:
        """Estimates, for a target in each row of the logits."""
        with self.shortlisting.only(self.tokens, targets.cpu().numpy()) as columns:
            logits = compute().float()
        listed = logits[:, : len(self.tokens)] + self.weights
        return with_itself(logits.gather(1, columns[:, None])[:, 0] - listed.logsumexp(-1), columns < len(self.tokens))


def with_itself(among_the_listed: Tensor, is_listed: Tensor) -> Tensor:
    """A token that is not on the list competes with those that are."""
    return torch.where(is_listed, among_the_listed, functional.logsigmoid(among_the_listed))
