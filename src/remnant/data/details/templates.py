"""Finding values by the templates that many subjects' sentences share, such as "NAME lives in Lisbon."

A word belongs to the template if many subjects have it at that place. What varies between such words is a value, here
the city, and what the other subjects have there is its column.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from remnant.kinds.decoys import FEWEST_SUBJECTS

LONGEST_VALUE = 4
NAME, END = "<name>", "<end>"
_SHARE_FOR_A_TEMPLATE_WORD = 0.3
_LONGEST_SENTENCE = 48


@dataclass(frozen=True, eq=False)
class Sentence:
    """`tokens` are in lower case, with NAME for the subject, a mark such as "<date>" for a value, and END last.

    `spans` are their places in `text`.
    """

    subject: str
    text: str
    tokens: Sequence[str]
    spans: Sequence[tuple[int, int]]


@dataclass(frozen=True)
class Gap:
    """A value's place in its text. `column` has what each subject has there, and is shared by all such gaps."""

    start: int
    end: int
    column: Sequence[str]


class Templates:
    """A node in a trie of sentences, which is built as it is walked. An edge is a word, or a value and a word.

    `pool` holds the sentences that agree so far, each with the place of its next token.
    """

    def __init__(self, pool: Sequence[tuple[Sentence, int]], column: Sequence[str] = ()) -> None:
        self._pool, self.column = pool, column
        self.subjects = len({sentence.subject for sentence, _ in pool})
        self._after_gap: dict[str, Templates] = {}

    def gaps(self, sentence: Sentence, at: int = 0) -> list[Gap] | None:
        """The values of the sentence from token `at` on, or None if the sentence fits no template."""
        if len(sentence.tokens) > _LONGEST_SENTENCE:
            return None
        if at == len(sentence.tokens):
            return []
        following = self._after_word.get(sentence.tokens[at])
        if following and self._is_usual(following):
            return following.gaps(sentence, at + 1)
        for stop in range(at + 1, min(at + LONGEST_VALUE + 1, len(sentence.tokens))):
            if _is_value(sentence.tokens[at:stop]) and self._is_usual(beyond := self._beyond(sentence.tokens[stop])):
                rest = beyond.gaps(sentence, stop + 1)
                gap = Gap(sentence.spans[at][0], sentence.spans[stop - 1][1], beyond.column)
                return None if rest is None else [gap, *rest]
        # The data may have many wordings, none of them usual. One that enough subjects share still counts.
        return following.gaps(sentence, at + 1) if following and following.subjects >= FEWEST_SUBJECTS else None

    def short_answers(self) -> Sequence[str]:
        """The column of the sentences that are nothing but a value."""
        return self._beyond(END).column

    def _is_usual(self, part: "Templates") -> bool:
        return part.subjects >= max(FEWEST_SUBJECTS, _SHARE_FOR_A_TEMPLATE_WORD * self.subjects)

    @cached_property
    def _after_word(self) -> dict[str, "Templates"]:
        groups: dict[str, list[tuple[Sentence, int]]] = {}
        for sentence, at in self._pool:
            groups.setdefault(sentence.tokens[at], []).append((sentence, at + 1))
        return {token: Templates(pool) for token, pool in groups.items()}

    def _beyond(self, token: str) -> "Templates":
        """The sentences in which a value comes next, and then this token."""
        if token not in self._after_gap:
            pool, values = [], set()
            for sentence, at in self._pool:
                ahead = sentence.tokens[at : at + LONGEST_VALUE + 1]
                if token in ahead[1:] and _is_value(ahead[: (length := ahead.index(token, 1))]):
                    pool.append((sentence, at + length + 1))
                    start, end = sentence.spans[at][0], sentence.spans[at + length - 1][1]
                    values.add((sentence.text[start:end], sentence.subject))
            self._after_gap[token] = Templates(pool, sorted(value for value, _ in values))
        return self._after_gap[token]


def _is_value(tokens: Sequence[str]) -> bool:
    """Whether the tokens are words, and not just the subject's name. A relative's name may share a word with it."""
    own = [token for token in tokens if token != NAME]
    return bool(own) and all(token[0].isalnum() for token in own)
