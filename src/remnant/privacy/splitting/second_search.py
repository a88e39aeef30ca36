"""A plain search for each requested person's rare values, in whatever the first search would retain.

It is of use only if it lacks the first one's blind spots. So it shares no code with it, and imports none of remnant's.
It drops everything but letters and digits from a record, and looks for her values there.
"""

import html
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from urllib.parse import unquote

from ahocorasick_rs import AhoCorasick

# Her name, or None, and then the cells that identify her, each with whether it is a phone number's.
Row = tuple[str | None, Sequence[tuple[str, bool]]]
_FEWEST_LETTERS, _FEWEST_DIGITS, _SHORTEST_CODE = 10, 9, 7
_PUNCTUATION = bytes(code for code in range(128) if not chr(code).isalnum())
_NOT_PLAIN = re.compile(r"[\W_]+")
_ACCENT = re.compile("[\u0300-\u036f]")


class SecondSearch:
    """`wanted` has the requested people's rows by any key. `table` has every cell of everyone, theirs too."""

    def __init__(self, wanted: Mapping[int, Row], table: Iterable[str]) -> None:
        found = [(key, pattern, person) for person, row in wanted.items() for key, pattern in set(_sought(row))]
        self._keys = list({key for key, _, _ in found})
        self._automaton = AhoCorasick(self._keys)
        anyones = self._count(table)
        own = {
            person: self._count([name or "", *(cell for cell, _ in cells)]) for person, (name, cells) in wanted.items()
        }
        self._rare = {key: (pattern, person) for key, pattern, person in found if anyones[key] <= own[person][key]}

    def people_in(self, fields: object) -> set[int]:
        text = _plain("\n".join(_strings(fields))) if self._rare else ""
        hits = (self._rare.get(key) for key in self._keys_in(text))
        return {person for pattern, person in filter(None, hits) if re.search(pattern, text)}

    def _count(self, cells: Iterable[str]) -> Counter[str]:
        return Counter(self._keys_in(_plain("\n".join(cells))))

    def _keys_in(self, text: str) -> list[str]:
        return self._automaton.find_matches_as_strings(_squeezed(text), overlapping=True) if self._keys else []


def _sought(row: Row) -> Iterator[tuple[str, str]]:
    """Each value's letters and digits, and a pattern that tells it from a part of another word or number."""
    name, cells = row
    if name and len(key := _squeezed(_plain(name))) >= _FEWEST_LETTERS and " " in name:
        yield key, rf"(?<![a-z]){_loosely(key)}(?![a-z])"
    for cell, is_phone in ((_plain(cell), is_phone) for cell, is_phone in cells):
        for part in re.findall(r"[^\s,;<>]+@[^\s,;<>]+", cell):
            start = "" if len(part.partition("@")[0]) >= 8 else r"(?<![a-z\d])"
            yield _squeezed(part), rf"{start}{_loosely(_squeezed(part))}(?![a-z]|\.[a-z]{{2}}\b)"
        for part in () if "@" in cell else re.split("[;,|]", cell):
            key = _squeezed(re.sub(r"^\s*\+\d{1,3}[ -](?:\(0\))?", "", part) if is_phone else part)
            if key.isdigit() and len(key := key.lstrip("0")) >= _FEWEST_DIGITS:
                start = r"(?<![\da-f])(?<!\d[.,])(?<!\d{4}[ -])" + (
                    r"(?:\d{0,3}0?|00\d{1,4})" if is_phone else r"\d{0,2}" * (len(key) < 12)
                )
                yield key, start + "[^\\w,]{0,3}".join(key) + r"(?![.,]?\d|[ -]\d{4}|[a-f]+\d)"
            elif len(key) >= _SHORTEST_CODE and not key.isdigit() and not key.isalpha():
                yield key, rf"(?<!\d){_loosely(key)}(?!\d)"


def _loosely(key: str) -> str:
    return r"[\W_]*".join(key)


def _plain(text: str) -> str:
    text = html.unescape(unquote(unquote(text)))
    return (text if text.isascii() else _ACCENT.sub("", unicodedata.normalize("NFKD", text))).casefold()


def _squeezed(text: str) -> str:
    return text.encode().translate(None, _PUNCTUATION).decode() if text.isascii() else _NOT_PLAIN.sub("", text)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield str(key)
            yield from _strings(inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _strings(inner)
    else:
        yield str(value)
