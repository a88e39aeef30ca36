"""Other people's records. What they say too is not particular to her, however well a model knows it."""

import heapq
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import takewhile

from remnant.attacks.records import CHARACTERS_OF_A_CORPUS, texts_in
from remnant.data.items import readings
from remnant.data.particulars import Owned
from remnant.data.readers.record import Record
from remnant.kinds.text import Text

_MOST_ROWS, _WORDS_IN_A_PHRASE, _ROWS_FOR_A_PHRASE = 10_000, 5, 3


class Others:
    """`owners` has the people of some rows, by the row's number. Any other row counts as a person of its own.

    `sample` is drawn by content, so that the order of the rows does not matter.
    """

    def __init__(self, records: Callable[[], Iterable[Record]], owners: Mapping[int, Sequence[int]]) -> None:
        self._records, self._owners, self._total = records, owners, 0
        drawn = heapq.nsmallest(_MOST_ROWS, self._rows(), lambda row: zlib.crc32(ascii(row[1].all_text()).encode()))
        size = 0

        def fits(row: tuple[int, Owned]) -> bool:
            nonlocal size
            return (size := size + sum(map(len, row[1][1]))) <= CHARACTERS_OF_A_CORPUS

        self._sample = dict(takewhile(fits, ((number, self._owned(number, record)) for number, record in drawn)))
        self.sample, self.is_whole = list(self._sample.values()), len(self._sample) == self._total

    def sharing(self, texts: Iterable[str]) -> list[Owned]:
        """Rows beyond the sample that have a phrase of these texts, such as a standard reply that is seldom used."""
        wanted, found = Counter(dict.fromkeys(_phrases(texts), _ROWS_FOR_A_PHRASE)), []
        for number, record in self._rows():
            if number in self._sample or not (shared := wanted.keys() & _phrases(record.all_text())):
                continue
            if any(wanted[phrase] > 0 for phrase in shared):
                found.append(self._owned(number, record))
                wanted.subtract(() if number in self._owners else shared)
        return found

    def _rows(self) -> Iterator[tuple[int, Record]]:
        """A row of several people would make itself predictable for each of them."""
        self._total = 0
        for number, record in enumerate(self._records()):
            if len(self._owners.get(number, ())) < 2:
                self._total += 1
                yield number, record

    def _owned(self, number: int, record: Record) -> Owned:
        return self._owners[number][0] if number in self._owners else f"row {number}", texts_in(readings(record)[:1])


def _phrases(texts: Iterable[str]) -> set[tuple[str, ...]]:
    words = (Text(text).words for text in texts)
    return {
        tuple(own[at : at + _WORDS_IN_A_PHRASE]) for own in words for at in range(len(own) - _WORDS_IN_A_PHRASE + 1)
    }
