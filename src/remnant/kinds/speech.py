"""Digits, letters and signs that are spoken or spelled out, as in "five oh three" and "mira at example dot org"."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache

from remnant.kinds.languages import LANGUAGES, month_numbers, number_words, parts_of_numbers, plain_words, words_for

_SAID = {word: sign for each in LANGUAGES.values() for sign, own in each["said"].items() for word in plain_words(own)}
_TIMES = {"twice": 2, "thrice": 3}
_MOST_WORDS_OF_A_NUMBER = 7
# Each word has a role: a digit, a letter, a number word, a word of the spelling alphabet, one that sounds like a digit
# or a letter, "double", a month, a joiner, "at", "dot", another sign, or a space for none. "One" and "for" are everyday
# words, so only a run of such words is read as a value.
_RUN = re.compile(r"[dlnwhxm](?:j*[dlnwhxm]){2,}")
_IS_SPOKEN = re.compile(r"[nwx]|[dl]{2}h[dl]|[dl]h[dl]{2}")
_SPACED_AT = re.compile(r"@(?:\s|(?<=\s@)[\w-]+\.\w|(?<=[(\[{]@))")


@lru_cache(maxsize=1 << 16)
def _role(word: str) -> str:
    if word.isdigit() or len(word) == 1:
        return "d" if word.isdigit() else "l"
    if sign := _SAID.get(word):
        return "x" if sign in _TIMES else "h" if sign.isalnum() else sign if sign in "@." else "s"
    if word in words_for("joiners") and word not in number_words():
        return "j"
    if word in number_words() or word in parts_of_numbers():
        return "n"
    return "m" if word in month_numbers() else "w" if word in words_for("alphabet") else " "


@cache
def _telling_words() -> frozenset[str]:
    """A text that has none of these has no speech to write down."""
    signs = (word for word, sign in _SAID.items() if sign in ("@", ".", "0", "z", *_TIMES))
    return frozenset((*number_words(), *words_for("alphabet"), *signs))


def spoken_in(plain: str, words: Sequence[str], gaps: Sequence[str]) -> list[tuple[range, str]]:
    """Runs of tokens, each with what it would be in writing. `gaps` has the text before each token."""
    if _telling_words().isdisjoint(words):
        return []
    roles, found = "".join(map(_role, words)), list[tuple[range, str]]()
    for run in _RUN.finditer(roles):
        if _IS_SPOKEN.search(run[0]):
            found += _written(words, gaps, roles, range(*run.span()))
    return found + (
        [(range(at, at + 1), _SAID[words[at]]) for at, role in enumerate(roles) if role in "@.s"]
        if _has_spoken_address(plain, roles, gaps)
        else []
    )


def _has_spoken_address(plain: str, roles: str, gaps: Sequence[str]) -> bool:
    if "@" in plain and "." in roles:
        return True
    at = roles.find("@")
    while at >= 0:
        if "." in roles[at : at + 20] or any(gap in (".", " . ") for gap in gaps[at + 2 : at + 5]):
            return True
        at = roles.find("@", at + 1)
    return False


def has_spaced_address(plain: str) -> bool:
    """As in "mira @ example.org", which is read as speech though no word of it changes."""
    return "@" in plain and bool(_SPACED_AT.search(plain))


def _written(words: Sequence[str], gaps: Sequence[str], roles: str, run: range) -> Iterator[tuple[range, str]]:
    at, times = run.start, 1
    while at < run.stop:
        word, role, end = words[at], roles[at], at + 1
        beside = roles[max(run.start, at - 1) : at] + roles[end : min(end + 1, run.stop)]
        if role == "x":
            yield range(at, end), ""
            at, times = end, _TIMES[_SAID[word]]
            continue
        # "Sixty, one" is two numbers.
        stop = next((other for other in range(end, min(run.stop, end + 20)) if "," in gaps[other]), run.stop)
        if role in "nh" and (number := _number_at(words, at, stop)):
            word, end = str(number[0]), number[1]
        elif role == "w" or (role == "m" and word in words_for("alphabet") and beside.strip("dnjh")):
            word = word[0]
        elif role == "h" or (word == "o" and not beside.strip("dnxh")):
            word = _SAID.get(word, "0")
        if word != words[at] or times > 1:
            yield range(at, end), " ".join([word] * times)
        at, times = end, 1


def _number_at(words: Sequence[str], at: int, stop: int) -> tuple[int, int] | None:
    """The longest number that starts here, and the token after it. "Six hundred" and "twelve" make 612."""
    ends = range(min(stop, at + _MOST_WORDS_OF_A_NUMBER), at, -1)
    end = next((end for end in ends if "".join(words[at:end]) in number_words()), None)
    if end is None:
        return None
    number = number_words()["".join(words[at:end])]
    if number >= 100 and number % 100 == 0:
        rest = _number_at(words, end + (end < stop and words[end] in words_for("joiners")), stop)
        if rest and 0 < rest[0] < (1000 if number % 1000 == 0 else 100):
            return number + rest[0], rest[1]
    return number, end
