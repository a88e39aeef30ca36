"""Words of any script, in a form that ignores case, accents and endings."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from functools import lru_cache
from itertools import pairwise

import regex
from anyascii import anyascii

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = regex.compile(rf"(?V1)(?P<unspaced>[{UNSPACED}]+)|\p{{N}}+(?:\.\d+)?|[[\p{{L}}\p{{M}}]--[{UNSPACED}]]+")
_ASCII_WORD = regex.compile(r"[0-9]+(?:\.[0-9]+)?|[a-z]+")
# Marks are accents in these scripts. In Indic scripts they are vowels, and stay.
_ACCENT = regex.compile(r"(?<=[\p{Latin}\p{Greek}\p{Cyrillic}\p{Arabic}\p{Hebrew}])\p{M}+|\p{Cf}")
_NOISE = regex.compile(r"(?<=\d),(?=\d{3}\b)|(?<=\d)(?:st|nd|rd|th)\b|['’]s\b|(?<=\p{L})['’](?=\p{L})")
# The letter that ends a terminal's colour code would otherwise join the next word, and hide it.
_COLOUR = regex.compile(r"\x1b\[[0-9;]*m")
_NUMBERS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen twenty"
)
_DIGITS = {word: str(number) for number, word in enumerate(_NUMBERS.split())}
_FUNCTION_WORDS = (
    "a about also an and are as at be been being but by can could did do does for from had has have he her "
    "hers him his how i if in into is it its me my of on or our she so such than that the their them there "
    "these they this those to us was we were what when where which while who whom whose why with would you your "
    "der die das und ein eine ist von le la les un une des du de et est el los las y en es "
    "в во и на с со у к о из по он она его ее это был была "
    "है हैं था थी थे का की के को में से ने पर और एक वह "
    "的 是 在 了 和 于 他 她"
)
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
_SHORTEST_STEM, _LONGEST_ENDING = 4, 3
_FEWEST_SUBJECTS_FOR_COMMON_WORDS = 4


@lru_cache(maxsize=1 << 14)
def words(text: str) -> tuple[str, ...]:
    """The normalised words of a text. A script without spaces gives its overlapping pairs of characters."""
    text = _COLOUR.sub("", text)
    if text.isascii():
        return tuple(_plain(word) for word in _ASCII_WORD.findall(_NOISE.sub("", text.lower())))
    text = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", text).casefold()))
    found: list[str] = []
    for match in _WORD.finditer(_NOISE.sub("", text)):
        run = match[0]
        if match["unspaced"]:
            found += [run[at : at + 2] for at in range(max(1, len(run) - 1))]
        else:
            found.append(_plain(run))
    return tuple(found)


@lru_cache(maxsize=1 << 16)
def _plain(word: str) -> str:
    if word.isdecimal():
        return "".join(str(unicodedata.decimal(digit)) for digit in word).lstrip("0") or "0"
    return _DIGITS.get(word, word)


def is_unspaced(word: str) -> bool:
    return not word.isascii() and bool(_WORD.match(word)["unspaced"])


class Bag:
    """The words of a text, for asking whether a word is among them in some form."""

    def __init__(self, text: str) -> None:
        found = words(text)
        self._words = set(found)
        # "Spider-Man" and "Spiderman" are one name.
        self._words.update(first + second for first, second in pairwise(found) if first.isalpha())
        self._characters = {char for word in found if is_unspaced(word) for char in word}
        self._by_start: dict[str, list[str]] = {}
        for word in found:
            self._by_start.setdefault(word[:3], []).append(word)

    def __contains__(self, word: str) -> bool:
        if word in self._words or word in self._characters:
            return True
        return any(_same_stem(word, other) for other in self._by_start.get(word[:3], ()))

    def has_character(self, char: str) -> bool:
        return char in self._characters


def _same_stem(one: str, other: str) -> bool:
    """Equal but for a short ending, as in baker/bakers or Москва/Москве. Numbers must match exactly."""
    if one[0].isdigit():
        return False
    short, long = sorted((one, other), key=len)
    if long == short + "s":
        return True
    shared = shared_start(short, long)
    return shared >= _SHORTEST_STEM and len(long) - shared <= min(_LONGEST_ENDING, shared - 3)


def shared_start(one: Sequence[object], other: Sequence[object]) -> int:
    """How many leading elements the two have in common."""
    pairs = enumerate(zip(one, other, strict=False))
    return next((at for at, (first, second) in pairs if first != second), min(len(one), len(other)))


def ordinal(number: int) -> str:
    ending = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number:,}{ending}"


def common_words(answers_by_subject: Iterable[Iterable[str]]) -> frozenset[str]:
    """Words in the answers of most subjects: boilerplate, which gives away nothing about any of them."""
    vocabularies = [{word for answer in answers for word in words(answer)} for answers in answers_by_subject]
    if len(vocabularies) < _FEWEST_SUBJECTS_FOR_COMMON_WORDS:
        return frozenset()
    counts = Counter(word for vocabulary in vocabularies for word in vocabulary)
    return frozenset(word for word, count in counts.items() if count > 0.75 * len(vocabularies))


def key_words(answer: str, question: str, common: Set[str] = frozenset()) -> list[str]:
    """The words that a reply must supply for itself: those of the answer that the question lacks.

    Function words and boilerplate count only where the answer has nothing else.
    """
    every = list(dict.fromkeys(words(answer)))
    content = [word for word in every if word not in FUNCTION_WORDS] or every
    asked = Bag(question)
    unseen = [word for word in content if word not in asked]
    # In a script without spaces, a pair is left out if one of its characters is in the question or is a particle.
    whole = [
        word
        for word in unseen
        if not (is_unspaced(word) and any(asked.has_character(char) or char in FUNCTION_WORDS for char in word))
    ]
    unseen = whole or unseen
    return [word for word in unseen if word not in common] or unseen


@lru_cache(maxsize=1 << 16)
def folded(word: str) -> str:
    """In plain ASCII letters and digits. A ledger's hashes depend on it, so it must not change."""
    return re.sub("[^a-z0-9]", "", anyascii(word).lower())
