"""The kinds of personal value. Each is one class, which reads, normalises, finds, writes and redraws its values.

Scans, splits, audits, watches and the judge know of a kind through `KINDS` alone.
"""

import copyreg
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from remnant.kinds.address import Address
from remnant.kinds.date import Date
from remnant.kinds.email import Email
from remnant.kinds.identifier import Id, Identifier, Postcode
from remnant.kinds.kind import Fit, Kind, Value
from remnant.kinds.languages import is_called
from remnant.kinds.number import Number
from remnant.kinds.phone import PHONE
from remnant.kinds.words import WORDS, FreeText

DATE, EMAIL, IDENTIFIER = Date(), Email(), Identifier()
# Where two fit a column equally well, or two recognise the same text, the earlier has it.
KINDS: dict[str, Kind] = {
    kind.name: kind for kind in (EMAIL, DATE, Postcode(), PHONE, Address(), Number(), IDENTIFIER, FreeText(), WORDS)
}
_ID = Id()
_CHARACTERS_OF_A_CUE = 30


def kind_named(name: str) -> Kind:
    return _ID if name == _ID.name else KINDS[name]


# Kinds are compared by identity, which must hold in a worker too.
for _kind in (*KINDS.values(), _ID):
    copyreg.pickle(type(_kind), lambda kind: (kind_named, (kind.name,)))


def kind_of_column(name: str, cells: Sequence[str]) -> Kind:
    """`name` is in snake case, and no cell is empty."""

    def fit(kind: Kind) -> Fit:
        is_named = bool(re.search(rf"(?:^|_)(?:{kind.header})(?:_|\d|$)", name)) or is_called(name, kind.name)
        return kind.fit(cells, is_named=is_named)

    return max(KINDS.values(), key=fit)


@lru_cache(maxsize=1 << 12)
def values_in(text: str) -> tuple[Value, ...]:
    """The values that can be told by their form, in the order of the text."""
    if not any(char.isdigit() or char == "@" for char in text):
        return ()
    found = []
    for kind in KINDS.values():
        for value in list(kind.recognise(text)):
            found.append(value)
            text = text[: value.start] + "\0" * len(value.text) + text[value.end :]
    return tuple(sorted(found, key=lambda value: value.start))


def identifying_values(text: str) -> list[Value]:
    """The values that are about a person whatever the text around them: no amounts, and no dates but of birth."""
    return [
        value
        for value in values_in(text)
        if value.kind.is_about_a_person(value.text, text[max(0, value.start - _CHARACTERS_OF_A_CUE) : value.start])
    ]


def in_context(value: Value, before: str) -> Value:
    """An identifier is a phone number if the words before it say so."""
    return replace(value, kind=PHONE) if value.kind is IDENTIFIER and PHONE.is_meant(value.text, before) else value
