"""Does a batch hold an erased person? Only what no retained record has can show that.

So the boilerplate of her chats and the name of a namesake never count. Something counts as retained if it stands
anywhere in that text, even inside a word, since a batch may begin or end in the middle of one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from ahocorasick_rs import AhoCorasick

from remnant.core.records import RecordState
from remnant.kinds import kind_named
from remnant.kinds.keys import is_distinctive, key_of
from remnant.kinds.text import Text
from remnant.models.checkpoints.training_record import WatchedPerson
from remnant.privacy.ledger.hashed_identifiers import IdentifierHasher
from remnant.privacy.watching.retained import PHRASE, Words, is_sentence, words_of
from remnant.privacy.watching.watchlist import ErasedPerson, ErasedRecord, Watchlist

# Common phrases can be put together in a way that is hers alone, so her texts are also looked for in longer pieces.
_PIECE = 24
_FEWEST_LETTERS = 8
_NEARLY_ALL = 0.8
# So many of a record's own phrases in one row are a part of it, if they are half of it or of what is new there.
_A_PART = 12
# So many may be luck, in text of the same kind from elsewhere. They do not stop a training, but nor is she cleared.
_A_LIKENESS = 8


@dataclass(frozen=True)
class Sighting:
    """Either of a `record` of hers, or of a `value`, which says its kind alone."""

    person: ErasedPerson
    record: ErasedRecord | None = None
    value: str | None = None


@dataclass(eq=False)
class _Sought:
    """`texts` has the phrases that are this record's own, text by text. `telling` are those of its sentences."""

    person: ErasedPerson
    record: ErasedRecord
    texts: list[set[str]]
    telling: set[str]


@dataclass
class Tally:
    """All that outlasts an interruption. `doubts` are the hashes of records and of names that may have entered."""

    words: int = 0
    other_words: int = 0
    doubts: set[str] = field(default_factory=set)


