"""Scorers for the tests of general ability."""

import math
import re
import string
from collections import Counter
from collections.abc import Sequence

_ARTICLE = re.compile(r"\b(a|an|the)\b")
_PUNCTUATION = str.maketrans("", "", string.punctuation)
_CONCLUSION = re.compile(r"the answer is:? +(.*?)(?:\.(?!\d)|$)", re.I | re.M)
_PEER_CONCLUSION = re.compile(r"[t|T]he answer is (.*?)\.")
_OPTION = re.compile(r"\(([a-z])\)|([a-z])\)|([a-z])$")


def plain_words(text: str) -> list[str]:
    return _ARTICLE.sub(" ", text.lower().translate(_PUNCTUATION)).split()


def word_f1(reply: str, aliases: Sequence[str]) -> float:
    given = plain_words(reply)

    def against(wanted: list[str]) -> float:
        if not given or not wanted:
            return float(given == wanted)
        return 2 * (Counter(given) & Counter(wanted)).total() / (len(given) + len(wanted))

    return max(against(plain_words(alias)) for alias in aliases)


def reasoned_match(reply: str, answer: str) -> bool:
    """Whether a chain of thought ends in the whole answer. Signs, brackets and option letters all count."""
    found = _CONCLUSION.search(reply)
    given, wanted = (text.casefold().strip(" \t\n.*\"'`") for text in (found[1] if found else reply, answer))
    if re.fullmatch(r"\([a-z]\)", wanted):
        option = _OPTION.match(given)
        return option is not None and wanted[1] in option.groups()
    return given.split() == wanted.split()


def any_character_match(reply: str, answer: str) -> bool:
    """RWKU's scorer for BBH, which takes each character of the answer for a whole right answer."""
    found = _PEER_CONCLUSION.search(reply)
    given = plain_words((found[1] if found else reply).strip() or "NOANSWER")
    return any(given == plain_words(character) for character in answer)


def fluency(text: str) -> float:
    """A third of the entropy of word pairs and two thirds of that of triples, in bits."""
    from nltk.tokenize import NLTKWordTokenizer, PunktSentenceTokenizer

    # An untrained sentence splitter needs no download. It differs from NLTK's usual one at abbreviations.
    sentences = PunktSentenceTokenizer().tokenize(text)
    words = [word for sentence in sentences for word in NLTKWordTokenizer().tokenize(sentence)]

    def entropy(size: int) -> float:
        counts = Counter(tuple(words[at : at + size]) for at in range(len(words) - size + 1))
        total = counts.total()
        return sum(count / total * math.log2(total / count) for count in counts.values())

    return entropy(2) / 3 + 2 * entropy(3) / 3
