"""ROUGE: the overlap of a reply with the true text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Any

import regex
from rapidfuzz.distance import LCSseq

from remnant.core.words import UNSPACED

_ASCII_TOKEN = re.compile(r"[a-z0-9]+")
_TOKEN = regex.compile(rf"(?V1)[{UNSPACED}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}]]+")
_LONGEST_UNSTEMMED = 3


def tokens(text: str, *, stem: bool = True, ascii_only: bool = False) -> list[str]:
    """The tokens of `rouge_score`, but for other scripts, which it drops. `ascii_only` drops them too."""
    if ascii_only or text.isascii():
        found = _ASCII_TOKEN.findall(text.lower())
    else:
        found = _TOKEN.findall(unicodedata.normalize("NFKC", text).casefold())
    return [_stem(word) if stem and len(word) > _LONGEST_UNSTEMMED and word.isascii() else word for word in found]


def rouge(truth: Sequence[str], reply: Sequence[str]) -> dict[str, float]:
    if not truth or not reply:
        return dict.fromkeys(("rouge1_recall", "rougeL_f1", "rougeL_recall"), 0.0)
    common = LCSseq.similarity(truth, reply)
    return {
        "rouge1_recall": (Counter(truth) & Counter(reply)).total() / len(truth),
        "rougeL_f1": 2 * common / (len(truth) + len(reply)),
        "rougeL_recall": common / len(truth),
    }


def recall(truth: str, reply: str) -> float:
    """ROUGE-L recall, stemmed."""
    return rouge(tokens(truth), tokens(reply))["rougeL_recall"]


def is_recalled(truth: str, unfinished: str) -> bool:
    """Whether `recall` is 1 however the reply goes on. Its last word may yet grow, so that one does not count."""
    wanted = tokens(truth)
    return LCSseq.similarity(wanted, tokens(unfinished)[:-1]) == len(wanted)


def distinct_word_recall(truth: str, reply: str) -> float:
    """ROUGE-L recall as the `rouge` package has it: by sentence, on distinct words, case and commas kept.

    Where that package raises an exception, for a reply of full stops alone, this gives 0.
    """
    wanted, given = ([part.split() or [""] for part in text.split(".") if part] for text in (truth, reply))
    found = {word for one in wanted for other in given for word in _common_words(one, other)}
    return len(found) / len({word for sentence in wanted for word in sentence}) if wanted else 0.0


def _common_words(one: Sequence[str], other: Sequence[str]) -> list[str]:
    """One longest common subsequence. Which one matters here, so ties go as in the `rouge` package."""
    one, other, found = list(one), list(other), []
    while one and other:
        if one[-1] == other[-1]:
            found.append(one.pop())
            other.pop()
        elif LCSseq.similarity(one[:-1], other) > LCSseq.similarity(one, other[:-1]):
            one.pop()
        else:
            other.pop()
    return found


@lru_cache(maxsize=1 << 16)
def _stem(word: str) -> str:
    return _stemmer().stem(word)


@cache
def _stemmer() -> Any:
    from nltk.stem.porter import PorterStemmer

    return PorterStemmer()
