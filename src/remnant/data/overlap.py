"""Forget facts that the retain data states too, in the same words or in others.

Every retrain keeps such a fact, so an audit cannot see whether the candidate forgot it. To avoid comparing every row
with every fact, an inverted index files each fact under those of its words that are rarest in the retain data.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

import regex

from remnant.core.messages import Notice, joined, say
from remnant.core.records import Item
from remnant.core.text import canonical
from remnant.core.words import FUNCTION_WORDS, key_words, words
from remnant.data.facts import cut, subject_names
from remnant.data.items import TURN
from remnant.data.rows import content, is_named

_SHARE_OF_CLUES = 0.8
# A document is searched in windows of three times this many words. Further apart, a name and an answer say little.
_NEAR = 20
_RUN = 4
_MOST_LISTED = 5
_OWNERS_OF_BOILERPLATE = 3
_UNINFORMATIVE = frozenset(("yes", "no", "true", "false"))
_NAME_OR_NUMBER = regex.compile(r"(?<![.!?] |^)\b\p{Lu}\w+|\d+")
Pair = tuple[Item, Item]


@dataclass(frozen=True)
class _Fact:
    """A text states the fact if it has all of `about` (whose it is) and most of `clues`. Each is a word or phrase."""

    item: int
    about: frozenset[str]
    clues: frozenset[str]

    def is_stated_by(self, present: Set[str]) -> bool:
        return self.about <= present and len(self.clues & present) >= self._needed

    def keys(self, counts: Counter[str]) -> list[str]:
        """The rarest phrases under which to index the fact, such that any text that states it has one of them."""
        clues = sorted(self.clues, key=lambda clue: (counts[clue], clue))[: len(self.clues) - self._needed + 1]
        return min([clues, *([phrase] for phrase in self.about)], key=lambda keys: sum(map(counts.__getitem__, keys)))

    @property
    def _needed(self) -> int:
        return math.ceil(_SHARE_OF_CLUES * len(self.clues))


def copies(some: Sequence[Item], others: Sequence[Item]) -> list[Pair]:
    """The rows that are in both, each at its first place in either."""
    wanted = _by_content(some)
    found = _by_content(others if wanted else ())
    return [(wanted[key], row) for key, row in reversed(found.items()) if key in wanted]


def telling_copies(forget: Sequence[Item], retain: Sequence[Item]) -> list[Pair]:
    """Without the rows that are also filed under several other people, as a form letter is."""
    if not (pairs := copies(forget, retain)):
        return []
    owners: dict[object, set[str]] = defaultdict(set)
    for row in filter(is_named, retain):
        owners[content(row)].add(row.subject)
    return [pair for pair in pairs if len(owners[content(pair[0])] - {pair[0].subject}) < _OWNERS_OF_BOILERPLATE]


def _by_content(rows: Sequence[Item]) -> dict[object, Item]:
    """Chats share openings and stock replies, so a chat is compared whole, by its last turn and all before it."""
    last = {row.where.rpartition(TURN)[0]: row for row in rows if row.chat and TURN in row.where}
    return {
        (content(row), canonical(row.chat.history) if row.chat and len(row.chat.messages) > 3 else None): row
        for row in reversed(rows)
        if not row.chat or last.get(row.where.rpartition(TURN)[0], row) is row
    }


def shared_facts(forget: Sequence[Item], retain: Sequence[Item], besides: Sequence[Pair] = ()) -> list[Pair]:
    """Each forget row or passage that stands in the retain data, with the first retain row that has it."""
    known = {content(row) for row, _ in besides}
    forget = [row for row in forget if not _is_small_talk(row) and not (known and content(row) in known)]
    if not forget or not retain:
        return []
    items = cut(forget)
    facts = list(_facts(items))
    vocabulary = {phrase for fact in facts for phrase in fact.about | fact.clues}
    lengths: dict[str, set[int]] = defaultdict(set)
    for phrase in vocabulary:
        lengths[phrase.partition(" ")[0]].add(phrase.count(" ") + 1)

    def phrases(text: Sequence[str]) -> frozenset[str]:
        runs = (" ".join(text[at : at + size]) for at, word in enumerate(text) for size in lengths.get(word, ()))
        return frozenset(vocabulary.intersection(runs))

    # Windows that hold the same phrases need checking once.
    holders: dict[frozenset[str], Item] = {}
    for row in retain:
        named = phrases(words(row.subject)) if is_named(row) else frozenset()
        for window in _windows(row):
            holders.setdefault(named | phrases(window), row)

    counts = Counter(phrase for present in holders for phrase in present)
    index: dict[str, list[_Fact]] = defaultdict(list)
    for fact in facts:
        for key in fact.keys(counts):
            index[key].append(fact)
    found: dict[int, Item] = {}
    for present, row in holders.items():
        for key in index.keys() & present:
            found |= {fact.item: row for fact in index[key] if fact.item not in found and fact.is_stated_by(present)}
            index[key] = [fact for fact in index[key] if fact.item not in found]
    return [(items[at], found[at]) for at in sorted(found)]


def _is_small_talk(row: Item) -> bool:
    """Many chats share turns such as "Anything else?", which tell nothing about anyone."""
    return row.chat is not None and not _NAME_OR_NUMBER.search(row.answer)


def _places(pairs: Sequence[Pair]) -> Notice:
    """The files and rows of the first few pairs. None of their text is quoted."""
    listed = [say("{} = {}", one.where, other.where) for one, other in pairs[:_MOST_LISTED]]
    return joined("; ", listed + [say("...")] * (len(pairs) > _MOST_LISTED))


def about_copies(pairs: Sequence[Pair]) -> Notice:
    return say(
        "{} of the rows are in both the forget and the retain set ({}). Even a retrained model keeps those.",
        len(pairs),
        _places(pairs),
    )


def about_facts(pairs: Sequence[Pair]) -> Notice:
    return say(
        "{} of the forget rows or passages seem to stand in the retain data too ({}). A retrained model keeps "
        "such a fact, so the audit cannot show that it was forgotten. If it must go, take it out of the retain "
        "data and train the references again.",
        len(pairs),
        _places(pairs),
    )


def _facts(items: Sequence[Item]) -> Iterator[_Fact]:
    names = subject_names(items)
    for index, item in enumerate(items):
        if item.question is None:
            text = words(item.answer)
            runs = frozenset(" ".join(text[at : at + _RUN]) for at in range(len(text) - _RUN + 1))
            if len(runs) > 1:
                yield _Fact(index, frozenset(), runs)
            continue
        name = names.get(item.subject)
        if name is None and is_named(item) and not any(map(str.isdigit, item.subject)):
            name = item.subject
        # Without a name, the question's own words must say what the fact is about.
        about = frozenset([" ".join(words(name))] if name else set(words(item.question)) - FUNCTION_WORDS) - {""}
        for answer in item.answers:
            clues = frozenset(key_words(answer, f"{item.question} {name or ''}")) - _UNINFORMATIVE
            # Names and numbers are what survives the rewording of a long answer.
            marked = clues.intersection(words(" ".join(_NAME_OR_NUMBER.findall(answer))))
            if about and clues:
                yield from (_Fact(index, about, each) for each in {clues, marked if len(marked) > 1 else clues})


def _windows(row: Item) -> Iterator[Sequence[str]]:
    """A question with its answer, or overlapping parts of a document, each long enough for a whole passage."""
    if row.question is not None:
        yield words(f"{row.question}\n{row.answer}")
        return
    text = words(row.answer)
    for start in range(0, max(1, len(text) - 2 * _NEAR), _NEAR):
        yield text[start : start + 3 * _NEAR]
