"""A reply that is being generated: the choice of its next token, and prompt-lookup decoding, which proposes several."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from remnant.models.local.token_scores import NonFiniteScores

_NGRAM = 4
_LONGEST_PROPOSAL = 15


@dataclass(eq=False)
class GenerationRequest:
    """A prompt, and the `tokens` of its reply so far, of which there will be at most `length`.

    With a `seed` the reply is sampled from a random stream of its own, so it does not depend on its batch.
    `complete` may end it early, given its tokens. `expected` is only for prompt lookup, and never changes the reply.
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

    def add(self, token: int, stop_tokens: Collection[int]) -> bool:
        """Returns whether the reply goes on."""
        if token in stop_tokens:
            return False
        self.tokens.append(token)
        return len(self.tokens) < self.length and not (self.complete and self.complete(self.tokens))


class PromptLookup:
    """Proposes a reply's next tokens, which the model can then check in one pass.

    It first follows the expected answer. Once the reply strays from that, it looks for the reply's last four tokens
    in the earlier text, and follows what came after them there. It proposes only as many tokens as it has just got
    right in a row, so that wrong proposals waste little.
    """

    def __init__(self, request: GenerationRequest) -> None:
        self._request = request
        self._text = [*request.expected, *request.prompt]
        self._reply_start = len(self._text)
        # For each n-gram before `_indexed`, the place in the text that follows it.
        self._after: dict[tuple[int, ...], int] = {}
        self._indexed = _NGRAM
        self._next: int | None = 0
        self._right = 0

    def propose(self, most: int) -> list[int]:
        text, reply = self._text, self._request.tokens
        for token in reply[len(text) - self._reply_start :]:
            if self._next is not None and text[self._next] == token:
                self._next, self._right = self._next + 1, self._right + 1
            else:
                self._next, self._right = None, 0
            text.append(token)
        if self._next is None:
            self._after |= {tuple(text[end - _NGRAM : end]): end for end in range(self._indexed, len(text))}
            self._indexed = max(self._indexed, len(text))
            self._next = self._after.get(tuple(text[-_NGRAM:]))
            return []
        count = min(most, _LONGEST_PROPOSAL, self._right, self._request.length - len(reply) - 1)
        # If the text ends sooner, the reply is repeating itself, and will go round again.
        return (text[self._next : self._next + count] * count)[:count]


def next_tokens(logits: Tensor, requests: Sequence[GenerationRequest], steps: Sequence[int]) -> list[int]:
    """Row i of the logits is for token `steps[i]` of the reply to `requests[i]`."""
    chosen = logits.argmax(-1)
    highest = logits.gather(1, chosen[:, None])
    draws = {
        row: float(request.draws[min(step, request.length - 1)])
        for row, (request, step) in enumerate(zip(requests, steps, strict=True))
        if request.draws is not None
    }
    if rows := list(draws):
        chosen[rows] = _sample(logits[rows], list(draws.values()), [requests[row].top_p for row in rows])
    if highest.isnan().any():
        raise NonFiniteScores
    return chosen.tolist()


def _sample(logits: Tensor, draws: Sequence[float], top_p: Sequence[float]) -> Tensor:
    """Nucleus sampling, in which each row's token is fixed by its draw from [0, 1)."""
    shares, last_token = logits.float().softmax(-1), logits.shape[1] - 1
    if min(top_p) < 1:
        ordered = shares.sort(-1, descending=True).values
        # Rounding can take the sum to 1 early. It never gets to 2, so a top_p of 1 keeps every token.
        wanted = shares.new_tensor([[each if each < 1 else 2] for each in top_p])
        last_kept = torch.searchsorted(ordered.cumsum(-1), wanted).clamp(max=last_token)
        shares = shares * (shares >= ordered.gather(1, last_kept))
    cumulative = shares.cumsum(-1)
    marks = shares.new_tensor(draws)[:, None] * cumulative[:, -1:]
    return torch.searchsorted(cumulative, marks, right=True).clamp(max=last_token)[:, 0]
