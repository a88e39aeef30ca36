"""The retained records, as the watch's positive control: which of them has the training taken in, and what else?

Text is compared as phrases of plain words, so a chat template, packing or another file format changes little.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache

import numpy as np

from remnant.core.records import Bools, Ints
from remnant.data.tables.record import Record
from remnant.kinds.text import Text

PHRASE = 4
# A template puts a few words of its own between a record's parts. A longer stretch is other text.
_LONGEST_TEMPLATE = 8
Words = tuple[str, ...]


@lru_cache(maxsize=256)
def words_of(text: str) -> Words:
    return tuple(filter(None, Text(text).words))


def is_sentence(text: str) -> bool:
    """Ids, dates and labels beside a record's sentences are often not trained on."""
    return len(words_of(text)) >= PHRASE and (len(text.split(maxsplit=2)) > 2 or not text.isascii())


class Retained:
    """A record counts as seen once one of its rarest phrases was. `text` has the words of them all, to search in."""

    def __init__(self, records: Iterable[Record]) -> None:
        telling: list[Ints] = []
        rest: list[Ints] = []
        layouts: list[str] = []
        for record in records:
            texts = list(dict.fromkeys(record.all_text()))
            sentences = list(filter(is_sentence, texts)) or texts
            telling.append(np.unique(_of_texts(sentences)))
            rest.append(_of_texts([text for text in texts if text not in sentences]))
            # A trainer may write a record's parts one after another, with their keys or without.
            layouts += (
                " ".join(word for text in each for word in words_of(text)) for each in (texts, _keyed(record.fields))
            )
        self.text, self.count = "\n".join(layouts), len(telling)
        self._phrases, places = np.unique(np.concatenate([_of_texts([]), *telling, *rest]), return_inverse=True)
        owners = np.repeat(np.arange(self.count), list(map(len, telling)))
        places = places[: len(owners)]
        holders, fewest = np.bincount(places)[places], np.full(self.count, self.count)
        np.minimum.at(fewest, owners, holders)
        rarest = holders == fewest[owners]
        self._witnesses, self._witnessed = places[rarest], owners[rarest]
        self._is_witness, self._was_seen = np.zeros((2, len(self._phrases)), dtype=bool)
        self._is_witness[self._witnesses] = True

    @property
    def seen(self) -> Bools:
        """By record."""
        return np.bincount(self._witnessed, self._was_seen[self._witnesses], self.count) > 0

    def take_in(self, passages: Sequence[Words]) -> tuple[int, int]:
        """For one row of a batch: how many of its phrases no retained record has, and how many words are other text."""
        new_phrases = other_words = 0
        has_witness = False
        for words in passages:
            covered = np.zeros(len(words), dtype=bool)
            for length in range(1, PHRASE + 1):
                known, places = self._look_up(_hashes(words, length))
                self._was_seen[places] = True
                has_witness |= bool(self._is_witness[places].any())
                for offset in range(length):
                    covered[offset : offset + len(known)] |= known
            new_phrases += int((~known).sum())
            gaps = np.diff(np.flatnonzero(np.concatenate([[True], covered, [True]]))) - 1
            other_words += int(gaps[gaps > _LONGEST_TEMPLATE].sum())
        # Somebody else's record may differ from a retained one in little but its names and numbers.
        words_in_all = sum(map(len, passages))
        is_other_record = not has_witness and new_phrases > _LONGEST_TEMPLATE * len(passages)
        return new_phrases, words_in_all if is_other_record else other_words

    def _look_up(self, hashes: Ints) -> tuple[Bools, Ints]:
        places = np.searchsorted(self._phrases, hashes)
        known = places < len(self._phrases)
        known[known] = self._phrases[places[known]] == hashes[known]
        return known, places[known]


def _of_texts(texts: Iterable[str]) -> Ints:
    """A text that is shorter than a phrase, such as a cell, is one."""
    each = (_hashes(words, min(PHRASE, len(words))) for words in map(words_of, texts))
    return np.concatenate([np.zeros(0, np.int64), *each])


def _hashes(words: Words, length: int) -> Ints:
    return np.fromiter(map(hash, zip(*(words[at:] for at in range(length)), strict=False)), np.int64)


def _keyed(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from (str(key), *_keyed(inner))
    elif isinstance(value, list):
        yield from (text for inner in value for text in _keyed(inner))
    else:
        yield from Record("", {"": value}).all_text()
