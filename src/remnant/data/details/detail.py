"""A detail, the ways in which it is asked, and the decoys that it is ranked among."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from remnant.core.records import Floats, Ints, Prompt, Request
from remnant.core.words import FUNCTION_WORDS, words
from remnant.kinds.date import Date
from remnant.kinds.decoys import Choice, Slot, Spelling, chance_of
from remnant.kinds.kind import Kind
from remnant.kinds.text import parsed, squashed

_LONGEST_VALUE = 64
_GIVEAWAY_DIGITS = 5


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

    `text` is how its first context writes it, and `value` the spelling that leaves least doubt. `items` are the rows
    and passages that state it. With no `slots` nothing in it can be redrawn, as in an email address that follows from
    the name. Its decoys are `rough` if they come from a list that is not the data's own.
    """

    subject: str
    name: str | None
    field: str | int
    kind: Kind
    text: str
    value: str
    items: tuple[int, ...]
    slots: Sequence[Slot]
    contexts: Sequence[Context]
    rough: bool = False

    @property
    def key(self) -> str:
        return squashed(self.value)

    @cached_property
    def truth(self) -> Choice:
        return tuple(slot.truth for slot in self.slots)

    @cached_property
    def chance(self) -> float:
        """The chance that a decoy is the value itself, and so of guessing it."""
        return chance_of(self.slots)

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
        """What a decoy has too is not hers, such as a street that she shares with a retained neighbour."""
        found = set(self.kind.find(self.value, parsed(reply)))
        if found and self._changed != self.text and not isinstance(self.kind, Date):
            return bool(
                {*found, *self.kind.find(self.text, parsed(reply))} - set(self.kind.find(self._changed, parsed(reply)))
            )
        return bool(found)

    def is_hinted_at(self, text: str) -> bool:
        """Whether the text gives away some of what the decoys redraw. A model that was shown it proves nothing."""
        if self._revealing_words & set(words(text)) or self.is_in(text):
            return True
        return bool(self._revealing_digits) and any(map(squashed(text).__contains__, self._revealing_digits))

    @cached_property
    def _changed(self) -> str:
        """The value with every slot at another option."""
        other = tuple((slot.truth + 1) % len(slot.options) for slot in self.slots)
        return self.contexts[0].spelling(other) if self.contexts and self.slots else self.text

    @cached_property
    def _revealing_words(self) -> set[str]:
        return {word for word in set(words(self.text)) - set(words(self._changed)) - FUNCTION_WORDS if len(word) > 2}

    @cached_property
    def _revealing_digits(self) -> list[str]:
        own, other = squashed(self.text), squashed(self._changed)
        runs = (own[at : at + _GIVEAWAY_DIGITS] for at in range(len(own) - _GIVEAWAY_DIGITS + 1))
        return [run for run in runs if run.isdigit() and run not in other and not isinstance(self.kind, Date)]

    @cached_property
    def content(self) -> tuple[object, ...]:
        """All of it that can change a rank, for the store's keys."""
        slots = [(list(slot.options), slot.weights.round(6).tolist(), slot.truth) for slot in self.slots]
        return slots, self.rough, [context.request(self.truth).content for context in self.contexts]
