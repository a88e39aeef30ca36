"""Which people a row mentions. One pass over the row serves the whole table, however many people it has."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

from ahocorasick_rs import AhoCorasick, Implementation
from nicknames import NickNamer
from rapidfuzz.distance import OSA

from remnant.data.items import SUBJECT_NAMES
from remnant.data.people.table import PERSON, Field, People, Person
from remnant.data.readers.record import Record
from remnant.kinds import EMAIL, IDENTIFIER, kind_named
from remnant.kinds.keys import PARTICLES, TITLES, key_of, name_words
from remnant.kinds.kind import Kind, Sign, short_number
from remnant.kinds.text import Text, parsed

# A couple may share a surname: "Mira and Ben Voss".
_BETWEEN = PARTICLES | {"and", "und", "et"}
# Between the parts of a name in JSON or a form: "first_name": "Mia", "last_name": "Li".
NAME_LABEL = re.compile(r"(?i)\b(?=[fglms])(?:first|given|fore|middle|last|family|sur)\\?[_ -]?name\b")
_SHORTEST_WITH_TYPO = 4
_FARTHEST = 3
# "Mr Smith" says nothing where more people than this could be meant.
_MOST_MEANT = 20
# What makes a short number an id: "customer 417", "member no. 417", "user_id": 417.
_ID_CUE = re.compile(
    r"(?i)(?:(?:customer|client|user|member|patient|employee|student|account|subject)"
    r"(?:[\W_]{0,2}(?:id|no|nr|number))?|(?<![\w-])id)(?: is| was)?\W{1,5}$"
)
_SHORTEST_UNCUED = 5
# A value that more people hold, such as the firm's own phone number, points at none of them.
_MOST_HOLDERS = 10
FIRST_NAMES = ("first_name", "firstname", "given_name", "forename")
LAST_NAMES = ("last_name", "lastname", "family_name", "surname")
_WHOLE_NAMES = ("subject", *SUBJECT_NAMES)
_ID = re.compile(rf"(?i)(?:.*[\W_])?{PERSON}(?:[\W_]?(?:id|uuid|key|no|nr|number))?s?")
_CAMEL = re.compile(r"(?<=[a-z])(?=[A-Z])")
_LONGEST_ID, _MOST_WORDS = 100, 4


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


@dataclass(frozen=True)
class Match:
    """`person` is a place in `People.persons`. `reason` quotes no value."""

    person: int
    certain: bool
    reason: str


@dataclass(frozen=True, slots=True)
class _Clue:
    """Something in a row that points at `people`. If it is `strong` and only one of them fits, she is meant."""

    people: Sequence[int]
    strong: bool
    what: str


class Finder:
    def __init__(self, people: People) -> None:
        self.people = people
        # By kind and sign, the keys that a row is read for, and those that are found by their anchors.
        self._read: dict[tuple[Kind, Sign], dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        self._anchored: dict[tuple[Kind, Sign], dict[str, list[tuple[str, int]]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._short_codes: dict[str, list[int]] = defaultdict(list)
        self._short_ids: dict[str, list[int]] = defaultdict(list)
        self._hinting: set[Kind] = set()
        self._names: dict[str, list[int]] = defaultdict(list)
        self._reversed: dict[str, list[int]] = defaultdict(list)
        names = [
            (at, name_words(name))
            for at, person in enumerate(people.persons)
            for name in filter(None, (person.name, *person.former_names))
        ]
        for at, words in names:
            self._names["".join(words)].append(at)
            if len(words) > 1:
                self._reversed["".join([words[-1], *words[:-1]])].append(at)
        self._similar = SimilarNames(names)
        # For each person, the keys of values that identify nobody alone, but tell namesakes apart.
        self._hints = [self._index(at, person) for at, person in enumerate(people.persons)]
        indexes: tuple[Iterable[str], ...] = (*self._anchored.values(), self._short_codes, self._names, self._reversed)
        self._keys = list({key for index in indexes for key in index if key})
        self._automaton = AhoCorasick(self._keys, store_patterns=False, implementation=Implementation.ContiguousNFA)

    def _index(self, at: int, person: Person) -> tuple[str, ...]:
        hints: list[str] = []
        cells = [(kind_named("id"), person.subject if person.has_id else None)]
        cells += zip((field.kind for field in self.people.fields), person.values, strict=True)
        for kind, value in ((of, part) for of, cell in cells if cell for part in of.parts(cell)):
            if kind.name == "id":
                kind = EMAIL if "@" in value else IDENTIFIER
                if kind.sign(value) != "strong":
                    number = short_number(value)
                    (self._short_ids if number else self._short_codes)[number or key_of(value)].append(at)
                    if not number:
                        continue
            if (sign := kind.sign(value)) is None:
                continue
            for key in kind.keys(value):
                if sign == "hint":
                    hints.append(key)
                if (anchor := kind.anchor(value, key)) is not None:
                    self._anchored[kind, sign][anchor].append((key, at))
                elif sign == "hint":
                    self._hinting.add(kind)
                else:
                    self._read[kind, sign][key].append(at)
        return tuple(hints)

    def people_in(self, texts: Sequence[str], owners: Collection[int] = ()) -> list[Match]:
        """The people whom one row mentions, given all of its texts, and those whom it is filed under."""
        row = _Row(NAME_LABEL.sub(" ", "\x1f\x1f\x1f\x1f\x1f".join(texts)), self._hinting)
        hits = self._automaton.find_matches_as_indexes(row.joined, overlapping=True) if self._keys else []
        keys = [(self._keys[key], row.tokens_at(start, end), end) for key, start, end in hits]
        clues = [clue for clue in self._value_clues(row, keys) if len(clue.people) <= _MOST_HOLDERS]
        clues += self._name_clues(row, [(key, tokens) for key, tokens, _ in keys if tokens])
        distinct = {(tuple(clue.people), clue.what, clue.strong): clue for clue in clues}
        return self._weighed(list(distinct.values()), row, owners)

    def _value_clues(self, row: "_Row", anchors: Sequence[tuple[str, range | None, int]]) -> Iterator[_Clue]:
        for (kind, sign), holders in self._read.items():
            yield from (
                _Clue(holders[key], sign == "strong", kind.label) for key, _ in kind.keys_in(row) if key in holders
            )
        for (kind, sign), index in self._anchored.items():
            for anchor, _, end in (each for each in anchors if each[0] in index):
                written = {key for key in {key for key, _ in index[anchor]} if kind.span_at(key, row, end)}
                row.keys |= written
                if written and sign != "hint":
                    yield _Clue([at for key, at in index[anchor] if key in written], sign == "strong", kind.label)
        for key, tokens, _ in anchors if self._short_codes else ():
            if key not in self._short_codes or not tokens or not row.is_one_value(tokens):
                continue
            if row.has_id_cue(row.span(tokens)[0]) or (not key.isalpha() and row.as_written(tokens).isalnum()):
                yield _Clue(self._short_codes[key], False, "short id")
        for key, (start, _) in row.numbers if self._short_ids else ():
            if key in self._short_ids and (len(key) >= _SHORTEST_UNCUED or row.has_id_cue(start)):
                yield _Clue(self._short_ids[key], False, "short id")

    def _name_clues(self, row: "_Row", keys: Sequence[tuple[str, range]]) -> Iterator[_Clue]:
        taken: set[int] = set()
        keys = sorted(keys, key=lambda hit: -len(hit[0]))
        for index in (self._names, self._reversed):
            for key, tokens in keys:
                # "Mira Voss" inside "Mira Voss Lund" is part of the longer name, and so is "Li, Chen" in
                # "Mia Li, Chen Wu".
                if key not in index or taken.issuperset(tokens) or any(ends_sentence(row, at) for at in tokens[1:]):
                    continue
                name, written = self.people.persons[index[key][0]].name or "", row.as_written(tokens)
                is_whole = len(name.split()) > 1 or not name.isascii()
                if (index is self._reversed and not taken.isdisjoint(tokens)) or (written.islower() and not is_whole):
                    continue
                taken.update(tokens if is_whole else ())
                # "will power" may be two plain words, and two Chinese names may sound alike.
                is_plain = is_whole and not written.islower() and row.gaps[tokens.stop] != "-"
                is_plain &= written.isascii() or name.isascii() or set(filter(str.isalpha, written)) <= set(name)
                yield _Clue(index[key], is_plain, "name")
        yield from (_Clue(people, False, "similar name") for _, people in self._similar.found_in(row, taken))

    def _weighed(self, clues: Sequence[_Clue], row: "_Row", owners: Collection[int]) -> list[Match]:
        """A clue that fits several people goes to those of them whom the row also points at in another way."""
        support: dict[int, set[str]] = defaultdict(set)
        for clue in clues:
            for person in clue.people:
                support[person].add(clue.what.removeprefix("similar "))
        sure = {clue.people[0] for clue in clues if clue.strong and len(set(clue.people)) == 1}
        sure.update(owners)
        # What a son shares with his father says nothing of the father, in a record that is surely the son's.
        unexplained = {person for clue in clues if sure.isdisjoint(clue.people) for person in clue.people}
        explained = {hint for person in sure for hint in self._hints[person]}
        for person, kinds in support.items():
            hints = [hint for hint in self._hints[person] if row.has(hint)] if person not in sure else []
            # Her short id is among her hints, and must not count twice.
            if len(hints) > (kinds == {"short id"}):
                kinds.add("other details")
                unexplained.update([person] * (not explained.issuperset(hints)))
        matches: dict[int, Match] = {}
        for clue in clues:
            people = list(dict.fromkeys(clue.people))
            backed = [
                person for person in people if person in sure or (len(support[person]) > 1 and person in unexplained)
            ]
            # A household shares an address and a phone, so those together do not say which of them is meant.
            best = max((len(support[person]) for person in backed), default=0)
            leaders = [person for person in backed if len(support[person]) == best]
            for person in backed or people:
                certain = person in sure or (leaders == [person] and not sure.intersection(people))
                shared = f", which {len(people)} people share" if len(people) > 1 and not certain else ""
                reason = " and ".join(sorted(support[person])) if backed and best > 1 else clue.what
                if person not in matches or certain > matches[person].certain:
                    matches[person] = Match(person, certain, reason + shared)
        return sorted(matches.values(), key=lambda match: match.person)

    def places(self, person: int, text: str) -> list[tuple[int, int, int]]:
        """(field, start, end) for each of her values in the text, in its order. A value inside another is left out."""
        return places_of(self.people.fields, self.people.persons[person].values, text)


def places_of(fields: Sequence[Field], cells: Sequence[str | None], text: str) -> list[tuple[int, int, int]]:
    read = parsed(text)
    found = [
        (at, *read.in_source(span))
        for at, (field, value) in enumerate(zip(fields, cells, strict=True))
        if value
        for span in field.kind.find(value, read)
    ]
    places: list[tuple[int, int, int]] = []
    for place in sorted(found, key=lambda place: (place[1], -place[2])):
        if not places or place[1] >= places[-1][2]:
            places.append(place)
    return places


class _Row(Text):
    def __init__(self, source: str, hinting: Collection[Kind]) -> None:
        super().__init__(source)
        self.keys, self._hinting = set[str](), hinting

    def has(self, hint: str) -> bool:
        return hint in self.keys or hint in self._keys_of_hints

    def has_id_cue(self, start: int) -> bool:
        return bool(_ID_CUE.search(self.plain, max(0, start - 30), start))

    @cached_property
    def _keys_of_hints(self) -> set[str]:
        return {key for kind in self._hinting for key, _ in kind.keys_in(self)}


def labels_of(record: Record, id_column: str | None = None) -> list[str]:
    """The name or subject that the record is filed under, and then its people's ids."""
    ids = (_cell(record, name) for name in record.fields if name not in _WHOLE_NAMES and _is_id(name, id_column))
    # A column called "user" may hold what the user said.
    short = (cell for cell in ids if cell and len(cell.split()) <= _MOST_WORDS)
    return list(dict.fromkeys(filter(None, (name_of(record), *short))))


