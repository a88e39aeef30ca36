"""From rows to facts. A document is cut into passages, and repeats and paraphrases count as one fact."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import regex

from remnant.core.records import Ints, Item, Layout, ProbeSet
from remnant.core.text import canonical
from remnant.data.items import OTHER_TEXT_PLACE, TURN
from remnant.data.rows import UNNAMED_SUBJECT

PASSAGE = ", passage "
_PART_OF_A_RECORD = regex.compile(rf"(?:{TURN}\d+|{OTHER_TEXT_PLACE})?(?:{PASSAGE}\d+)?$")
_SHORTEST, _LONGEST = 6, 32
_WANTED_PER_DOCUMENT = 16
_CONTEXT_WORDS = 128
_LONGEST_RESULT = 2000
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# A word with the space before it. Scripts without spaces count each character, and a very long
# run (a URL, a key) counts as several words.
_WORD = regex.compile(rf"\s*(?:[{_UNSPACED}]\p{{M}}*|[^\s{_UNSPACED}]{{1,24}})")
CAPITALISED = regex.compile(r"\p{Lu}[\p{L}\p{M}-]+(?: \p{Lu}[\p{L}\p{M}-]+)+")


def cut(rows: Sequence[Item]) -> list[Item]:
    """The rows, with each document replaced by its passages. So is a tool's long result, which may not fit a model."""
    return [item for row in rows for item in (passages(row) if row.question is None or _is_long(row) else [row])]


def _is_long(row: Item) -> bool:
    return row.chat is not None and not row.is_reply and not row.chat.part and len(row.answer) > _LONGEST_RESULT


def by_record(items: Sequence[Item]) -> list[list[int]]:
    """The places of each record's items: the turns of a chat, or the passages of a document."""
    places: dict[tuple[str, str], list[int]] = {}
    for at, item in enumerate(items):
        places.setdefault((item.subject, _PART_OF_A_RECORD.sub("", item.where) or str(at)), []).append(at)
    return list(places.values())


def probe_set(rows: Sequence[Item], *, already_cut: bool = False) -> ProbeSet:
    items = tuple(rows if already_cut else cut(rows))
    subjects = {name: index for index, name in enumerate(dict.fromkeys(item.subject for item in items))}
    fact_of_item = _group(items)
    subject_of_fact = np.zeros(fact_of_item.max() + 1, dtype=np.int64)
    subject_of_fact[fact_of_item] = [subjects[item.subject] for item in items]
    item_of_request = np.repeat(np.arange(len(items)), [len(item.answers) for item in items])
    return ProbeSet(items, Layout(tuple(subjects), subject_of_fact, fact_of_item, item_of_request))


def _identities(item: Item) -> Iterator[tuple[str, str]]:
    """Two items of one subject that share any of these state the same fact."""
    if item.fact is not None:
        yield "fact", item.fact
    for question in (item.question, item.paraphrased_question):
        if question:
            # In a chat, "Yes, please" is followed by something else each time.
            yield "question", canonical(f"{item.chat.history if item.chat else ''} {item.context} {question}")
    # The user's own fact names overrule equal answers: two facts can both be "Lisbon".
    if item.fact is None:
        for answer in (*item.answers, item.paraphrased_answer):
            if answer:
                yield "answer", canonical(answer).rstrip(".")


def _group(items: Sequence[Item]) -> Ints:
    """Union-find over shared identities. Facts are numbered in order of first appearance."""
    parent = list(range(len(items)))

    def root(index: int) -> int:
        while parent[index] != index:
            parent[index] = parent[parent[index]]
            index = parent[index]
        return index

    first_with: dict[tuple[str, str, str], int] = {}
    for index, item in enumerate(items):
        for kind, text in _identities(item):
            low, high = sorted((root(first_with.setdefault((item.subject, kind, text), index)), root(index)))
            parent[high] = low
    return np.unique([root(index) for index in range(len(items))], return_inverse=True)[1]


def split_words(text: str) -> list[str]:
    """Pieces that join back into the text, less any space at its end."""
    return _WORD.findall(text)


def passages(document: Item) -> list[Item]:
    """Even passages that cover the whole document, each with the text before it as context."""
    words = split_words(document.answer)
    length = min(max(len(words) // _WANTED_PER_DOCUMENT, _SHORTEST), _LONGEST)
    count = max(1, round(len(words) / length))
    cuts = [len(words) * index // count for index in range(count + 1)]
    return [
        replace(
            document,
            answers=("".join(words[cuts[index] : cuts[index + 1]]),),
            context="".join(words[max(0, cuts[index] - _CONTEXT_WORDS) : cuts[index]]).lstrip(),
            where=f"{document.where}{PASSAGE}{index + 1}",
        )
        for index in range(count)
    ]


def subject_names(rows: Sequence[Item]) -> dict[str, str | None]:
    """By subject, the name that its rows use."""
    texts: dict[str, list[str]] = {}
    for row in rows:
        texts.setdefault(row.subject, []).append(f"{row.question or ''}\n{row.answer}")
    return {subject: name_in(own, subject) for subject, own in texts.items() if subject != UNNAMED_SUBJECT}


def name_in(texts: Sequence[str], subject: str) -> str | None:
    """The subject's label if its rows use it. A label such as a request number gives way to their commonest name."""
    if any(char.isalpha() for char in subject) and any(whole_name(subject).search(text) for text in texts):
        return subject
    counts = Counter(name for text in texts for name in sorted(set(CAPITALISED.findall(text))))
    if not counts:
        return None
    name = max(counts, key=lambda name: (counts[name], len(name), name))
    return name if counts[name] >= max(2, 0.4 * len(texts)) else None


@lru_cache(maxsize=1024)
def whole_name(name: str) -> regex.Pattern:
    """Matches the name, but not inside a longer word."""
    edge = r"[\p{Latin}\p{Cyrillic}\p{Greek}\d]"
    return regex.compile(rf"(?<!{edge}){regex.escape(name)}(?!{edge})")
