"""Decoys for each kind of value: what it could equally well have been.

Whatever follows from the name, or is common to the column, is kept. The rest is redrawn. Keeping too much only costs
power, whereas redrawing too much makes the true value stand out in a model that never saw it.
"""

import string
from collections import Counter
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import regex
from scipy import special

from remnant.data.details.detail import Choice, Slot, Spelling
from remnant.data.details.templates import FEWEST_SUBJECTS
from remnant.metrics.values import STREET, squashed

# The start and end of a slot in the value, counting letters and digits only, and the slot itself.
Part = tuple[int, int, Slot]
_REDRAWN_WITHOUT_A_COLUMN, _LONG_IDENTIFIER = 4, 16
_SHORTEST_CARD_NUMBER = 13
_STREET_NAME = regex.compile(
    r"(?i)\b(?!(?:north|south|east|west|street|road|avenue|lane|drive|court|place|boulevard|suite|unit)\b)\p{L}{4,}\b"
)


@dataclass(frozen=True)
class Decoys:
    """`spelled_as` takes one mention of the value, and gives the way to write decoys like it."""

    slots: Sequence[Slot]
    spelled_as: Callable[[str], Spelling]
    rough: bool = False


class Column:
    """One field's values, one for each subject that has it."""

    def __init__(self, values: Sequence[str]) -> None:
        self.values = values
        self.usable = len(values) >= FEWEST_SUBJECTS
        self._counted: dict[object, tuple[list[str], np.ndarray]] = {}
        self.random_at = cache(self._random_at)

    def slot(self, truth: str, part: Callable[[str], str | None], name: object) -> Slot:
        """A slot whose options are that `part` of the column's values, by frequency. `name` is the cache key."""
        if name not in self._counted:
            counts = Counter(filter(None, map(part, self.values)))
            self._counted[name] = sorted(counts), np.array([counts[each] for each in sorted(counts)], dtype=float)
        options, weights = self._counted[name]
        if truth not in options:
            options, weights = [*options, truth], np.append(weights, 1.0)
        return Slot(options, weights / weights.sum(), options.index(truth))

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
        uneven = special.chdtrc(len(alphabet) - 1, sum(count**2 for count in counts.values()) / expected - total) < 0.05
        if uneven and _pairs(counts) > 2 * total * (total - 1) / 2 / len(alphabet):
            return ""
        return "".join(sorted(counts)) if expected >= 5 else alphabet

    @cached_property
    def years(self) -> Counter[int]:
        return Counter(int(year[0]) for value in self.values if (year := regex.search(r"(?:19|20)\d\d", value)))

    @cached_property
    def _keys(self) -> list[str]:
        return sorted(set(map(squashed, self.values)))

    @cached_property
    def _shared_start(self) -> int:
        """The length of a prefix that comes from a list, such as an area code, though each digit of it looks random."""
        length, pairs = 0, _pairs(Counter(key[0] for key in self._keys))
        for place in range(1, len(self._keys[0])):
            agreeing = _pairs(Counter(key[: place + 1] for key in self._keys))
            if agreeing > 0.2 * pairs and special.bdtrc(agreeing - 1, pairs, 0.1) < 0.001:
                length = place + 1
            pairs = agreeing
        return length


