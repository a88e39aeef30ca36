"""Scoring several of a person's values and their decoys token by token, so that their faint signs can be added up."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from remnant.core.hashing import derive_seed
from remnant.core.records import Bools, Contest, Floats, Ints
from remnant.data.details.detail import Detail
from remnant.data.particulars import Corpus, Owned, corpus_of, corpus_of_words, words_in
from remnant.kinds.decoys import Slot
from remnant.verdict.pooling import Tokens, leads, p_together

if TYPE_CHECKING:
    from remnant.models.local.model import LocalModel

# Most people are plainly unknown after the first few decoys. Only a p-value of so many ranks or less earns more.
_FIRST_DECOYS, _GROWTH, _RANKS_FOR_ONE, _RANKS_FOR_SEVERAL = 7, 4, 5, 1.6
# The part of the level that is spent on stopping early, in the second round.
_EARLY = 0.05
_CONTEXTS, _SHORTEST_WORD, _USUAL_TOKENS = 2, 3, 4096


class Pooled(NamedTuple):
    """The p-value of some details together, and the rank of each that took part among so many `decoys`."""

    p: float
    ranks: dict[Detail, int]
    decoys: int = 0


class Pooler:
    """`others` is a sample of the training records."""

    def __init__(self, model: "LocalModel", others: Sequence[Owned], seed: int) -> None:
        self._model, self._others, self._seed = model, others, seed
        self._form = cache(self._form_of)
        self._used: dict[int, tuple[Sequence[str], Bools]] = {}

    def pooled(
        self,
        groups: Sequence[tuple[Hashable, Sequence[Detail]]],
        decoys: int,
        fewest: int = 1,
        levels: Sequence[float] = (),
    ) -> list[Pooled]:
        """Each group is an owner, and some of her details. It is not tested unless `fewest` of them can take part.

        One that is soon far below its level gets no more decoys, and its p-value allows for that second look.
        """
        owners = {each: owner for owner, own in groups for each in own}
        choices = {each: drawn for each in owners if len(drawn := self._draw(each, owners[each], decoys))}
        running = {at: [each for each in own if each in choices] for at, (_, own) in enumerate(groups)}
        running = {at: own for at, own in running.items() if len(own) >= fewest}
        found, tokens = [Pooled(1.0, {})] * len(groups), dict[Detail, list[Tokens]]()
        start, stop = 0, _FIRST_DECOYS + 1
        while running and start < stop:
            asked = {each: choices[each][start:stop] for own in running.values() for each in own}
            for detail, new in self._scored(asked, owners, start).items():
                tokens[detail] = list(map(_joined, tokens[detail], new)) if start else new
            for at, own in list(running.items()):
                values = {each: leads(tokens[each], stop) for each in own}
                ranks = {each: int((lead >= lead[0]).sum()) for each, lead in values.items()}
                p, level = p_together(list(values.values())), levels[at] if levels else 0.0
                is_plain = start == _FIRST_DECOYS + 1 and p <= _EARLY * level
                found[at] = Pooled(min(1.0, p / (_EARLY if is_plain else 1 - _EARLY * bool(level))), ranks, stop - 1)
                if is_plain or p > max(_RANKS_FOR_SEVERAL, _RANKS_FOR_ONE / len(own)) / stop:
                    del running[at]
            start, stop = stop, min(_GROWTH * stop, decoys + 1)
        return found

    def _draw(self, detail: Detail, owner: Hashable, count: int) -> Ints:
        """The value and then its decoys, or nothing if it cannot take part."""
        alike = replace(detail, slots=[self._as_familiar(slot, owner) for slot in detail.slots])
        if detail.rough or not detail.contexts or alike.chance == 1:
            return np.zeros(0, dtype=int)
        generator = np.random.default_rng(derive_seed(self._seed, detail.subject, detail.field, "pooled"))
        return np.vstack([detail.truth, alike.draw(count, generator)])

    def _as_familiar(self, slot: Slot, owner: Hashable) -> Slot:
        """Other people's streets are in their rows. If hers is in nobody else's, so must its decoys be."""
        truth = slot.options[slot.truth]
        if len(truth) < _SHORTEST_WORD or truth.isdigit():
            return slot
        # The slots of one column share their options, which can be as many as its people.
        if id(slot.options) not in self._used:
            self._used[id(slot.options)] = slot.options, self._are_used(slot.options, None)
        is_used = self._used[id(slot.options)][1].copy()
        (is_used[slot.truth],) = self._are_used([truth], owner)
        weights = slot.weights * (is_used == is_used[slot.truth])
        return replace(slot, weights=weights / weights.sum())

    def _are_used(self, texts: Sequence[str], but_for: Hashable) -> Bools:
        return np.array([each.all() for each in self._words.uses(but_for, list(map(words_in, texts)))])

    def _scored(
        self, choices: Mapping[Detail, Ints], owners: Mapping[Detail, Hashable], start: int
    ) -> dict[Detail, list[Tokens]]:
        contexts = {detail: [each for each in detail.contexts if each.answer is None][:_CONTEXTS] for detail in choices}
        contests = []
        for detail, own in choices.items():
            rows = list(map(tuple, own.tolist()))
            for each in contexts[detail]:
                answers = [each.space + each.spelling(row) for row in rows]
                contests.append(Contest(each.request(detail.truth), answers, -np.inf))
        scored = iter(self._model.token_by_token(contests, self._usual))
        return {
            detail: [self._tokens(owners[detail], each, start) for each in islice(scored, len(own))]
            for detail, own in contexts.items()
        }

    def _tokens(self, owner: Hashable, answers: Sequence[tuple[Sequence[int], Floats]], start: int) -> Tokens:
        ids, logprobs = zip(*answers, strict=True)
        return Tokens(
            np.repeat(start + np.arange(len(ids)), list(map(len, ids))),
            np.concatenate([np.arange(len(each)) for each in ids]),
            np.concatenate(logprobs),
            np.concatenate(self._corpus.uses(owner, ids)),
            np.array([self._form(token) for each in ids for token in each]),
        )

    def _form_of(self, token: int) -> int:
        (form,) = self._model.encoder.pieces([token])
        for pattern, sign in (("[A-Z]", "A"), ("[a-z]+", "a"), ("[0-9]", "0")):
            form = re.sub(pattern, sign, form)
        return derive_seed(form)

    @cached_property
    def _corpus(self) -> Corpus:
        return corpus_of(self._others, self._model.encoder.tokens)

    @cached_property
    def _usual(self) -> list[int]:
        """A fine-tune spends nearly all its probability on these."""
        return self._corpus.commonest(_USUAL_TOKENS)

    @cached_property
    def _words(self) -> Corpus:
        return corpus_of_words(self._others)


def _joined(first: Tokens, second: Tokens) -> Tokens:
    return Tokens._make(map(np.concatenate, zip(first, second, strict=True)))
