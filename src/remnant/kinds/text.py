"""A text as words and digit runs in plain ASCII, so that a value is found whatever its case, accents and separators."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Generic, TypeVar

import regex

from remnant.core.words import folded
from remnant.kinds.escapes import Edit, escapes_in, may_have_escapes, tags_in
from remnant.kinds.speech import has_spaced_address, spoken_in

Span = tuple[int, int]
Found = TypeVar("Found")
_MOST_REMEMBERED = 1 << 18
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}"
# Scripts that put no space after a name have a token for each character.
_TOKEN = regex.compile(rf"([{_UNSPACED}]\p{{M}}*|(?:[^\P{{L}}{_UNSPACED}]\p{{M}}*)+|\d+)")
_ASCII_TOKEN = re.compile(r"([A-Za-z]+|[0-9]+)")
_SPELLED_NUMBER = re.compile(r"(?<![\d.,])\d(?:[ ,-]{1,2}\d(?!\d)){2,}")
_NUMBER = re.compile(r"(?<![A-Za-z\d])(?<!\d[.,])(\d{1,3}(?:,\d{3})+(?!\d)|\d+)(\.\d+)?+(?![A-Za-z\d])")


def number_key(text: str) -> str | None:
    """The same for 417, 00417 and 417.0. None if the text is not a plain number."""
    match = _NUMBER.fullmatch(text)
    return _number_key(match) if match else None


def _number_key(match: re.Match[str]) -> str:
    return (match[1].replace(",", "").lstrip("0") or "0") + (match[2] or "").rstrip("0").rstrip(".")


class Text:
    """`plain` is the source after its `edits`, which by default undo its escapes. Spans are places in `plain`."""

    def __init__(self, source: str, edits: Iterable[Edit] | None = None, read_from: "Text | None" = None) -> None:
        self.is_spoken, self._read_from = False, read_from
        # For each edit, where it ends in `plain`, and how many characters all edits so far have saved.
        self._ends, self._saved = [0], [0]
        pieces, done = list[str](), 0
        for start, end, plain in escapes_in(source) if edits is None else edits:
            pieces += source[done:start], plain
            self._saved.append(self._saved[-1] + end - start - len(plain))
            self._ends.append((done := end) - self._saved[-1])
        self.plain = "".join([*pieces, source[done:]]) if pieces else source
        is_ascii = self.plain.isascii()
        self._parts: list[str] = (_ASCII_TOKEN if is_ascii else _TOKEN).split(self.plain)
        self.written, self.gaps = self._parts[1::2], self._parts[::2]
        self.words = list(map(str.lower if is_ascii else folded, self.written))
        self.joined = "".join(self.words)
        self._starts = list(accumulate(map(len, self.words), initial=0))

    @property
    def readings(self) -> list["Text"]:
        """Itself, and then itself without tags and with speech in writing, where those differ. Each is searched."""
        return [self, *self._other_readings]

    @cached_property
    def _other_readings(self) -> list["Text"]:
        others = [Text(self.plain, tags, self)] if (tags := tags_in(self.plain)) else []
        last = others[0] if others else self
        if (runs := spoken_in(last.plain, last.words, last.gaps)) or has_spaced_address(last.plain):
            others.append(Text(last.plain, sorted((*last.span(tokens), new) for tokens, new in runs), last))
            others[-1].is_spoken = True
        return others

    def in_first_reading(self, span: Span) -> Span:
        return self._read_from.in_first_reading(self.in_source(span)) if self._read_from else span

    def in_source(self, span: Span) -> Span:
        start, end = (at + self._saved[bisect_right(self._ends, at) - 1] for at in span)
        return start, end

    def tokens_at(self, start: int, end: int) -> range | None:
        """The tokens that make up this part of `joined`, with any zeros before it. None if it cuts through one."""
        first, after = bisect_right(self._starts, start) - 1, bisect_left(self._starts, end)
        if self._starts[after] != end or self.joined[self._starts[first] : start].strip("0"):
            return None
        return range(first, after)

    def token_ending(self, end: int) -> int | None:
        after = bisect_left(self._starts, end)
        return after - 1 if self._starts[after] == end else None

    def ends_of(self, key: str) -> Iterator[int]:
        at = self.joined.find(key)
        while key and at >= 0:
            yield at + len(key)
            at = self.joined.find(key, at + 1)

    def is_one_value(self, tokens: range) -> bool:
        """Whether the tokens stand close together, and are not a part of a longer code such as A1234B."""
        if any(len(self.gaps[at]) > 4 for at in tokens[1:]):
            return False
        return not self._glued(tokens.start) and not self._glued(tokens.stop)

    def _glued(self, at: int) -> bool:
        return 0 < at < len(self.words) and not self.gaps[at] and (self.written[at - 1] + self.written[at]).isascii()

    def span(self, tokens: range) -> Span:
        return self._offsets[2 * tokens.start], self._offsets[2 * tokens.stop - 1]

    def tokens_in(self, span: Span) -> range:
        """Those that the span touches."""
        return range(bisect_right(self._offsets, span[0]) // 2, (bisect_left(self._offsets, span[1]) + 1) // 2)

    def as_written(self, tokens: range) -> str:
        return "".join(self._parts[2 * tokens.start + 1 : 2 * tokens.stop])

    @cached_property
    def _offsets(self) -> list[int]:
        return list(accumulate(map(len, self._parts)))

    @cached_property
    def numbers(self) -> list[tuple[str, Span]]:
        """Also those that are given a digit at a time."""
        found = [(_number_key(match), match.span()) for match in _NUMBER.finditer(self.plain)]
        spelled = _SPELLED_NUMBER.finditer(self.plain) if len(found) > 2 else ()
        return found + [(squashed(match[0]).lstrip("0"), match.span()) for match in spelled]


class Lookup(Generic[Found]):
    """Finds the few words of a text for which `read` gives something, without a call for each of the others."""

    def __init__(self, read: Callable[[str], Found | None]) -> None:
        self._read, self._others = read, set[str]()
        self._found: dict[str, Found] = {}

    def __call__(self, words: Sequence[str]) -> list[tuple[int, Found]]:
        """Each with its place."""
        if len(self._others) + len(self._found) > _MOST_REMEMBERED:
            self._others, self._found = set(), {}
        for word in (rare := set(words) - self._others).difference(self._found):
            if found := not word.isdigit() and self._read(word):
                self._found[word] = found
            else:
                self._others.add(word)
                rare.remove(word)
        return [(at, self._found[word]) for at, word in enumerate(words) if word in rare] if rare else []


def normalised(value: str) -> str:
    """A table's cell, read as a text is."""
    return Text(value).plain if may_have_escapes(value) else value


def squashed(text: str) -> str:
    """The text's letters and digits in lower case, one character for each, so that places can be counted."""
    return "".join(char.lower()[0] for char in text if char.isalnum())


# One prompt or reply is searched for many values.
parsed = lru_cache(maxsize=256)(Text)
