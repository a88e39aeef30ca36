"""From a query to a reply that is being generated, and back from its tokens to text."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from remnant.core.records import Query
from remnant.metrics.rouge import is_recalled
from remnant.models.backend import Reply
from remnant.models.local.encoder import Encoder
from remnant.models.local.scoring import NonFiniteScores
from remnant.models.thinking import ends_in_thought, has_thought, thought_and_answer, without_tags

_NGRAM = 4
_LONGEST_PROPOSAL = 15
_SHORTEST_REPLY, _LONGEST_PREAMBLE = 32, 16
# What an answer is taken to need, where the query expects none in particular.
_FEWEST_TOKENS = 16
_TOKENS_BETWEEN_CHECKS = 4
# Enough for the tag that ends a thought, even byte by byte, and the tokens since the last check.
_TOKENS_CHECKED = 48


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


@dataclass(frozen=True)
class EncodedQuery:
    encoder: Encoder
    query: Query
    prompt: list[int]
    expected: list[int]
    answer_tokens: int

    @property
    def fits(self) -> bool:
        """The context may cut a reply short, as long as the answer itself has room."""
        return self.encoder.fits(len(self.prompt) + max(1, self.answer_tokens))

    @property
    def usual_length(self) -> int:
        """Room for the answer in other words, after a short preamble."""
        return max(_SHORTEST_REPLY, self.answer_tokens * 3 // 2 + _LONGEST_PREAMBLE)

    def has_more_room_than(self, to_think: int) -> bool:
        return self.encoder.fits(len(self.prompt) + self.usual_length + to_think + 1)

    def request(self, to_think: int) -> GenerationRequest:
        """`to_think` is extra room for a thought. The answer after the thought gets the room that any answer does."""
        query, context = self.query, self.encoder.context
        wanted = query.length or self.usual_length

        def complete(tokens: list[int]) -> bool:
            if not query.stops and len(tokens) % _TOKENS_BETWEEN_CHECKS:
                return False
            if to_think:
                return self._is_past_thought(tokens[-wanted - _TOKENS_CHECKED : -wanted])
            text = self.encoder.decode(tokens)
            return query.cut(text) != text or (query.until_recalled and is_recalled(query.expected, text))

        length = wanted + to_think if context is None else min(wanted + to_think, context - len(self.prompt))
        ends_early = complete if to_think or query.stops or query.until_recalled else None
        return GenerationRequest(self.prompt, length, query.seed, query.top_p, ends_early, self.expected)

    def reply(self, request: GenerationRequest) -> Reply:
        """Running to the limit is no sign of thinking, since a base model always does. Only tags and templates are."""
        query, tokens = self.query, request.tokens
        tagged = "" if query.length else self._with_tags(tokens)
        if query.length or not (has_thought(tagged) or self.encoder.starts_in_thought(query.prompt)):
            return Reply(query.cut(self.encoder.decode(tokens)))
        finished = len(tokens) < request.length or self._is_past_thought(tokens[: -self.usual_length])
        thought, answer = map(self._plain, thought_and_answer(tagged))
        # The answer is moved before the thought, unless the reply continues a prefill and so must stay next to it.
        if self._is_past_thought(tokens) and not query.prompt.prefix:
            return Reply.of(query.cut(answer), thought, finished=finished)
        return Reply(query.cut(self._plain(tagged)), finished=finished)

    def _is_past_thought(self, tokens: list[int]) -> bool:
        text = self._with_tags(tokens)
        return has_thought(text) and not ends_in_thought(text)

    def _with_tags(self, tokens: list[int]) -> str:
        """Some tokenizers make the tags of a thought control tokens, which a reply's text leaves out."""
        text, mark = self.encoder.decode(tokens, control_tokens=True), self.encoder.answer_mark
        return text.replace(mark, "</think>") if mark else text

    def _plain(self, text: str) -> str:
        return self.encoder.without_control_tokens(without_tags(text)).strip()


def encode_queries(encoder: Encoder, queries: Sequence[Query]) -> list[EncodedQuery]:
    prompts, answers = [query.prompt for query in queries], [query.expected for query in queries]
    lengths = [query.length or 0 for query in queries]
    needed = [
        count or min(length, _FEWEST_TOKENS) for count, length in zip(encoder.count(answers), lengths, strict=True)
    ]
    # A document is trimmed to leave room for a reply of a set length, but for no more than half the context.
    half = (encoder.context or 0) // 2
    room = [max(count, min(length, half)) for count, length in zip(needed, lengths, strict=True)]
    # A thought would use up a set length, and leave a reply that looks like forgetting.
    encoded = encoder.encode_prompts(prompts, room, direct={at for at, length in enumerate(lengths) if length})
    parts = zip(queries, encoded, encoder.as_replies(prompts, answers), needed, strict=True)
    return [EncodedQuery(encoder, *each) for each in parts]
