"""Decoys: what a value could equally well have been. Each kind builds its own from the parts in this file.

Whatever follows from the name, or is common to the column, is kept. The rest is redrawn. Keeping too much only costs
power, whereas redrawing too much makes the true value stand out in a model that never saw it.
"""

import math
import string
from collections import Counter
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import chain
from operator import getitem
from typing import Any, TypeVar

import numpy as np
import scipy

from remnant.core.records import Floats
from remnant.kinds.text import squashed

# A column of fewer values than this shows too little of what they look like.
FEWEST_SUBJECTS = 6
Found = TypeVar("Found")
# One option for each slot.
Choice = tuple[int, ...]
# Writes a choice as one mention of the value is written: "1984-12-31" or "December 31, 1984".
Spelling = Callable[[Choice], str]
# No model writes a text of many words by chance, though no look-alikes can be drawn for it.
_CHANCE_OF_FREE_TEXT = 1e-9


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


# The start and end of a slot in the value, counting letters and digits only, and the slot itself.
Part = tuple[int, int, Slot]


@dataclass(frozen=True)
class Decoys:
    """`spelled_as` takes one mention of the value, and gives the way to write decoys like it.

    They are `rough` if they come from a list that is not the data's own. The value is `common` if other people have it
    too, as a city is. It is `inferable` if a model that never saw it might still work it out from a row, as it might a
    city from a postcode.
    """

    slots: Sequence[Slot]
    spelled_as: Callable[[str], Spelling]
    rough: bool = False
    common: bool = False
    inferable: bool = False
    is_free_text: bool = False
    ends_alike: bool = False

    @property
    def chance(self) -> float:
        """That a decoy is the value itself, and so of guessing it."""
        return _CHANCE_OF_FREE_TEXT if self.is_free_text else chance_of(self.slots)

    @property
    def exclusive(self) -> bool:
        """Whether no decoy can be the start of the value, as "York" is of "Yorktown", or the value that of a decoy."""
        return self.ends_alike or all(len(option) == 1 for slot in self.slots for option in slot.options)


def chance_of(slots: Sequence[Slot]) -> float:
    return math.prod(float(slot.weights[slot.truth]) for slot in slots)


class Column:
    """One field's values, one for each subject that has it."""

    def __init__(self, values: Sequence[str]) -> None:
        self.values = values
        self.usable = len(values) >= FEWEST_SUBJECTS
        self._derived: dict[object, Any] = {}
        self.random_at = cache(self._random_at)

    def derived(self, name: object, compute: Callable[[Sequence[str]], Found]) -> Found:
        """Something that follows from all the values, which is computed once. `name` is the cache key."""
        if name not in self._derived:
            self._derived[name] = compute(self.values)
        return self._derived[name]

    def of(self, name: object, part: Callable[[str], str | None]) -> "Column":
        """The column of that `part` of each value that has one."""
        return self.derived(name, lambda values: Column(list(filter(None, map(part, values)))))

    def slot(self, truth: str, part: Callable[[str], str | None], name: object) -> Slot:
        """A slot whose options are that `part` of the column's values, by frequency. `name` is the cache key."""
        options, weights = self.of(name, part)._counted
        if truth not in options:
            options, weights = [*options, truth], np.append(weights, 1.0)
        return Slot(options, weights / weights.sum(), options.index(truth))

    @cached_property
    def _counted(self) -> tuple[list[str], Floats]:
        counts = Counter(self.values)
        return sorted(counts), np.array([counts[each] for each in sorted(counts)], dtype=float)

    @cached_property
    def recombines(self) -> bool:
        """Whether its words are drawn apart, as in "Anna Reed", or belong together, as in "New York"."""
        lengths = Counter(len(value.split()) for value in self.values)
        alike = _pairs(Counter(value.split()[0] for value in self.values))
        return max(lengths.values()) >= 0.8 * len(self.values) and _pairs(Counter(self.values)) < alike / 2

    def _random_at(self, place: int, alphabet: str) -> str:
        """The characters to draw from at this place, or none if the column is far from uniform there."""
        counts = Counter(key[place] for key in self._keys if key[place] in alphabet)
        total = counts.total()
        if total < FEWEST_SUBJECTS or place < self._shared_start:
            return ""
        expected = total / len(alphabet)
        uneven = (
            scipy.special.chdtrc(len(alphabet) - 1, sum(count**2 for count in counts.values()) / expected - total)
            < 0.05
        )
        if uneven and _pairs(counts) > 2 * total * (total - 1) / 2 / len(alphabet):
            return ""
        return "".join(sorted(counts)) if expected >= 5 else alphabet

    @cached_property
    def _keys(self) -> list[str]:
        return sorted(set(map(squashed, self.values)))

    @cached_property
    def _shared_start(self) -> int:
        """The length of a prefix that comes from a list, such as an area code, though each digit of it looks random."""
        length, pairs = 0, _pairs(Counter(key[0] for key in self._keys))
        for place in range(1, len(self._keys[0])):
            agreeing = _pairs(Counter(key[: place + 1] for key in self._keys))
            if agreeing > 0.2 * pairs and scipy.special.bdtrc(agreeing - 1, pairs, 0.1) < 0.001:
                length = place + 1
            pairs = agreeing
        return length