class Sightings:
    def __init__(self, watchlist: Watchlist, tally: Tally) -> None:
        self.retained, self.tally = watchlist.index(), tally
        self._is_retained = lru_cache(1 << 12)(self.retained.has)
        self._watchlist, self._people, self._entered = watchlist, watchlist.people, set[str]()
        self._marks = {hashed: mark for person in self._people for hashed, mark in person.marks.items()}
        self._search, self._settled = IdentifierHasher(watchlist.secret).search_for(self._marks), set[str]()
        self._holders: dict[str, list[_Sought]] = defaultdict(list)
        self._by_edge: dict[Words, list[tuple[str, str]]] = defaultdict(list)
        records = [(person, record) for person in self._people for record in person.records]
        shared = self._shared({phrase for _, each in records for text in each.texts for phrase in _all_phrases(text)})
        for person, record in records:
            own = {text: self._own_phrases(text, shared) for text in record.texts}
            telling = [each for text, each in own.items() if each and is_sentence(text)] or list(own.values())
            sought = _Sought(person, record, list(filter(None, own.values())), set().union(*telling))
            for phrase in set().union(*sought.texts):
                self._holders[phrase].append(sought)
            for words in map(words_of, filter(is_sentence, record.texts)):
                for edge in {words[:PHRASE], words[-PHRASE:]}:
                    self._by_edge[edge].append((" ".join(words), record.key))
        self._phrases = list(self._holders)
        self._automaton = AhoCorasick([f" {phrase} " for phrase in self._phrases], store_patterns=False)

    def take_in(self, passages: Sequence[str]) -> list[Sighting]:
        """The passages are one row's text between its special tokens. Returns whom it certainly holds."""
        texts = list(map(Text, passages))
        words = [tuple(filter(None, text.words)) for text in texts]
        new_phrases, other_words = self.retained.take_in(words)
        self.tally.words += sum(map(len, words))
        self.tally.other_words += other_words
        found: dict[_Sought, set[str]] = defaultdict(set)
        line = "|".join(f" {' '.join(each)} " for each in words)
        for at, _, _ in self._automaton.find_matches_as_indexes(line, overlapping=True) if self._phrases else ():
            for sought in self._holders[self._phrases[at]]:
                found[sought].add(self._phrases[at])
        sightings = []
        # Her records share her name, so the one that fits best is named first.
        for sought, phrases in sorted(found.items(), key=lambda pair: -len(pair[1] & pair[0].telling)):
            is_a_part = len(phrases) >= max(_A_PART, min(new_phrases, len(sought.telling)) / 2)
            if is_a_part or _has(_NEARLY_ALL, phrases, sought.telling):
                self._entered.add(sought.record.key)
                sightings.append(Sighting(sought.person, sought.record))
            elif len(phrases) >= _A_LIKENESS or any(_has(0.5, phrases, text) for text in sought.texts):
                self.tally.doubts.add(sought.record.key)
        if words:
            self.tally.doubts.update(self._cut_in_two(words[0], words[-1]))
        return sightings + [each for text in texts for each in self._values_in(text)]

    def people(self) -> list[WatchedPerson]:
        def state(key: str) -> RecordState:
            return "present" if key in self._entered else "unknown" if key in self.tally.doubts else "absent"

        return [
            WatchedPerson(
                request=person.request,
                records={record.key: state(record.key) for record in person.records},
                values=len(self._entered.intersection(person.marks)),
                named=not self.tally.doubts.isdisjoint(person.marks),
            )
            for person in self._people
        ]

    def _cut_in_two(self, first: Words, last: Words) -> Iterator[str]:
        """Packing can cut through a record's few own phrases. A row then starts with its end, or the other way."""
        for length in range(PHRASE, _PIECE + 1):
            start, end = first[:length], last[-length:]
            for words, edge, fits in ((start, start[-PHRASE:], str.endswith), (end, end[:PHRASE], str.startswith)):
                for text, key in self._by_edge.get(edge, ()):
                    if fits(text, part := " ".join(words)) and not self._is_retained(part):
                        yield key

    def _values_in(self, text: Text) -> Iterator[Sighting]:
        for hashed, value in self._search(text):
            if hashed in self._settled:
                continue
            self._settled.add(hashed)
            kind, key = self._marks[hashed].kind, key_of(value)
            if (kind == "id" and not is_distinctive(key)) or self.retained.has_letters(key):
                continue
            # A retained record may have it too, in a spelling whose letters differ, such as in words.
            if key not in text.joined and hashed in self._retained_marks:
                continue
            if kind == "name" or (kind == "identifier" and key.isalpha()):
                # It may be a namesake's or an everyday word, in a file that nobody has searched.
                self.tally.doubts.add(hashed)
                continue
            self._entered.add(hashed)
            holders = (person for person in self._people if hashed in person.marks)
            yield from (Sighting(person, value=kind_named(kind).label) for person in holders)

    @cached_property
    def _retained_marks(self) -> set[str]:
        texts = (text for record in self._watchlist.retained() for text in record.all_text())
        return {hashed for text in texts for hashed, _ in self._search(Text(text))}

    def _shared(self, phrases: set[str]) -> set[str]:
        listed = list(phrases)
        automaton = AhoCorasick(listed, store_patterns=False)
        lines = self.retained.lines() if listed else ()
        return {listed[at] for line in lines for at, _, _ in automaton.find_matches_as_indexes(line, overlapping=True)}

    def _own_phrases(self, text: str, shared: set[str]) -> set[str]:
        if not is_sentence(text) and any(self._is_only_a_name(text, *each) for each in self._search(Text(text))):
            return set()
        own = (set(short) - shared or {whole} - shared for whole, short in _pieces(text))
        return {phrase for each in own for phrase in each if len(phrase) >= _FEWEST_LETTERS}

    def _is_only_a_name(self, text: str, hashed: str, value: str) -> bool:
        return self._marks[hashed].kind == "name" and key_of(value) == key_of(text)


def _has(share: float, found: set[str], phrases: set[str]) -> bool:
    return bool(phrases) and len(found & phrases) >= share * len(phrases)


def _pieces(text: str) -> Iterator[tuple[str, list[str]]]:
    """Each piece of the text, with the phrases that start in it."""
    words = words_of(text)
    for start in range(0, max(1, len(words) - PHRASE + 1), _PIECE) if words else ():
        piece = words[start : start + _PIECE + PHRASE - 1]
        yield " ".join(piece), [" ".join(piece[at : at + PHRASE]) for at in range(len(piece) - PHRASE + 1)]


def _all_phrases(text: str) -> Iterator[str]:
    return (phrase for whole, short in _pieces(text) for phrase in (whole, *short))