def _pairs(counts: Counter[str]) -> int:
    """How many pairs of values are equal."""
    return sum(count * (count - 1) // 2 for count in counts.values())


def of_identifier(text: str, name: Set[str], column: Column) -> Decoys:
    """Redraws each character that looks random across the column, whose values are as long as this one.

    Without a column only the end is redrawn, since the start may be a prefix that everyone shares.
    """
    key, parts = squashed(text), []
    checked = _check_digits(key)
    free = [at for at in _free_places(text, name, column.usable) if at not in checked]
    if not column.usable:
        free = free[-_REDRAWN_WITHOUT_A_COLUMN * (1 + (len(key) >= _LONG_IDENTIFIER)) :]
    for at in free:
        alphabet = string.digits if key[at].isdigit() else "abcdef" if _is_hexadecimal(key) else string.ascii_lowercase
        if options := column.random_at(at, alphabet) if column.usable else alphabet:
            parts.append((at, at + 1, Slot.uniform(list(options), key[at])))
    return _by_place(parts, checked)


def of_number(text: str) -> Decoys:
    """An amount keeps its size and its zeros, since round amounts are commoner than others."""
    return _by_place(_nonzero_digits(text, 1, len(text)))


def own_words(email: str, name: Set[str]) -> list[regex.Match]:
    """The words before the @ that do not follow from the name."""
    return [
        word
        for word in regex.finditer(r"\p{L}{4,}", email.partition("@")[0])
        if not _follows_from(word[0], name) and not any(part in word[0].lower() for part in name if len(part) > 2)
    ]


def of_email(text: str, name: Set[str], column: Column) -> Decoys:
    local, _, domain = text.partition("@")
    parts = [part for run in regex.finditer(r"\d+", local) for part in _digits_in_a_name(text, *run.span())]
    if column.usable:
        parts += [
            _part(text, word.start(), word.end(), column.slot(word[0], _first_word, "user"))
            for word in own_words(text, name)
        ]
        parts.append(_part(text, len(local) + 1, len(text), column.slot(domain, _domain, "domain")))
    return _by_place(parts)


def of_address(text: str, column: Column) -> Decoys:
    """A postcode follows from the town, and "58th" would need another ending, so those are kept."""
    parts = []
    for run in regex.finditer(r"\b\d+\b", text):
        if run.start() == 0 or not regex.search(r"\b\d{5}(?:-\d{4})?$", text[: run.end()]):
            parts += _nonzero_digits(text, run.start() + (len(run[0]) > 3), run.end())
    if column.usable and (street := _street(text)):
        parts.append(_part(text, text.index(street), text.index(street) + len(street), column.slot(street, _street, 0)))
    return _by_place(parts)


def of_street(text: str, name: Set[str], column: Column) -> Decoys:
    """For the first line of an address, of whatever country: its numbers, and the word that names the street."""
    parts = [
        part
        for run in regex.finditer(r"\b\d+\b", text)
        for part in _nonzero_digits(text, run.start() + (len(run[0]) > 3), run.end())
    ]
    if column.usable and (word := _STREET_NAME.search(text)) and word[0].lower() not in name:
        parts.append(_part(text, word.start(), word.end(), column.slot(word[0], _street_name, "street name")))
    return _by_place(parts)


def of_words(text: str, name: Set[str], column: Column) -> Decoys:
    """Other subjects' values, as often as the column has them."""
    found = list(regex.finditer(r"\S+", text))
    if len(found) == 1 or not (column.recombines or any(word[0].lower() in name for word in found)):
        return _by_place([_part(text, 0, len(text), column.slot(text, str, "whole"))])

    def word_at(at: int) -> Callable[[str], str | None]:
        return lambda value: value.split()[at] if len(value.split()) == len(found) else None

    return _by_place(
        [
            _part(text, word.start(), word.end(), column.slot(word[0], word_at(at), (at, len(found))))
            for at, word in enumerate(found)
            if word[0].lower() not in name
        ]
    )


def from_lists(text: str, name: Set[str], lists: Sequence[Sequence[str]]) -> Decoys:
    found = list(regex.finditer(r"\S+" if len(lists) > 1 else r".+", text))
    parts = [
        _part(text, word.start(), word.end(), Slot.uniform([_cased(each, word[0]) for each in options], word[0]))
        for word, options in zip(found[: len(lists) - 1] + found[-1:], lists, strict=True)
        if word[0].lower() not in name
    ]
    return replace(_by_place(parts), rough=True)


def supplied(text: str, decoys: Sequence[str]) -> Decoys:
    slot = Slot.uniform(sorted({*decoys, text}), text)
    return Decoys(
        [slot], lambda mention: lambda choice: mention if choice[0] == slot.truth else slot.options[choice[0]]
    )


def _cased(option: str, like: str) -> str:
    return option.capitalize() if like[0].isupper() else option


def _first_word(email: str) -> str | None:
    return next(iter(regex.findall(r"\p{L}{4,}", email.partition("@")[0])), None)


def _domain(email: str) -> str:
    return email.partition("@")[2]


def _street(address: str) -> str | None:
    return next((match["street"].strip() for match in STREET.finditer(address) if match["street"]), None)


def _street_name(address: str) -> str | None:
    return word[0] if (word := _STREET_NAME.search(address)) else None


def _is_hexadecimal(key: str) -> bool:
    return len(key) >= 8 and set(key) <= set(string.hexdigits)


def _follows_from(letters: str, name: Set[str]) -> bool:
    letters = letters.lower()
    return any(part.startswith(letters) for part in name) or set(letters) <= {part[0] for part in name}


def _free_places(text: str, name: Set[str], has_column: bool) -> list[int]:
    """The places that may be redrawn: digits, and letters that spell no word. Capitals count only with a column."""
    places: list[int] = []
    for run in regex.finditer(r"\d+|[A-Za-z]+", text):
        is_word = len(run[0]) > 2 and not (has_column and run[0].isupper())
        is_prefix = run.start() == 0 and not has_column
        if run[0].isdigit() or not (is_word or is_prefix or _follows_from(run[0], name)):
            start = len(squashed(text[: run.start()]))
            places += range(start, start + len(run[0]))
    return places


def _digits_in_a_name(text: str, start: int, end: int) -> list[Part]:
    """The digits in "anna1984" are likely a year, of which the century and decade are no secret."""
    first = start + 3 * bool(regex.fullmatch(r"(?:19|20)\d\d", text[start:end]))
    return [
        _part(text, at, at + 1, Slot.uniform(list(string.digits[at == start :]), text[at])) for at in range(first, end)
    ]


def _nonzero_digits(text: str, start: int, end: int) -> list[Part]:
    digits = list(string.digits[1:])
    return [_part(text, at, at + 1, Slot.uniform(digits, text[at])) for at in range(start, end) if text[at] in digits]


def _part(text: str, start: int, end: int, slot: Slot) -> Part:
    return len(squashed(text[:start])), len(squashed(text[:end])), slot


def _check_digits(key: str) -> dict[int, Callable[[str], str]]:
    """By place, how to compute the check digits of a valid card number or IBAN."""
    if key.isdigit() and len(key) >= _SHORTEST_CARD_NUMBER and _luhn(key) == key[-1]:
        return {len(key) - 1: _luhn}
    if regex.fullmatch(r"[a-z]{2}\d\d[a-z\d]{11,30}", key) and _iban(key) == key[2:4]:
        return {2: lambda drawn: _iban(drawn)[0], 3: lambda drawn: _iban(drawn)[1]}
    return {}


def _luhn(key: str) -> str:
    total = sum(sum(divmod(int(digit) * (2 - at % 2), 10)) for at, digit in enumerate(reversed(key[:-1])))
    return str(-total % 10)


def _iban(key: str) -> str:
    return f"{98 - int(''.join(str(int(char, 36)) for char in key[4:] + key[:2] + '00')) % 97:02}"


def _by_place(parts: Sequence[Part], checked: dict[int, Callable[[str], str]] | None = None) -> Decoys:
    """Decoys that replace these parts, and compute the `checked` digits anew.

    Places count letters and digits only, so they hold for "721-625-3765" and "7216253765" alike.
    """
    parts = sorted((part for part in parts if len(part[2].options) > 1 and part[1] > part[0]), key=lambda part: part[0])

    def spelled_as(mention: str) -> Spelling:
        places = [at for at, char in enumerate(mention) if char.isalnum()]

        def spell(choice: Choice) -> str:
            chars = list(mention)
            for (start, end, slot), option in zip(parts, choice, strict=True):
                if option != slot.truth:
                    first, last, text = places[start], places[end - 1], slot.options[option]
                    is_capital = len(text) == 1 and mention[first].isupper()
                    chars[first : last + 1] = [text.upper() if is_capital else text, *[""] * (last - first)]
            for place, compute in (checked or {}).items():
                chars[places[place]] = compute(squashed("".join(chars)))
            return "".join(chars)

        return spell

    return Decoys([slot for _, _, slot in parts], spelled_as)