def _pairs(counts: Counter[str]) -> int:
    """How many pairs of values are equal."""
    return sum(count * (count - 1) // 2 for count in counts.values())


@dataclass(frozen=True)
class Surroundings:
    """What decoys are drawn from: other people's values, the words of her `name`, and the value's `mentions`.

    `cue` is the column's header, or the words that lead up to the value.
    """

    column: Column
    name: Set[str] = frozenset()
    mentions: Sequence[str] = ()
    cue: str = ""


def one_of(value: str, slot: Slot) -> Decoys:
    """Decoys that each replace the whole value."""

    def spelled_as(mention: str) -> Spelling:
        # Each option is written in the same way, so that the true one has no advantage.
        cased = _casing(mention) if mention != value else str
        return lambda choice: cased(slot.options[choice[0]] if choice else value)

    return Decoys([slot] * (len(slot.options) > 1), spelled_as)


def from_column(value: str, column: Column) -> Decoys:
    """Other people's values, as often as the column has them."""
    slot = column.slot(value, str, "whole") if column.usable else Slot.uniform([], value)
    return replace(one_of(value, slot), common=True, inferable=True)


def by_place(value: str, parts: Sequence[Part], checked: Mapping[int, Callable[[str], str]] | None = None) -> Decoys:
    """Decoys that replace these parts of the value, and compute the `checked` digits anew.

    Places count letters and digits only, so they hold for "721-625-3765" and "7216253765" alike. A mention may have
    more or less around the parts, as "12 Elm St" has. One that lacks them is written as the value is.
    """
    parts = sorted((part for part in parts if len(part[2].options) > 1 and part[1] > part[0]), key=lambda part: part[0])
    key = squashed(value)
    first, last = (parts[0][0], parts[-1][1]) if parts and not checked else (0, len(key))

    def spelled_as(mention: str) -> Spelling:
        found = first if squashed(mention) == key else squashed(mention).rfind(key[first:last])
        mention, shift = (value, 0) if found < 0 else (mention, found - first)
        places = [at for at, char in enumerate(mention) if char.isalnum()]
        spans = [(places[start + shift], places[end + shift - 1] + 1) for start, end, _ in parts]
        # A scan spells decoys by the million, so what they have in common is worked out once.
        options = [_Written(part[2], mention, *span) for part, span in zip(parts, spans, strict=True)]
        edges = [0, *chain(*spans), len(mention)]
        kept = (mention[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
        template = "%s".join(each.replace("%", "%%") for each in kept)

        def spell(choice: Choice) -> str:
            text = template % tuple(map(getitem, options, choice))
            for place, compute in (checked or {}).items():
                at = places[place + shift]
                text = text[:at] + compute(squashed(text)[shift : shift + len(key)]) + text[at + 1 :]
            return text

        return spell

    return Decoys([slot for _, _, slot in parts], spelled_as)


class _Written(dict[int, str]):
    """Each option of a slot, as it is written in the place of this part of a mention."""

    def __init__(self, slot: Slot, mention: str, start: int, end: int) -> None:
        super().__init__({slot.truth: mention[start:end]})
        self._options, self._cased, self._is_capital = slot.options, _casing(mention), mention[start].isupper()

    def __missing__(self, option: int) -> str:
        text = self._options[option]
        return self.setdefault(option, text.upper() if len(text) == 1 and self._is_capital else self._cased(text))


def part_at(text: str, start: int, end: int, slot: Slot) -> Part:
    return len(squashed(text[:start])), len(squashed(text[:end])), slot


def nonzero_digits(text: str, start: int, end: int) -> list[Part]:
    digits = list(string.digits[1:])
    return [part_at(text, at, at + 1, Slot.uniform(digits, text[at])) for at in range(start, end) if text[at] in digits]


def follows_from(letters: str, name: Set[str]) -> bool:
    letters = letters.lower()
    return any(part.startswith(letters) for part in name) or set(letters) <= {part[0] for part in name}


def _casing(mention: str) -> Callable[[str], str]:
    return str.upper if mention.isupper() else str.lower if mention.islower() else str
