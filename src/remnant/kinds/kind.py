"""What every kind of value can do. A new kind is a subclass that overrides what is particular to it."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from enum import IntEnum
from typing import ClassVar, Literal

import regex

from remnant.core.words import UNSPACED
from remnant.kinds.decoys import Decoys, Surroundings, from_column
from remnant.kinds.keys import is_distinctive, key_of
from remnant.kinds.text import Span, Text, normalised, number_key, parsed, squashed

Cells = Sequence[str | None]
# How much a value in a row says about whose the row is. A strong one is enough to be sure, and a weak one to
# be in doubt. A hint finds nobody alone, but adds to other signs.
Strength = Literal["strong", "weak", "hint"]
BIRTH = regex.compile(
    r"(?i)(?<![a-z])(?:born|birth|dob|gebur|gebo|geb\.|naiss|née? le|nacim|nacid|nasc|nat[oa] il|urodz)"
)
_SAMPLE = 500
_UNSPACED = regex.compile(rf"[{UNSPACED}]")


class Fit(IntEnum):
    """How well a column fits a kind. It is taken for the kind that fits best."""

    NONE = 0
    VALUES = 1
    HEADER = 2
    UNMISTAKABLE = 3


class Kind:
    """`name` is what --kind calls it, and `label` what an audit does. A column's name may match `header`, or hold
    a word that a language's file lists under `name`.

    A kind that `identifies` is about one person, whatever the text around it. One that `is_personal` is not even shared
    by a household. `form` matches a value that no table lists, in a text that has a digit or an @.
    """

    name: str
    label = "value"
    header = "(?!)"
    identifies = False
    is_personal = False
    form: "ClassVar[regex.Pattern[str] | None]" = None

    def fit(self, cells: Sequence[str], *, is_named: bool) -> Fit:
        """`is_named` says that the column's name has a word of `header`."""
        fits = self.form is not None and mostly(cells, self.form.fullmatch)
        return Fit.NONE if not fits else Fit.HEADER if is_named else Fit.VALUES

    def cleaned(self, cells: Cells, column: str, places: Sequence[str]) -> Cells:
        """Undoes what a spreadsheet does to a column, as far as that can be done."""
        return cells

    def parts(self, cell: str) -> list[str]:
        """The values that a cell lists."""
        return [cell]

    def tested(self, cell: str) -> str:
        """The part of a cell that a model is asked for."""
        return parts[0].strip() if len(parts := self.parts(cell)) > 1 else cell

    def recognise(self, text: str) -> Iterator["Value"]:
        return (Value(self, match.start(), match[0]) for match in (self.form.finditer(text) if self.form else ()))

    def is_about_a_person(self, value: str, before: str) -> bool:
        return self.identifies

    def keys(self, value: str) -> Collection[str]:
        """Two spellings of one value have a key in common."""
        return [short_number(value) or key_of(value)]

    def keys_to_seek(self, value: str) -> Collection[str]:
        """Those that are enough to know that a text has it. A large table's index holds these."""
        return self.keys(value)

    def anchor(self, value: str, key: str) -> str | None:
        """What `Text.joined` has wherever this key is written. None if `keys_in` gives the key instead."""
        return None if short_number(value) else key

    def keys_in(self, text: Text) -> Iterable[tuple[str, Span]]:
        return text.numbers

    def span_at(self, key: str, text: Text, end: int) -> Span | None:
        """Where the key is written, if the anchor that ends at this place of `Text.joined` really is it."""
        tokens = text.tokens_at(end - len(key), end)
        return text.span(tokens) if tokens and text.is_one_value(tokens) else None

    def is_plainly_it(self, key: str, text: Text, span: Span) -> bool:
        """False if what was found there could as well be something else, such as a part of a longer number."""
        return True

    def is_nearly_in(self, value: str, text: Text) -> bool:
        """Whether the text has it with a small mistake. That finds nobody, but adds to other signs."""
        return False

    def find(self, cell: str, text: Text) -> list[Span]:
        """Every place where the text has this value. Scans, splits, audits and the judge all go by this."""
        values = self.parts(normalised(cell))
        spans = (
            each.in_first_reading(span) for each in text.readings for one in values for span in self._spans(one, each)
        )
        return list(dict.fromkeys(spans))

    def _spans(self, value: str, text: Text) -> Iterator[Span]:
        for key in self.keys(value):
            if (anchor := self.anchor(value, key)) is None:
                yield from (span for found, span in self.keys_in(text) if found == key)
                continue
            for span in filter(None, (self.span_at(key, text, end) for end in text.ends_of(anchor))):
                yield from _as_written(value, key, text, span)

    def choices(self, value: str) -> float:
        """About how many values like this one there are. With the table, it says how rare a value is."""
        if number := short_number(value):
            return 10 ** (len(number) - 1)
        return 10 ** min(len(key_of(value)) - 1, 9)

    def is_in(self, cell: str, text: str) -> bool:
        return any(self.find(cell, parsed(text)))

    def sign(self, value: str) -> Strength | None:
        if not self.identifies:
            return None
        if number := short_number(value):
            return "hint" if len(number) > 2 else None
        return "strong" if is_distinctive(key := key_of(value)) else "hint" if len(key) > 3 else None

    def stored_keys(self, cell: str) -> Iterable[str]:
        """Those whose hashes a ledger keeps, to know her by once her row is gone. See keys.py before changing any."""
        return [key] if self.identifies and is_distinctive(key := key_of(cell)) else []

    def spellings(self, value: str) -> list[str]:
        """The usual ways to write it, the first of them as it is."""
        return [value]

    def sort(self, value: str, name: Set[str]) -> object:
        """Only values of one sort stand in for one another."""
        return None

    def redraw(self, value: str, around: Surroundings) -> Decoys:
        return from_column(value, around.column)


@dataclass(frozen=True)
class Value:
    """`text` stands at `start` in a longer text."""

    kind: Kind
    start: int
    text: str

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def keys(self) -> Collection[str]:
        return self.kind.keys(self.kind.tested(self.text))

    def is_in(self, text: str) -> bool:
        return self.kind.is_in(self.text, text)


def _as_written(value: str, key: str, text: Text, span: Span) -> Iterator[Span]:
    """Leaves out what has the same key and is plainly something else."""
    start, end = span
    written = text.plain[start:end]
    # Many Chinese names sound alike.
    if _UNSPACED.search(value) and not written.isascii() and squashed(written) != squashed(value):
        return
    # The state IN is not the word "in", and the blood group A+ is not A-.
    if len(key) > 3 or not value.isascii() or (value.isalpha() and value.islower()):
        yield span
    elif (start := text.plain.find(value, max(0, start - 1), end + 1)) >= 0:
        yield start, start + len(value)


def short_number(value: str) -> str | None:
    """The key of a number that must be matched whole, since 4.17 and 41-7 are not 417."""
    key = number_key(value)
    return key if key and not (key.isdigit() and is_distinctive(key)) else None


def sample_of(cells: Sequence[str], most: int = _SAMPLE) -> Sequence[str]:
    return cells[:: len(cells) // most + 1]


def mostly(cells: Sequence[str], test: Callable[[str], object]) -> bool:
    sample = sample_of(cells)
    return 2 * sum(bool(test(cell)) for cell in sample) > len(sample)


def mostly_like(cells: Sequence[str], pattern: str) -> bool:
    return mostly(cells, re.compile(pattern, re.S).fullmatch)


def is_varied(cells: Sequence[str]) -> bool:
    return 2 * len(set(cells)) > len(cells)
