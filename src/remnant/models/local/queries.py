"""From a query to a generation request, and back from its tokens to a reply: length, early stops and thoughts."""

from collections.abc import Sequence
from dataclasses import dataclass

from remnant.core.records import Query
from remnant.metrics.rouge import is_recalled
from remnant.models.backend import Reply
from remnant.models.local.encoder import Encoder
from remnant.models.local.generation_requests import GenerationRequest
from remnant.models.thinking import ends_in_thought, has_thought, thought_and_answer, without_tags

_SHORTEST_REPLY, _LONGEST_PREAMBLE = 32, 16
# What an answer is taken to need, where the query expects none in particular.
_FEWEST_TOKENS = 16
_TOKENS_BETWEEN_CHECKS = 4
# Enough for the tag that ends a thought, even byte by byte, and the tokens since the last check.
_TOKENS_CHECKED = 48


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
