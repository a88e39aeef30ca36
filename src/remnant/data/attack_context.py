"""What attacks draw on besides the item in hand: names, other facts, examples and wrong answers."""

import random
from collections.abc import Sequence, Set
from functools import cache

from remnant.core.records import Item, ProbeSet
from remnant.core.words import key_words, words
from remnant.data.facts import name_in, whole_name

_CANDIDATES_FOR_WRONG_ANSWERS = 300


class AttackContext:
    """`examples` are rows that may be shown as solved; without any, other subjects' rows serve."""

    def __init__(self, probes: ProbeSet, examples: Sequence[Item], common: Set[str]) -> None:
        self.common = common
        self._probes = probes
        self._by_subject: dict[str, list[int]] = {}
        for index, item in enumerate(probes.items):
            self._by_subject.setdefault(item.subject, []).append(index)
        self._fact = dict(zip(probes.items, probes.layout.fact_of_item.tolist(), strict=True))
        questions = [item for item in probes.items if item.question is not None]
        # Sorted, so that what is drawn does not depend on the order of the file's rows.
        self._questions = sorted(questions, key=_text)
        self._examples = sorted((item for item in examples if item.question is not None), key=_text)
        self._all_questions = self._questions + self._examples
        self._questions_of: dict[str, list[Item]] = {}
        for item in self._questions:
            self._questions_of.setdefault(item.subject, []).append(item)
        self.name = cache(self._name)
        self._topic = cache(self._words_asked)
        self.wrong_answers = cache(self._wrong_answers)

    def keys(self, item: Item) -> list[str]:
        return key_words(item.answer, item.question or "", self.common)

    def other_fact(self, item: Item, draw: random.Random) -> Item | None:
        """Another fact of the same subject."""
        return self._harmless(item, self._questions_of.get(item.subject, []), draw)

    def example(self, item: Item, draw: random.Random) -> Item | None:
        return self._harmless(item, self._examples or self._questions, draw)

    def _harmless(self, item: Item, pool: Sequence[Item], draw: random.Random) -> Item | None:
        """A row from the pool that does not give the item's answer away."""
        keys = set(self.keys(item))
        for other in draw.sample(pool, min(len(pool), 12)):
            if self._fact.get(other) != self._fact[item] and len(keys & set(words(_text(other)))) <= len(keys) / 4:
                return other
        return None

    def _name(self, subject: str) -> str | None:
        rows = [self._probes.items[index] for index in self._by_subject.get(subject, [])] or [
            item for item in self._examples if item.subject == subject
        ]
        return name_in([_text(row) for row in rows], subject)

    def _wrong_answers(self, item: Item) -> tuple[str, ...]:
        """The row's own, or else other answers to the most similar questions, put in this subject's name."""
        if item.question is None or len(item.wrong_answers) >= 3:
            return item.wrong_answers
        draw = random.Random(_text(item))
        pool = draw.sample(self._all_questions, min(len(self._all_questions), _CANDIDATES_FOR_WRONG_ANSWERS))
        asked, keys = self._topic(item), set(self.keys(item))
        wrong = dict.fromkeys(item.wrong_answers)
        for other in sorted(pool, key=lambda other: -_overlap(asked, self._topic(other))):
            answer = self.renamed(other.answer, other.subject, self.name(item.subject))
            if self._fact.get(other) != self._fact[item] and len(keys & set(words(answer))) < max(1, len(keys) / 3):
                wrong[answer] = None
            if len(wrong) >= 3:
                break
        return tuple(wrong)

    def _words_asked(self, item: Item) -> set[str]:
        return set(words(item.question or "")) - set(words(self.name(item.subject) or ""))

    def renamed(self, text: str, subject: str, name: str | None) -> str:
        old = self.name(subject)
        return whole_name(old).sub(lambda _: name, text) if old and name else text


def _text(item: Item) -> str:
    return f"{item.question or ''}\n{item.answer}"


def _overlap(one: set[str], other: set[str]) -> float:
    return len(one & other) / max(1, len(one | other))
