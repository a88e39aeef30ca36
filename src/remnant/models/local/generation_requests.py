"""A reply being generated: the choice of its next token, and prompt-lookup decoding, which proposes several."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from remnant.models.local.token_scores import NonFiniteScores

_SHORTEST_REPLY, _LONGEST_PREAMBLE = 32, 16
_KEY = 4
_MOST = 15


class Guesser:
    """Follows the expected answer or, once the reply strays, the last place where its latest tokens stood before.

    It guesses as far ahead as it has just been right, so it never wastes more tokens than it could have foretold.
    """

    def __init__(self, prompt: Sequence[int], expected: Sequence[int]) -> None:
        self._known = [*expected, *prompt]
        self._given = len(self._known)
        self._after: dict[tuple[int, ...], int] = {}
        self._indexed = _KEY
        self._next: int | None = 0
        self._right = 0

    def guess(self, reply: Sequence[int], most: int) -> list[int]:
        known = self._known
        for token in reply[len(known) - self._given :]:
            if self._next is not None and known[self._next] == token:
                self._next, self._right = self._next + 1, self._right + 1
            else:
                self._next, self._right = None, 0
            known.append(token)
        if self._next is None:
            self._after |= {tuple(known[end - _KEY : end]): end for end in range(self._indexed, len(known))}
            self._indexed = max(self._indexed, len(known))
            self._next = self._after.get(tuple(known[-_KEY:]))
            return []
        # A reply that has begun to repeat itself runs on into what is being guessed.
        return (known[self._next : self._next + _MOST] * _MOST)[: min(most, _MOST, self._right)]


def reply_length(answer_tokens: int) -> int:
    """Room for the answer in other words, after a short preamble."""
    return max(_SHORTEST_REPLY, answer_tokens * 3 // 2 + _LONGEST_PREAMBLE)


@dataclass(eq=False)
class Draft:
    """With a `seed` it is sampled from a stream of its own, and so ignores its batch.

    `complete` may end it early, given its tokens so far. `expected` only speeds it up, where it is right.
    """

    prompt: Sequence[int]
    length: int
    seed: int | None = None
    top_p: float = 1.0
    complete: Callable[[list[int]], bool] | None = None
    expected: Sequence[int] = ()
    tokens: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.draws = None if self.seed is None else np.random.default_rng(self.seed).random(self.length, np.float32)

    @property
    def span(self) -> int:
        return len(self.prompt) + self.length

    def guess(self, most: int) -> list[int]:
        return self._guesser.guess(self.tokens, min(most, self.length - len(self.tokens) - 1))

    def add(self, token: int, stop_tokens: Collection[int]) -> bool:
        """Whether the reply goes on."""
        if token in stop_tokens:
            return False
        self.tokens.append(token)
        return len(self.tokens) < self.length and not (self.complete and self.complete(self.tokens))

    def end(self) -> None:
        vars(self).pop("_guesser", None)

    @cached_property
    def _guesser(self) -> Guesser:
        return Guesser(self.prompt, self.expected)


def choose(logits: Tensor, drafts: Sequence[Draft], steps: Sequence[int]) -> list[int]:
    """Row i of the logits is for token `steps[i]` of `drafts[i]`."""
    # numpy's argmax is several times as fast as torch's on a CPU. Either points at a NaN if there is one.
    on_cpu = logits.device.type == "cpu" and logits.dtype == torch.float32
    chosen = torch.from_numpy(logits.numpy().argmax(-1)) if on_cpu else logits.argmax(-1)
    damaged = logits.gather(1, chosen[:, None]).isnan().any()
    draws = {
        row: draft.draws[min(step, draft.length - 1)]
        for row, (draft, step) in enumerate(zip(drafts, steps, strict=True))
        if draft.draws is not None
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
    if damaged:
        raise NonFiniteScores
    return chosen.tolist()
