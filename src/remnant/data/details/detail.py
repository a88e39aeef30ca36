"""A detail, the ways in which it is asked, and the decoys that it is ranked among."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from remnant.core.records import Floats, Ints, Prompt, Request
from remnant.metrics.values import DATE, holds, squashed
from remnant.metrics.words import FUNCTION_WORDS, words

# One option for each slot.
Choice = tuple[int, ...]
# Writes a choice as one mention of the value is written: "1984-12-31" or "December 31, 1984".
Spelling = Callable[[Choice], str]
_LONGEST_VALUE = 64
_GIVEAWAY_DIGITS = 5


@dataclass(frozen=True, eq=False)
class Slot:
    """A part of a value that could have been otherwise: a digit, a month, a city. `truth` is the real option."""

    options: Sequence[str]
    weights: Floats
    truth: int

    @classmethod
    def uniform(cls, options: Sequence[str], truth: str) -> "Slot":
        options = options if truth in options else [*options, truth]
        return cls(options, np.full(len(options), 1 / len(options)), options.index(truth))


@dataclass(frozen=True)
class Context:
    """A place where the value is asked for. `prompt` ends just before it, but for any `space`.

    With `answer`, the question is reversed: the value stands for "{}" in the prompt, and `answer` is scored.
    """

    prompt: Prompt
    space: str
    spelling: Spelling
    where: str
    answer: str | None = None

    def request(self, choice: Choice) -> Request:
        # A decoy can be a token or two longer than the value, and must not be refused for that.
        value, most = self.spelling(choice), _LONGEST_VALUE if self.prompt.turns else None
        if self.answer is None:
            return Request(self.prompt, self.space + value, self.where, most, unfinished=True)
        return Request(Prompt((self.prompt.turns[0].replace("{}", value, 1),)), self.answer, self.where, most, True)


@dataclass(frozen=True, eq=False, repr=False)
class Detail:
    """One value about a subject. It holds the value, so it is never stored or shown.

    `items` are the rows and passages that state it. With no `slots` nothing in it can be redrawn, as in an email
    address that follows from the name. Its decoys are `rough` if they come from a list that is not the data's own.
    """

    subject: str
    name: str | None
    field: str | int
    kind: str
    text: str
    key: str
    items: tuple[int, ...]
    slots: Sequence[Slot]
    contexts: Sequence[Context]
    rough: bool = False

    @cached_property
    def truth(self) -> Choice:
        return tuple(slot.truth for slot in self.slots)

    @cached_property
    def chance(self) -> float:
        """The chance that a decoy is the value itself, and so of guessing it."""
        return math.prod(float(slot.weights[slot.truth]) for slot in self.slots)

    @property
    def possibilities(self) -> int:
        return math.prod(len(slot.options) for slot in self.slots)

    def draw(self, count: int, generator: np.random.Generator) -> Ints:
        """A row for each decoy, holding the option that it takes in each slot."""
        return np.array([generator.choice(len(slot.options), count, p=slot.weights) for slot in self.slots]).T

    def every_choice(self) -> tuple[Ints, Floats]:
        """All that the value could have been, with the chance of each."""
        choices = np.array(list(itertools.product(*(range(len(slot.options)) for slot in self.slots))))
        return choices, np.prod([slot.weights[column] for slot, column in zip(self.slots, choices.T, strict=True)], 0)

    def is_in(self, reply: str) -> bool:
        return holds(reply, self.kind, self.key)

    def is_hinted_at(self, text: str) -> bool:
        """Whether the text gives away some of what the decoys redraw. A model that was shown it proves nothing."""
        if self._revealing_words & set(words(text)) or self.is_in(text):
            return True
        return bool(self._revealing_digits) and any(map(squashed(text).__contains__, self._revealing_digits))

    @cached_property
    def _changed(self) -> str:
        """The value with every slot at another option."""
        other = tuple((slot.truth + 1) % len(slot.options) for slot in self.slots)
        return self.contexts[0].spelling(other) if self.contexts else self.text

    @cached_property
    def _revealing_words(self) -> set[str]:
        return {word for word in set(words(self.text)) - set(words(self._changed)) - FUNCTION_WORDS if len(word) > 2}

    @cached_property
    def _revealing_digits(self) -> list[str]:
        own, other = squashed(self.text), squashed(self._changed)
        runs = (own[at : at + _GIVEAWAY_DIGITS] for at in range(len(own) - _GIVEAWAY_DIGITS + 1))
        return [run for run in runs if run.isdigit() and run not in other and self.kind != DATE]

    @cached_property
    def content(self) -> tuple[object, ...]:
        """All of it that can change a rank, for the store's keys."""
        slots = [(list(slot.options), slot.weights.round(6).tolist(), slot.truth) for slot in self.slots]
        return slots, self.rough, [context.request(self.truth).content for context in self.contexts]
