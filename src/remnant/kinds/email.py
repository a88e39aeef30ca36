"""Email addresses."""

import string
from collections.abc import Iterable, Sequence, Set

import regex

from remnant.kinds.decoys import Decoys, Part, Slot, Surroundings, by_place, follows_from, part_at
from remnant.kinds.keys import key_of
from remnant.kinds.kind import Fit, Kind, Sign, mostly_like
from remnant.kinds.text import Span, Text


class Email(Kind):
    name, label = "email", "email address"
    identifies = is_personal = True
    form = regex.compile(r"(?<![\w.+\\-])[\w.+\\-]{1,64}@[\w-]+(?:\.[\w-]+)+")

    def fit(self, cells: Sequence[str], *, is_named: bool) -> Fit:
        return Fit.UNMISTAKABLE if mostly_like(cells, r"[^@]{1,100}@[\w-]+\.\S+(?:[;,] ?\S+@\S+)*") else Fit.NONE

    def parts(self, cell: str) -> list[str]:
        return self.stored_keys(cell) or [cell]

    def keys(self, value: str) -> list[str]:
        return [value.lower() if "@" in value else key_of(value)]

    def anchor(self, value: str, key: str) -> str | None:
        return None if "@" in key else key

    def keys_in(self, text: Text) -> Iterable[tuple[str, Span]]:
        return text.emails

    def sign(self, value: str) -> Sign | None:
        return "strong" if "@" in value else None

    def stored_keys(self, cell: str) -> list[str]:
        return [email for email, _ in Text(cell).emails]

    def sort(self, value: str, name: Set[str]) -> bool:
        return bool(_own_words(value, name))

    def redraw(self, value: str, around: Surroundings) -> Decoys:
        (local, _, domain), column = value.partition("@"), around.column
        if not domain:
            return super().redraw(value, around)
        parts = [part for run in regex.finditer(r"\d+", local) for part in _digits_in_a_name(value, *run.span())]
        if column.usable:
            parts += [
                part_at(value, word.start(), word.end(), column.slot(word[0], _first_word, "user"))
                for word in _own_words(value, around.name)
            ]
            parts.append(part_at(value, len(local) + 1, len(value), column.slot(domain, _domain, "domain")))
        return by_place(value, parts)


def _own_words(email: str, name: Set[str]) -> list[regex.Match]:
    """The words before the @ that do not follow from the name."""
    return [
        word
        for word in regex.finditer(r"\p{L}{4,}", email.partition("@")[0])
        if not follows_from(word[0], name) and not any(part in word[0].lower() for part in name if len(part) > 2)
    ]


def _first_word(email: str) -> str | None:
    return next(iter(regex.findall(r"\p{L}{4,}", email.partition("@")[0])), None)


def _domain(email: str) -> str:
    return email.partition("@")[2]


def _digits_in_a_name(text: str, start: int, end: int) -> list[Part]:
    """The digits in "anna1984" are likely a year, of which the century and decade are no secret."""
    first = start + 3 * bool(regex.fullmatch(r"(?:19|20)\d\d", text[start:end]))
    return [
        part_at(text, at, at + 1, Slot.uniform(list(string.digits[at == start :]), text[at]))
        for at in range(first, end)
    ]
