"""The retained records, as the watch's positive control: which of them has the training taken in, and what else?

Text is compared as phrases of plain words, so a chat template, packing or another file format changes little.
"""

import hashlib
import mmap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from tempfile import TemporaryFile
from typing import NamedTuple

import numpy as np

from remnant.core.records import Bools, Ints
from remnant.data.readers.record import Record
from remnant.kinds.text import Text

PHRASE = 4
# A template puts a few words of its own between a record's parts. A longer stretch is other text.
_LONGEST_TEMPLATE = 8
Words = tuple[str, ...]
_MIX, _BLOCK = np.int64(0x2545F4914F6CDD1D), 1 << 24


@lru_cache(maxsize=256)
def words_of(text: str) -> Words:
    return tuple(filter(None, Text(text).words))


def is_sentence(text: str) -> bool:
    """Ids, dates and labels beside a record's sentences are often not trained on."""
    return len(words_of(text)) >= PHRASE and (len(text.split(maxsplit=2)) > 2 or not text.isascii())


class Indexed(NamedTuple):
    """Some records' words, the hashes of their sentences' phrases with each record's count, and of their others."""

    text: bytes
    telling: Ints
    counts: Ints
    rest: Ints


def indexed(records: Iterable[Record]) -> Indexed:
    telling, rest, layouts = list[Ints](), list[Ints](), list[str]()
    for record in records:
        texts = list(dict.fromkeys(record.all_text()))
        sentences = list(filter(is_sentence, texts)) or texts
        telling.append(np.unique(_of_texts(sentences)))
        rest.append(_of_texts([text for text in texts if text not in sentences]))
        # A trainer may write a record's parts one after another, with their keys or without.
        layouts += (
            " ".join(word for text in each for word in words_of(text)) + "\n" for each in (texts, _keyed(record.fields))
        )
    counts = np.array(list(map(len, telling)), np.int64)
    return Indexed(_encoded("".join(layouts)), _joined(telling), counts, np.unique(_joined(rest)))


class Retained:
    """A record counts as seen once one of its rarest phrases was. The words of them all are kept on disk."""

    def __init__(self, parts: Iterable[Indexed]) -> None:
        hashes = list[Indexed]()

        def texts() -> Iterator[bytes]:
            for part in parts:
                hashes.append(part._replace(text=b""))
                yield part.text

        self._text = _on_disk(texts())
        self.digest = hashlib.sha256(self._text).hexdigest()
        counts = _joined([each.counts for each in hashes])
        self.count, every = len(counts), _joined([*(each.telling for each in hashes), *(each.rest for each in hashes)])
        self._phrases, places = np.unique(every, return_inverse=True)
        owners = np.repeat(np.arange(self.count), counts)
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

    def has(self, words: str) -> bool:
        return self._text.find(_encoded(words), 0) >= 0

    def has_letters(self, letters: str) -> bool:
        """Whatever spaces stand between them."""
        return self._letters.find(_encoded(letters), 0) >= 0

    def lines(self) -> Iterator[str]:
        self._text.seek(0)
        return (line.decode(errors="surrogatepass") for line in iter(self._text.readline, b""))

    @cached_property
    def _letters(self) -> mmap.mmap:
        return _on_disk(self._text[at : at + _BLOCK].replace(b" ", b"") for at in range(0, len(self._text), _BLOCK))

    def take_in(self, passages: Sequence[Words]) -> tuple[int, int]:
        """For one row of a batch: how many of its phrases no retained record has, and how many words are other text."""
        new_phrases = other_words = 0
        has_witness = False
        for words in passages:
            covered = np.zeros(len(words), dtype=bool)
            for length, hashes in enumerate(_hashes(words), 1):
                known, places = self._look_up(hashes)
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
    return _joined([_hashes(words)[min(PHRASE, len(words)) - 1] for words in map(words_of, texts) if words])


def _hashes(words: Words) -> list[Ints]:
    """Of its phrases of each length, from one word on. Python's own hash differs from one worker to the next."""
    found: list[Ints] = [single := np.fromiter(map(_hash, words), np.int64, len(words))]
    for length in range(1, PHRASE):
        found.append(found[-1][:-1] * _MIX + single[length:])
    return found


@lru_cache(maxsize=1 << 16)
def _hash(word: str) -> int:
    return int.from_bytes(hashlib.blake2b(_encoded(word), digest_size=8).digest(), signed=True)


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _joined(arrays: Sequence[Ints]) -> Ints:
    return np.concatenate([np.zeros(0, np.int64), *arrays])


def _on_disk(blocks: Iterable[bytes]) -> mmap.mmap:
    """In a file that has no name. An empty one could not be mapped."""
    with TemporaryFile() as file:
        file.writelines(chain([b"\n"], blocks))
        file.flush()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _keyed(value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from (str(key), *_keyed(inner))
    elif isinstance(value, list):
        yield from (text for inner in value for text in _keyed(inner))
    else:
        yield from Record("", {"": value}).all_text()
