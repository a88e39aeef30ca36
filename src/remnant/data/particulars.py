"""What is particular to a record: the tokens that other people's records do not predict."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property
from itertools import chain, islice, pairwise

import numpy as np
import regex

from remnant.core.records import Bools, Floats, Ints
from remnant.core.words import UNSPACED

# A record's owner, and its texts.
Owned = tuple[Hashable, Sequence[str]]
Back = tuple[int, ...]
# How far back the tokens stand that a token is predicted from. Skipping the nearest steps over a value or a name.
_CONTEXTS: Sequence[Back] = ((), (1,), (1, 2), (1, 2, 3), (2,), (2, 3), (3,))
_TRIGRAM, _FARTHEST = _CONTEXTS.index((1, 2)), 3
_BOUNDARY, _RARE = -1, -2
# As a context, a token of fewer owners stands for any name or number.
_FEWEST_OWNERS = 3
# The share of the owners from which two tokens are a wording, and in how many of her records a token counts.
_OF_A_WORDING, _REPEATS = 0.1, 2
# In scripts without spaces, each character counts as a word.
WORD = regex.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")
_RUN, _OF_A_CODE = re.compile(r"[\w@]+(?:[.+-][\w@]+)*", re.ASCII), re.compile("[0-9@_]")
_BYTE = re.compile("<0x..>")
_MIX = np.uint64(0x9E3779B97F4A7C15)


class Corpus:
    """The records of many owners, as tokens. Each answer leaves out the records of the owner who is asked about."""

    def __init__(self, records: Iterable[tuple[Hashable, Sequence[int]]]) -> None:
        self._own: dict[Hashable, list[Sequence[int]]] = defaultdict(list)
        for owner, tokens in records:
            self._own[owner].append(tokens)
        owners = Counter(token for own in self._own.values() for token in set(chain(*own)))
        self._common = np.array([_BOUNDARY, *(token for token, count in owners.items() if count >= _FEWEST_OWNERS)])
        self._all = np.sort(self._keys([each for own in self._own.values() for each in own]))

    def commonest(self, count: int) -> list[int]:
        uses = Counter(token for own in self._own.values() for tokens in own for token in tokens)
        return sorted(uses, key=lambda token: (-uses[token], token))[:count]

    def others(self, owner: Hashable) -> int:
        return len(self._own) - (owner in self._own)

    def expected(self, owner: Hashable, records: Sequence[Sequence[int]]) -> list[tuple[Floats, Ints]]:
        """For each token: its best chance after any of the contexts, and how often it follows the same two tokens."""
        return [
            ((counts[1::2] / (counts[::2] + 1)).max(0), counts[2 * _TRIGRAM + 1])
            for counts in self._counted(owner, records, _CONTEXTS)
        ]

    def uses(self, owner: Hashable, records: Sequence[Sequence[int]]) -> list[Ints]:
        """For each token, how often it is used at all."""
        return [counts[1] for counts in self._counted(owner, records, _CONTEXTS[:1])]

    def telling(self, owner: Hashable, records: Sequence[Sequence[int]]) -> list[Bools]:
        """For each token of the owner's records, whether it is evidence that a model has seen them.

        A model knows that "on file" follows any value, which a few tokens of context do not show. And if it happens to
        like her name, that must not add up over all her records.
        """
        own, most = _pairs(self._own.get(owner, [])), max(_FEWEST_OWNERS, _OF_A_WORDING * self.others(owner))
        found, earlier = [], Counter[tuple[int, ...]]()
        for record in records:
            is_rare = [self._owners_of_pairs[pair] - (pair in own) < most for pair in pairwise((*record, _BOUNDARY))]
            found.append(np.array(is_rare, bool) & np.less([earlier[each] for each in _trigrams(record)], _REPEATS))
            earlier.update(set(_trigrams(record)))
        return found

    @cached_property
    def _owners_of_pairs(self) -> Counter[tuple[int, int]]:
        return Counter(pair for own in self._own.values() for pair in _pairs(own))

    def _counted(self, owner: Hashable, records: Sequence[Sequence[int]], contexts: Sequence[Back]) -> list[Ints]:
        """The `contexts` are the first of all."""
        keys, own = self._keys(records, contexts), self._keys(self._own.get(owner, []), contexts)
        counts = _counts(self._all[: len(keys)], keys) - _counts(np.sort(own), keys)
        return np.split(counts, np.cumsum(list(map(len, records)))[:-1], axis=1)

    def is_new(self, tokens: Sequence[int], start: int, stop: int) -> Bools:
        """For those from `start` to `stop`, whether the text before does not offer them to be copied."""
        first: dict[object, int] = {}
        pairs = list(pairwise(tokens))
        for at, key in (*enumerate(tokens), *enumerate(pairs)):
            first.setdefault(key, at)
        repeated = np.array([False, *(first[pair] < at for at, pair in enumerate(pairs)), False])
        is_known = np.isin(tokens, self._common) | np.array([first[token] == at for at, token in enumerate(tokens)])
        return (is_known & ~repeated[:-1] & ~repeated[1:])[start:stop]

    def _keys(self, records: Sequence[Sequence[int]], contexts: Sequence[Back] = _CONTEXTS) -> Ints:
        """A column for each token. For each context, a row of its hashes, and one of those with the token added."""
        gap = [_BOUNDARY] * _FARTHEST
        tokens = np.array([token for each in records for token in (*gap, *each)], dtype=np.int64)
        seen = np.where(np.isin(tokens, self._common), tokens, _RARE).view(np.uint64)
        places = np.flatnonzero(tokens != _BOUNDARY)
        keys = np.zeros((len(contexts), 2, len(places)), np.uint64)
        for own, context in zip(keys, contexts, strict=True):
            for back in context:
                own[0] = (own[0] + seen[places - back]) * _MIX
            own[1] = (own[0] * _MIX + tokens[places].view(np.uint64)) * _MIX
        return keys.reshape(2 * len(contexts), -1)


def _pairs(records: Iterable[Sequence[int]]) -> set[tuple[int, int]]:
    return {pair for each in records for pair in pairwise((*each, _BOUNDARY))}


def _trigrams(tokens: Sequence[int]) -> list[tuple[int, ...]]:
    return list(zip((_BOUNDARY, _BOUNDARY, *tokens), (_BOUNDARY, *tokens), tokens, strict=False))


def _counts(table: Ints, keys: Ints) -> Ints:
    rows = zip(table, keys, strict=True)
    return np.array([np.searchsorted(row, own, "right") - np.searchsorted(row, own) for row, own in rows])


def words_in(text: str) -> list[int]:
    """Tokens that need no tokenizer."""
    return [zlib.crc32(ascii(word.lower()).encode()) for word in WORD.findall(text)]


def corpus_of(records: Sequence[Owned], tokenise: Callable[[list[str]], Iterable[Sequence[int]]]) -> Corpus:
    tokens = iter(tokenise([text for _, texts in records for text in texts]))
    return Corpus((owner, list(chain(*islice(tokens, len(texts))))) for owner, texts in records)


def corpus_of_words(records: Iterable[Owned]) -> Corpus:
    return Corpus((owner, words_in(text)) for owner, texts in records for text in texts)


def in_codes(pieces: Sequence[str]) -> Bools:
    """For each piece of a text, whether it is part of a number, a code or an email address.

    A model learns the form of those from other people's, which a corpus does not. Decoys are the test for them.
    """
    pieces = [_BYTE.sub("?", piece) for piece in pieces]
    ends, found = np.cumsum(list(map(len, pieces))), np.zeros(len(pieces), bool)
    for word in _RUN.finditer("".join(pieces)):
        if _OF_A_CODE.search(word[0]):
            found[np.searchsorted(ends, word.start(), "right") : np.searchsorted(ends, word.end()) + 1] = True
    return found


def own_tokens(records: Sequence[Sequence[int]]) -> list[Bools]:
    """For each token of one owner's records, whether no other of them has it after the same two. A copy is no other."""
    distinct = {tuple(each): _trigrams(each) for each in records}
    holders = Counter(trigram for own in distinct.values() for trigram in set(own))
    return [np.array([holders[trigram] == 1 for trigram in distinct[tuple(each)]], dtype=bool) for each in records]
