"""Whose names a text has: whole, inflected, misspelt, after a title, or a word at a time."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain

from nicknames import NickNamer
from rapidfuzz.distance import OSA, Indel
from rapidfuzz.process import extractOne

from remnant.data.people.signs import APART, Sign, rarity
from remnant.data.people.table import Person
from remnant.kinds.keys import PARTICLES, name_words
from remnant.kinds.languages import words_for
from remnant.kinds.text import Lookup, Span, Text, normalised

_TITLES, _ENDINGS = words_for("titles"), tuple(words_for("endings"))
# A couple may share a surname: "Mira and Ben Voss".
_BETWEEN = PARTICLES | {"and", "und", "et", "en", "ter", "ten", "het", "das", "do", "zu", "des"}
_SHORTEST_WITH_TYPO, _FARTHEST, _LONGEST = 4, 3, 40
# Two short words in lower case, such as "bill may", are more likely words than a variant of a name.
_FEWEST_LETTERS_IN_LOWER_CASE = 8
# "Mr Smith" says nothing where more people than this could be meant.
_MOST_MEANT = 20
# How many first names and surnames there are to choose from, however small the table is.
_CHOICES = (256, 1024)
# What a word loses, in bits, if it is only like hers, is half of another name, or may be an everyday word.
_INEXACT, _IN_ANOTHER_NAME, _SHORT_IN_LOWER_CASE, _LONG_IN_LOWER_CASE = 4, 5, 3, 1
_ALIKE = 0.7
_UMLAUT, _DOUBLED, _SILENT = re.compile("(?<=[aou])e"), re.compile(r"(.)(?=\1)"), re.compile("(?<=[tg])h|e$")
_DROPPED = re.compile("(?<=..)[aeiouy]$|(?<=..)i?e(?=[klc]$)")
_SOUNDS = str.maketrans("vwcqzdbeiou", "ffkkstpaaaa")


@lru_cache(maxsize=1 << 16)
def _skeleton(word: str) -> str:
    """What transliterations agree on: Müller and Mueller, Åse and Aase, Yuri and Iurii, Aleksandr and Alexandr."""
    word = _UMLAUT.sub("", word).replace("ks", "x").replace("kh", "h").replace("ph", "f").replace("y", "i")
    return _DOUBLED.sub("", word)


def _stems(name: str) -> set[str]:
    """What is left of a name before an ending: Anna gives Ann-y, Marek gives Mark-a, and Marta gives Marci-e."""
    stem = _DROPPED.sub("", name)
    return {name, stem, stem[:-1] + "c" if stem[-1] in "tk" else stem}


def _sound(name: str) -> str:
    """The same for Stephen and Steven, and for Meier and Mayer."""
    return _DOUBLED.sub("", _SILENT.sub("", _skeleton(name)).translate(_SOUNDS))


def _near_keys(word: str) -> set[str]:
    """Two words that are one typo apart, or sound alike, have one of these in common."""
    if not _SHORTEST_WITH_TYPO - 1 <= len(word) <= _LONGEST:
        return set()
    sounds = [f"~{_sound(word)}"] if len(word) > _SHORTEST_WITH_TYPO else []
    return {word, *sounds, *(word[:at] + word[at + 1 :] for at in range(len(word)))}


@cache
def _nicknames() -> NickNamer:
    return NickNamer()


def _words_of(name: str) -> list[str]:
    words = name_words(normalised(name))
    while len(words) > 2 and words[0] in _TITLES and words[0] != "don":
        words = words[1:]
    return words


class Names:
    """`whole` and `inverted` have the people of each name by its letters, with the surname last and first."""

    def __init__(self, persons: Sequence[Person]) -> None:
        self._persons = persons
        self._last: tuple[Text | None, list[tuple[int, tuple[str, ...]]]] = None, []
        self.whole: dict[str, list[int]] = defaultdict(list)
        self.inverted: dict[str, list[int]] = defaultdict(list)
        # By a first name, an initial or a title, and a later word.
        self._bearers: dict[tuple[str, str], list[int]] = defaultdict(list)
        bearing = Counter[str]()
        for at, person in enumerate(persons):
            for name in filter(None, (person.name, *person.former_names)):
                bearing.update(self._add(at, _words_of(name)))
        self._bearing, self._near, self._by_stem = Counter[str](), defaultdict(list), defaultdict(set)
        for word, count in bearing.items():
            self._bearing[_skeleton(word)] += count
            for key in _near_keys(word) if len(word) >= _SHORTEST_WITH_TYPO else ():
                self._near[key].append(word)
            for stem in _stems(word) if len(word) > 2 else ():
                self._by_stem[stem].add(_skeleton(word))
        self._variants = lru_cache(1 << 16)(self._variants_of)
        self.known_among = Lookup(self._forms_of)

    def _add(self, person: int, words: list[str]) -> set[str]:
        joined = "".join(words)
        self.whole[joined].append(person)
        if len(words) < 2:
            return set()
        self.inverted["".join([words[-1], *words[:-1]])].append(person)
        if not joined.isalpha():
            return set()
        firsts, later = {words[0]}, {words[-1]}
        if len(words) > 2:
            # O'Brien is also written OBrien, and Anne-Marie Annemarie.
            firsts.add("".join(words[:2]))
            later |= {word for word in words[1:-1] if len(word) > 1 and word not in PARTICLES}
            later |= {"".join(words[1:]), "".join(words[-2:])}
            self.inverted["".join([*words[-2:], *words[:-2]])].append(person)
        pairs = {(_skeleton(first), _skeleton(last)) for first in firsts for last in later}
        pairs |= {("title, then", _skeleton(word)) for word in (words[0], *later) if word != words[-1]}
        for pair in (*pairs, (f"{words[0][0]}.", _skeleton(words[-1])), ("title", _skeleton(words[-1]))):
            self._bearers[pair].append(person)
        return firsts | later

    def _forms_of(self, word: str) -> tuple[str, ...]:
        """The known names of which this word is a spelling or an inflected form."""
        found = {_skeleton(word)} & self._bearing.keys()
        if word.endswith(_ENDINGS):
            stems = (word.removesuffix(ending) for ending in _ENDINGS if word.endswith(ending))
            found.update(*(self._by_stem.get(stem, ()) for stem in stems if len(stem) > 2))
        return tuple(found)

    def _known_in(self, text: Text) -> list[tuple[int, tuple[str, ...]]]:
        """Each token that is a known name. It is asked for several times over of the text in hand."""
        if self._last[0] is not text:
            self._last = text, self.known_among(text.words)
        return self._last[1]

    def _variants_of(self, word: str) -> tuple[str, ...]:
        """Those that it could be a form, a nickname, a typo or a mishearing of."""
        others = _nicknames().canonicals_of(word) | _nicknames().nicknames_of(word)
        for key in _near_keys(word):
            others |= {known for known in self._near.get(key, ()) if key[0] == "~" or OSA.distance(word, known) <= 1}
        return tuple({*self._forms_of(word), *(each for each in map(_skeleton, others) if each in self._bearing)})

    def signs_in(self, text: Text, hits: Sequence[tuple[str, range]]) -> Iterator[Sign]:
        """`hits` are the places of any keys of `whole` and `inverted`."""
        taken: set[int] = set()
        hits = sorted(hits, key=lambda hit: -len(hit[0]))
        for index in (self.whole, self.inverted):
            for key, tokens in hits:
                # "Mira Voss" inside "Mira Voss Lund" is part of the longer name, and so is "Li, Chen" in
                # "Mia Li, Chen Wu".
                if key not in index or taken.issuperset(tokens) or any(_ends_sentence(text, at) for at in tokens[1:]):
                    continue
                name, written = self._persons[index[key][0]].name or "", text.as_written(tokens)
                is_whole = len(name.split()) > 1 or not name.isascii()
                if (index is self.inverted and not taken.isdisjoint(tokens)) or (written.islower() and not is_whole):
                    continue
                taken.update(tokens if is_whole else ())
                # "will power" may be two plain words, and two Chinese names may sound alike.
                is_plain = is_whole and not written.islower() and text.gaps[tokens.stop] != "-"
                is_plain &= written.isascii() or name.isascii() or set(filter(str.isalpha, written)) <= set(name)
                yield Sign(
                    "name", index[key], "strong" if is_plain else "weak", text.in_first_reading(text.span(tokens))
                )
        for tokens, people in self.similar_in(text, taken):
            yield Sign("similar name", people, "weak", text.in_first_reading(text.span(tokens)))

    def similar_in(self, text: Text, taken: Sequence[int] | set[int] = ()) -> Iterator[tuple[range, list[int]]]:
        """Each run of tokens that is like a name, and who bears it. One of its two words may be inexact."""
        for at, forms in self._known_in(text):
            if at not in taken:
                for other in (each for each in _neighbours(text, at) if each not in taken):
                    tokens = range(min(at, other), max(at, other) + 1)
                    yield from ((tokens, people) for form in forms for people in self._paired(text, at, form, other))

    def _paired(self, text: Text, at: int, name: str, other: int) -> Iterator[list[int]]:
        word, beside = text.words[at], text.words[other]
        is_capitalised, is_adjacent = not text.written[other].islower(), abs(at - other) == 1
        may_vary = is_capitalised or len(word + beside) >= _FEWEST_LETTERS_IN_LOWER_CASE
        for reading in self._variants(beside) if may_vary else self._forms_of(beside):
            pairs = [(reading, name) if other < at else (name, reading)]
            pairs += [pairs[0][::-1]] if is_adjacent and is_capitalised else []
            yield from (self._bearers[pair] for pair in pairs if pair in self._bearers)
        # "Mr Peters" is not Mr Peter, if the table has a Peters.
        if name != _skeleton(word) and _skeleton(word) in self._bearing:
            return
        found, is_lower = [], text.written[at].islower()
        if len(beside) == 1 and is_capitalised and not is_lower and (other < at or "," in text.gaps[other]):
            found.append(self._bearers.get((f"{beside}.", name), []))
        is_a_title = (beside in _TITLES and not (is_lower and len(beside) == 1)) or text.written[other] == "ª"
        if is_a_title and other < at and _BETWEEN.issuperset(text.words[other + 1 : at]):
            found.append(self._bearers.get(("title", name), []))
            # In "Sra. García López" the first surname will do, but "Mr Tom Lund" is not Tom Voss.
            people = [] if is_lower else self._bearers.get(("title, then", name), [])
            if people and _has_capital(text, at + 1):
                ends = (self._bearers.get(("title", form), ()) for form in self._forms_of(text.words[at + 1]))
                people = list(set(people).intersection(chain(*ends)))
            found.append(people)
        for people in found:
            if 0 < len(people) <= _MOST_MEANT:
                yield people

    def with_both_names_in(self, row: Text, is_open: Callable[[Span], bool]) -> Iterator[int]:
        """The people of whom a first and a later name stand anywhere, not both of them in places that are explained."""
        found: dict[str, bool] = {}
        for at, forms in self._known_in(row):
            is_new = is_open(row.span(range(at, at + 1)))
            for form in forms:
                found[form] = found.get(form, False) or is_new
        for one in (form for form, is_new in found.items() if is_new):
            for pair in (pair for other in found for pair in ((one, other), (other, one))):
                yield from self._bearers.get(pair, ())

    def words_in(self, row: Text, person: int, is_open: Callable[[Span], bool]) -> Iterator[tuple[str, float, bool]]:
        """What her first name and her surname each add in bits, and whether they stand in a place that is open."""
        her = self._persons[person]
        words = _words_of(her.name) if her.name else []
        later = [word for word in words[1:] if len(word) > 1 and word not in PARTICLES]
        own = set(map(_skeleton, words))
        # The more names a text has, the likelier is one of them to be hers by chance.
        many = math.log2(max(1, len({forms for _, forms in self._known_in(row)}) / 4))
        for what, part, choices in zip(("first name", "surname"), (words[:1], later), _CHOICES, strict=True):
            weights = [
                (rarity(self._bearing[_skeleton(word)] or 1, len(self._persons), choices) - many - loss, is_new)
                for word in part
                for text in row.readings
                for loss, is_new in self._places(text, word, own, 1 if what == "first name" else -1, is_open)
            ]
            if weights and (best := max(weights))[0] > 0:
                yield what, *best

    def _places(
        self, text: Text, word: str, own: set[str], step: int, is_open: Callable[[Span], bool]
    ) -> Iterator[tuple[float, bool]]:
        """For each place where this word of hers may stand, the bits that it loses. `step` leads to her other words."""

        def is_new(tokens: range) -> bool:
            return is_open(text.in_first_reading(text.span(tokens)))

        skeleton = _skeleton(word)
        exact = [at for at, forms in self._known_in(text) if skeleton in forms]
        # Two letters are too few to be another spelling of anything: "MA" is no Mae.
        for at in (at for at in exact if len(text.words[at]) > 2 or text.words[at] == word):
            opened, other, loss = is_new(range(at, at + 1)), at + step, 0
            if text.written[at].islower() and not _stands_alone(text, at):
                loss = _LONG_IN_LOWER_CASE if len(word) > 5 else _SHORT_IN_LOWER_CASE
            if _has_capital(text, max(at, other), other) and text.words[other] not in _TITLES:
                is_hers = not own.isdisjoint(self._variants(text.words[other]))
                # Someone who is surely in the record may be her husband, and so her surname counts.
                loss += _IN_ANOTHER_NAME * (not is_hers and (opened or step > 0))
            yield loss, opened
        for end in text.ends_of(word) if len(word) > 2 else ():
            if (tokens := text.tokens_at(end - len(word), end)) and len(tokens) > 1 + (len(word) < 6):
                yield 0, is_new(tokens)
        near = extractOne(word, text.words, scorer=Indel.normalized_similarity, score_cutoff=_ALIKE)
        if near and not exact and len(word) >= _SHORTEST_WITH_TYPO:
            yield _INEXACT + text.written[near[2]].islower(), is_new(range(near[2], near[2] + 1))


def _has_capital(text: Text, gap: int, at: int | None = None) -> bool:
    """Whether the token starts with one, and the gap, which by default is that before it, is a plain space."""
    at = gap if at is None else at
    return (
        0 <= at < len(text.words)
        and gap > 0
        and text.gaps[gap] == " "
        and text.written[at].istitle()
        and len(text.words[at]) > 1
    )


def _stands_alone(text: Text, at: int) -> bool:
    """As the whole of a turn or a cell."""
    return (at == 0 or APART in text.gaps[at]) and (at + 1 == len(text.words) or APART in text.gaps[at + 1])


def _neighbours(text: Text, at: int) -> Iterator[int]:
    """The tokens that could belong to one name with this one. Only middle names and initials may stand between."""
    for step in (-1, 1):
        for other in range(at + step, at + step * (_FARTHEST + 1), step):
            if not 0 <= other < len(text.words) or not text.words[other].isalpha():
                break
            if _ends_sentence(text, max(other, other - step)):
                break
            yield other
            if text.written[other].islower() and len(text.words[other]) > 1 and text.words[other] not in _BETWEEN:
                break


def _ends_sentence(text: Text, at: int) -> bool:
    """Whether a sentence ends just before this token. The full stop of an initial or a title ends none."""
    gap, before = text.gaps[at], text.words[at - 1]
    return gap != " " and bool(re.search(r"[.!?]\s", gap)) and len(before) > 1 and before not in _TITLES
