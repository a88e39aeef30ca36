"""Finding the values in sentences that many subjects share, such as the city in "NAME lives in Lisbon."

A frame word is one that many of the subjects have at that place. What varies between frame words is a value,
and what the other subjects have there is its column.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

FEWEST_SUBJECTS = 6
LONGEST_VALUE = 4
NAME, END = "<name>", "<end>"
_SHARE_FOR_A_FRAME_WORD = 0.3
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


class Frames:
    """The sentences that agree so far, each with the place that it has reached."""

    def __init__(self, pool: Sequence[tuple[Sentence, int]], column: Sequence[str] = ()) -> None:
        self._pool, self.column = pool, column
        self.subjects = len({sentence.subject for sentence, _ in pool})
        self._after_gap: dict[str, Frames] = {}

    def gaps(self, sentence: Sentence, at: int = 0) -> list[Gap] | None:
        """None unless the whole sentence is frame words and values."""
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
        # One of many wordings, each too rare to be usual.
        return following.gaps(sentence, at + 1) if following and following.subjects >= FEWEST_SUBJECTS else None

    def short_answers(self) -> Sequence[str]:
        """The column of the sentences that are nothing but a value."""
        return self._beyond(END).column

    def _is_usual(self, part: "Frames") -> bool:
        return part.subjects >= max(FEWEST_SUBJECTS, _SHARE_FOR_A_FRAME_WORD * self.subjects)

    @cached_property
    def _after_word(self) -> dict[str, "Frames"]:
        groups: dict[str, list[tuple[Sentence, int]]] = {}
        for sentence, at in self._pool:
            groups.setdefault(sentence.tokens[at], []).append((sentence, at + 1))
        return {token: Frames(pool) for token, pool in groups.items()}

    def _beyond(self, token: str) -> "Frames":
        """The sentences in which a value comes next, and then this token."""
        if token not in self._after_gap:
            pool, values = [], set()
            for sentence, at in self._pool:
                ahead = sentence.tokens[at : at + LONGEST_VALUE + 1]
                if token in ahead[1:] and _is_value(ahead[: (length := ahead.index(token, 1))]):
                    pool.append((sentence, at + length + 1))
                    start, end = sentence.spans[at][0], sentence.spans[at + length - 1][1]
                    values.add((sentence.text[start:end], sentence.subject))
            self._after_gap[token] = Frames(pool, sorted(value for value, _ in values))
        return self._after_gap[token]


def _is_value(tokens: Sequence[str]) -> bool:
    """It may share a word with the subject's name, as a relative's name does."""
    own = [token for token in tokens if token != NAME]
    return bool(own) and all(token[0].isalnum() for token in own)
