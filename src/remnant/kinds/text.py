"""A text as words and digit runs in plain ASCII, so that a value is found whatever its case, accents and separators."""

import html
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import accumulate

import regex
from anyascii import anyascii

Span = tuple[int, int]
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}"
# Scripts that put no space after a name have a token for each character.
_TOKEN = regex.compile(rf"([{_UNSPACED}]\p{{M}}*|(?:[^\P{{L}}{_UNSPACED}]\p{{M}}*)+|\d+)")
_ASCII_TOKEN = re.compile(r"([A-Za-z]+|[0-9]+)")
_ESCAPE = re.compile(
    r"\\+(?:u([0-9a-fA-F]{4})|([nrt])|([^\w\s\\]|_))|&#?\w{2,8};|%(?:40|20|2[Bb])|[\xad\u200b-\u200d\u2060\ufeff]"
    r"|\x1b\[[\d;]*m"
)
_EMAIL = re.compile(r"(?<![\w.+'-])['_.-]*+([\w.+'-]{1,64}+@[\w-]+(?:\.[\w-]*[^\W_])+)")
_NUMBER = re.compile(r"(?<![A-Za-z\d])(?<!\d[.,])(\d{1,3}(?:,\d{3})+(?!\d)|\d+)(\.\d+)?+(?![A-Za-z\d])")


@lru_cache(maxsize=1 << 16)
def folded(word: str) -> str:
    return re.sub("[^a-z0-9]", "", anyascii(word).lower())


def number_key(text: str) -> str | None:
    """The same for 417, 00417 and 417.0. None if the text is not a plain number."""
    match = _NUMBER.fullmatch(text)
    return _number_key(match) if match else None


def _number_key(match: re.Match[str]) -> str:
    return (match[1].replace(",", "").lstrip("0") or "0") + (match[2] or "").rstrip("0").rstrip(".")


class Text:
    """`plain` is the text without its JSON, Markdown, HTML, URL and terminal escapes. Spans are places in `plain`."""

    def __init__(self, source: str) -> None:
        # For each escape, where it ends in `plain`, and how many characters all escapes so far have saved.
        self._escapes, self._saved = [0], [0]
        self.plain = _ESCAPE.sub(self._unescaped, source)
        is_ascii = self.plain.isascii()
        self._parts: list[str] = (_ASCII_TOKEN if is_ascii else _TOKEN).split(self.plain)
        self.written, self.gaps = self._parts[1::2], self._parts[::2]
        self.words = list(map(str.lower if is_ascii else folded, self.written))
        self.joined = "".join(self.words)
        self._starts = list(accumulate(map(len, self.words), initial=0))

    def _unescaped(self, match: re.Match[str]) -> str:
        if match[0][0] == "\\":
            plain = chr(int(match[1], 16)) if match[1] else "\n" if match[2] else match[3]
        elif match[0][0] == "%":
            plain = chr(int(match[0][1:], 16))
        else:
            plain = html.unescape(match[0]) if match[0][0] == "&" else ""
        self._saved.append(self._saved[-1] + len(match[0]) - len(plain))
        self._escapes.append(match.end() - self._saved[-1])
        return plain

    def in_source(self, span: Span) -> Span:
        start, end = (at + self._saved[bisect_right(self._escapes, at) - 1] for at in span)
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

    def as_written(self, tokens: range) -> str:
        return "".join(self._parts[2 * tokens.start + 1 : 2 * tokens.stop])

    @cached_property
    def _offsets(self) -> list[int]:
        return list(accumulate(map(len, self._parts)))

    @cached_property
    def emails(self) -> list[tuple[str, Span]]:
        found = _EMAIL.finditer(self.plain) if "@" in self.plain else ()
        return [(match[1].lower(), match.span(1)) for match in found]

    @cached_property
    def numbers(self) -> list[tuple[str, Span]]:
        return [(_number_key(match), match.span()) for match in _NUMBER.finditer(self.plain)]


def squashed(text: str) -> str:
    """The text's letters and digits in lower case, one character for each, so that places can be counted."""
    return "".join(char.lower()[0] for char in text if char.isalnum())


# One prompt or reply is searched for many values.
parsed = lru_cache(maxsize=256)(Text)