def name_of(record: Record) -> str | None:
    whole, first, last = (
        next(filter(None, (_cell(record, name) for name in names if name in record.fields)), None)
        for names in (_WHOLE_NAMES, FIRST_NAMES, LAST_NAMES)
    )
    if first and last:
        return whole or f"{first} {last}"
    if not whole or not (part := first or last) or set(Text(part).words) <= set(Text(whole).words):
        return whole
    # Beside a surname, a column called "name" is the first name; beside a first name, it is the surname.
    return whole if any(map(str.isdigit, whole)) else " ".join(filter(None, (first, whole, last)))


def texts_of(record: Record, id_column: str | None = None) -> list[str]:
    """All its text. A short id says nothing without its column's name, and a file's name may lack its spaces."""
    ids = [f"id {value}" for value in _ids(record.fields, "", id_column)]
    file = record.fields.get("file")
    return [*record.all_text(), *ids, *([_CAMEL.sub(" ", file)] if isinstance(file, str) else [])]


def _cell(record: Record, name: str) -> str | None:
    value = record.fields[name]
    if isinstance(value, dict):
        return None
    parts = (each for each in (value if isinstance(value, list) else [value]) if not isinstance(each, dict | list))
    return " ".join("; ".join(filter(None, (record.as_text(name, part) for part in parts))).split()) or None


@lru_cache(maxsize=1024)
def _is_id(name: str, id_column: str | None) -> bool:
    # A bare `id` numbers the rows as often as it names a person.
    return bool(_ID.fullmatch(name[:_LONGEST_ID])) or name == id_column != "id"


def _ids(value: object, key: str, id_column: str | None) -> Iterator[str]:
    """The values under keys such as customer_id, at any depth."""
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _ids(inner, f"{key}_id" if name == "id" and key else str(name), id_column)
    elif isinstance(value, list):
        for inner in value:
            yield from _ids(inner, key, id_column)
    elif _is_id(key, id_column) or key == id_column:
        for text in Record("", {key: value}).all_text():
            yield from re.split(r"[;,|/&+]\s*| and ", text) if len(text) <= _LONGEST_ID else ()
