"""People's names, and the other ways in which they are written: with initials, nicknames, transliterations or typos."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import cache, lru_cache

from nicknames import NickNamer
from rapidfuzz.distance import OSA

from remnant.kinds.keys import PARTICLES, SUFFIXES, TITLES
from remnant.kinds.text import Text

# A couple may share a surname: "Mira and Ben Voss".
_BETWEEN = PARTICLES | {"and", "und", "et"}
# Between the parts of a name in JSON or a form: "first_name": "Mia", "last_name": "Li".
NAME_LABEL = re.compile(r"(?i)\b(?=[fglms])(?:first|given|fore|middle|last|family|sur)\\?[_ -]?name\b")
_SHORTEST_WITH_TYPO = 4
_FARTHEST = 3
# "Mr Smith" says nothing where more people than this could be meant.
_MOST_MEANT = 20


def in_spoken_order(name: str) -> str:
    """As "Mira Voss" for "Voss, Mira"."""
    last, _, first = (part.strip() for part in name.partition(","))
    return f"{first} {last}" if first and "," not in first and first.lower().strip(".") not in SUFFIXES else name


@lru_cache(maxsize=1 << 16)
def _skeleton(word: str) -> str:
    """What transliterations agree on: Müller and Mueller, Åse and Aase, Yuri and Iurii, Aleksandr and Alexandr."""
    word = re.sub("(?<=[aou])e", "", word).replace("ks", "x").replace("kh", "h").replace("ph", "f").replace("y", "i")
    return re.sub(r"(.)\1", r"\1", word)


@cache
def _nicknames() -> NickNamer:
    return NickNamer()


def _shortened(word: str) -> set[str]:
    """Two words that are one typo apart have one of these in common."""
    return {word, *(word[:at] + word[at + 1 :] for at in range(len(word)))}


class SimilarNames:
    """Finds what may be a person's name, by her first name and a later one. One of the two may be inexact."""

    def __init__(self, names: Iterable[tuple[int, list[str]]]) -> None:
        self._bearers: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._near: dict[str, list[str]] = defaultdict(list)
        vocabulary: set[str] = set()
        for person, words in names:
            if len(words) < 2 or not "".join(words).isalpha():
                continue
            # O'Brien is also written OBrien, and Anne-Marie Annemarie.
            later = {word for word in words[1:-1] if len(word) > 1 and word not in PARTICLES}
            later |= {words[-1], "".join(words[1:]), "".join(words[-2:]) if len(words) > 2 else words[-1]}
            firsts = {words[0], "".join(words[:2]) if len(words) > 2 else words[0]}
            vocabulary |= later | firsts
            pairs = {(_skeleton(first), _skeleton(last)) for first in firsts for last in later}
            for pair in pairs | {(f"{words[0][0]}.", _skeleton(words[-1])), ("title.", _skeleton(words[-1]))}:
                self._bearers[pair].append(person)
        self._known = set(map(_skeleton, vocabulary))
        for word in vocabulary:
            for short in _shortened(word) if len(word) >= _SHORTEST_WITH_TYPO else ():
                self._near[short].append(word)
        self._readings = lru_cache(maxsize=1 << 16)(self._read)

    def _read(self, word: str, is_capitalised: bool) -> Collection[str]:
        """The known names that a word could stand for."""
        others = {word} | _nicknames().canonicals_of(word) | _nicknames().nicknames_of(word)
        if is_capitalised and len(word) < 40:
            near = (known for short in _shortened(word) for known in self._near.get(short, ()))
            others |= {known for known in near if OSA.distance(word, known) <= 1}
        return tuple(self._known.intersection(map(_skeleton, others)))

    def found_in(self, text: Text, taken: Collection[int] = ()) -> Iterator[tuple[range, list[int]]]:
        """Each run of tokens that is like a name, and who bears it. Tokens that are `taken` belong to another name."""
        for at, word in enumerate(map(_skeleton, text.words)):
            if word not in self._known or at in taken:
                continue
            for other in _neighbours(text, at):
                tokens = range(min(at, other), max(at, other) + 1)
                if other in taken:
                    continue
                beside, is_capitalised = text.words[other], not text.written[other].islower()
                for reading in self._readings(beside, is_capitalised):
                    pairs = [(reading, word) if other < at else (word, reading)]
                    pairs += [pairs[0][::-1]] if len(tokens) == 2 and is_capitalised else []
                    yield from ((tokens, self._bearers[pair]) for pair in pairs if pair in self._bearers)
                is_initial = len(beside) == 1 and is_capitalised and (other < at or "," in text.gaps[other])
                if (is_initial or (beside in TITLES and other == at - 1)) and not text.written[at].islower():
                    bearers = self._bearers.get((f"{beside}." if is_initial else "title.", word), [])
                    if 0 < len(bearers) <= _MOST_MEANT:
                        yield tokens, bearers


def _neighbours(text: Text, at: int) -> Iterator[int]:
    """The tokens that could belong to one name with this one. Only middle names and initials may stand between."""
    for step in (-1, 1):
        for other in range(at + step, at + step * (_FARTHEST + 1), step):
            if not 0 <= other < len(text.words) or not text.words[other].isalpha():
                break
            if ends_sentence(text, max(other, other - step)):
                break
            yield other
            if text.written[other].islower() and len(text.words[other]) > 1 and text.words[other] not in _BETWEEN:
                break


def ends_sentence(text: Text, at: int) -> bool:
    """Whether a sentence ends just before this token. The full stop of an initial or a title ends none."""
    before = text.words[at - 1]
    return bool(re.search(r"[.!?]\s", text.gaps[at])) and len(before) > 1 and before not in TITLES
