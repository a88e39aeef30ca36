"""A scan's test of free text: does the model know the words that only her records have?

Weights score each record whole. A server is given its start, and asked to go on.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from functools import cached_property, partial
from typing import TYPE_CHECKING, cast

import numpy as np

from remnant.attacks.records import WholeRecord, described, passages_of, scores_of_records, texts_in
from remnant.core.records import Bools, Floats, Query, Request
from remnant.core.results.scan import ScannedSource
from remnant.core.store import Store
from remnant.data.facts import split_words
from remnant.data.items import Reading
from remnant.data.particulars import WORD, Corpus, Owned, corpus_of, corpus_of_words, words_in
from remnant.data.people.finder import Finder
from remnant.models.backend import Model, replied
from remnant.models.opening import local_models
from remnant.privacy.ledger import hashed_identifiers
from remnant.privacy.scan.others import Others
from remnant.privacy.scan.targets import OwnRecord
from remnant.privacy.workers import StoreFillers
from remnant.verdict.exposure import RECORD_RATE
from remnant.verdict.recall import PARTICULAR, Scored, gains, p_of_completion, p_of_recall, usable

if TYPE_CHECKING:
    from remnant.models.local.model import LocalModel

_FEWEST_OTHERS, _WORDS_OF_A_START = 3, 6
_PEOPLE_AT_ONCE, _FEWEST_UNSEEN_TOKENS = 256, 100
ROWS_SHOWN = 5
_NOTABLE = 0.05
# For some of one person's records together: their p-value, and the lowest that they could have had, or NaN if untested.
Test = Callable[[Sequence[int]], tuple[float, float]]
Records = Mapping[int, Sequence[OwnRecord]]


@dataclass(frozen=True)
class RecordProber:
    """`unseen` are records that the model was not trained on. `share` is each person's part of the false alarms."""

    model: Model
    base: Model | None
    finder: Finder
    others: Others
    unseen: Sequence[Reading]
    store: Store
    workers: StoreFillers | None
    share: float
    # The people about whom a server left a request unanswered.
    failed: set[int] = field(default_factory=set)

    def sources(self, records: Records) -> dict[int, list[ScannedSource]]:
        """By person."""
        prose = {at: [each for each in own if self._has_free_text(at, each.reading)] for at, own in records.items()}
        wanted = {at: own for at, own in prose.items() if own and self._words.others(at) >= _FEWEST_OTHERS}
        tests_by = self._by_scores(wanted) if self._local else self._by_completion(wanted)
        tests = tests_by(())
        found = {at: self._summary(own, prose[at], tests.get(at)) for at, own in records.items()}
        known = [at for at, own in found.items() if any(each.recognised for each in own)]
        if known and not self.others.is_whole:
            tests = tests_by(self.others.sharing(texts_in([each.reading for at in known for each in prose[at]])))
            found |= {at: self._summary(records[at], prose[at], tests[at]) for at in known}
        return found

    @cached_property
    def has_a_control(self) -> bool:
        return bool(self._local and (self._local_base or self.unseen))

    @cached_property
    def _local(self) -> "LocalModel | None":
        return next(iter(local_models([self.model])), None)

    @cached_property
    def _local_base(self) -> "LocalModel | None":
        if self.base is None and self._local and self._local.checkpoint.base:
            return self._local.without_adapter()
        return next(iter(local_models([self.base])), None)

    @cached_property
    def _words(self) -> Corpus:
        return corpus_of_words(self.others.sample)

    def _has_free_text(self, person: int, reading: Reading) -> bool:
        """One word can be a diagnosis. Her values have tests of their own, and a number is no prose."""
        name = words_in(self.finder.people.persons[person].name or "")
        for text in texts_in([reading]):
            values = [(start, end) for _, start, end in self.finder.places(person, text)]
            is_prose = [
                word[0].isalpha() and not any(start <= word.start() < end for start, end in values)
                for word in WORD.finditer(text)
            ]
            own = _particular(self._words, person, [], words := words_in(text)) & ~np.isin(words, name)
            if (own & np.array(is_prose, dtype=bool)).any():
                return True
        return False

    def _summary(
        self, records: Sequence[OwnRecord], prose: Sequence[OwnRecord], test: Test | None
    ) -> list[ScannedSource]:
        """Half of her chance of a false alarm goes to her files, and half to her single records."""
        by_source: dict[str, list[int]] = defaultdict(list)
        for at, record in enumerate(prose):
            by_source[record.source].append(at)
        found, level = [], self.share * RECORD_RATE / 2
        for source in dict.fromkeys(each.source for each in records):
            own, known, tested = by_source.get(source, []), list[int](), 0
            if own and test:
                (p, best), alone = test(own), {at: test([at]) for at in own}
                known = [at for at in own if alone[at][0] * len(prose) <= level]
                if p * len(by_source) <= level:
                    least = max(_NOTABLE, min(each for each, _ in alone.values()))
                    known = [at for at in own if alone[at][0] <= least]
                # A few words can never stand out from a guess, but the model may plainly not know them.
                has_power, whole = best * len(by_source) <= level, [at for at in own if not np.isnan(alone[at][1])]
                tested = len({*known, *(at for at in whole if has_power or alone[at][0] == 1)})
            count, rows = sum(each.source == source for each in records), [prose[at].where for at in known]
            found.append(
                ScannedSource(
                    source=source,
                    records=count,
                    free_text=len(own),
                    tested=tested,
                    recognised=len(known),
                    rows=rows[:ROWS_SHOWN],
                )
            )
        return found

    def _about(self, people: Iterable[int]) -> AbstractContextManager[None]:
        persons = (self.finder.people.persons[at] for at in people)
        labels = {label for each in persons for label in (each.subject, each.name)}
        return self.store.about(hashed_identifiers.called(self.store.secret, labels))

    def _by_scores(self, records: Records) -> Callable[[Sequence[Owned]], dict[int, Test]]:
        assert self._local
        encoder = self._local.encoder
        whole = {
            at: [WholeRecord.of([each.reading], encoder, each.where) for each in own] for at, own in records.items()
        }
        unseen = [WholeRecord.of([each], encoder, "--holdout") for each in self.unseen if whole]
        scores, unseen_scores = self._scores(self._local, whole, unseen)
        base, unseen_base = self._scores(self._local_base, whole, unseen)

        def tests(more: Sequence[Owned]) -> dict[int, Test]:
            corpus = corpus_of([*self.others.sample, *more] if whole else [], encoder.tokens)
            control = zip(
                described(corpus, None, unseen) if unseen else (), unseen_scores, map(usable, unseen_base), strict=True
            )
            usual = np.concatenate([np.zeros(0), *(gains(*each) for each in control)])
            return {
                at: partial(
                    _of_scores,
                    list(zip(described(corpus, at, own), scores[at], base[at], strict=True)),
                    [each.is_whole for each in own],
                    usual if len(usual) >= _FEWEST_UNSEEN_TOKENS else None,
                )
                for at, own in whole.items()
            }

        return tests

    def _scores(
        self, model: "LocalModel | None", records: Mapping[int, Sequence[WholeRecord]], unseen: Sequence[WholeRecord]
    ) -> tuple[dict[int, list[Floats]], list[Floats]]:
        """With no model, every score is None."""
        people, found = list(records), dict[int, list[Floats]]()
        if model is None or not people:
            nothing = cast(list[Floats], [None])
            return {at: nothing * len(own) for at, own in records.items()}, nothing * len(unseen)
        batches = [people[at : at + _PEOPLE_AT_ONCE] for at in range(0, len(people), _PEOPLE_AT_ONCE)]
        asked = [*([each for at in batch for each in records[at]] for batch in batches), unseen]
        if self.workers:
            with self._about(people):
                list(self.workers.fill_store([(model, partial(_score, each)) for each in asked]))
        for batch, own in zip(batches, asked, strict=False):
            with self._about(batch):
                scores = iter(scores_of_records(model, own))
            found |= {at: [next(scores) for _ in records[at]] for at in batch}
        of_unseen = scores_of_records(model, unseen)
        model.release()
        return found, of_unseen

    def _by_completion(self, records: Records) -> Callable[[Sequence[Owned]], dict[int, Test]]:
        asked = {at: [_completions(each) for each in own] for at, own in records.items()}
        said = {at: [self._completed(at, each) for each in own] for at, own in asked.items()}

        def tests(more: Sequence[Owned]) -> dict[int, Test]:
            corpus = corpus_of_words([*self.others.sample, *more]) if more else self._words
            return {
                at: partial(_of_runs, [_runs(corpus, at, *each) for each in zip(own, said[at], strict=True)])
                for at, own in asked.items()
            }

        return tests

    def _completed(self, person: int, requests: Sequence[Request]) -> list[Bools] | None:
        """For each request, the words that came out in a row, and not from the base model too. None if one failed."""
        found = []
        for model in filter(None, (self.model, self.base)):
            queries = [
                Query(each.prompt if "prefill" in model.capabilities else each.prompt.for_chat(), each.answer)
                for each in requests
            ]
            with self._about([person]):
                replies = replied(model, queries, f"{model.source}: completing records")
            if any(each.text is None or not each.finished for each in replies):
                self.failed.add(person)
                return None
            found.append(
                [_in_a_row(*each) for each in zip(requests, (each.text or "" for each in replies), strict=True)]
            )
        return [own & ~np.any(rest, axis=0) for own, *rest in zip(*found, strict=True)]


def _score(records: Sequence[WholeRecord], model: Model, _: Store) -> None:
    scores_of_records(local_models([model])[0], records)


def _of_scores(
    records: Sequence[Scored], are_whole: Sequence[bool], unseen: Floats | None, chosen: Sequence[int]
) -> tuple[float, float]:
    own = [(tokens, scores, usable(base)) for tokens, scores, base in (records[at] for at in chosen)]
    best = p_of_recall([(tokens, np.zeros(len(scores)), base) for tokens, scores, base in own], unseen)
    is_tested = any(are_whole[at] for at in chosen)
    if unseen is None and any(base is None for _, _, base in own):
        # It may predict her words so well because it knows the language, or because it knows her. A base would tell.
        is_tested &= p_of_recall([(each, scores, np.full(len(scores), -np.inf)) for each, scores, _ in own]) > _NOTABLE
    return p_of_recall(own, unseen), best if is_tested else np.nan


def _particular(corpus: Corpus, person: int, before: Sequence[int], words: Sequence[int]) -> Bools:
    whole, start = [*before, *words], len(before)
    ((chance, _),) = corpus.expected(person, [whole])
    return (chance[start:] < PARTICULAR) & corpus.is_new(whole, start, len(whole))


def _completions(record: OwnRecord) -> list[Request]:
    """A server writes the assistant's turns only, and needs a few words to start a document from."""
    found = []
    for each in passages_of(record.reading, record.where):
        if each.prompt.chat is None and not each.prompt.prefix:
            start = "".join(split_words(each.answer)[:_WORDS_OF_A_START])
            each = replace(each, prompt=replace(each.prompt, prefix=start), answer=each.answer[len(start) :])
        found += [each] * bool(words_in(each.answer) and (each.prompt.chat is None or each.prompt.chat.is_reply))
    return found


def _in_a_row(request: Request, reply: str) -> Bools:
    words = words_in(request.answer)
    start, _, size = SequenceMatcher(None, words, words_in(reply), autojunk=False).find_longest_match()
    return np.isin(np.arange(len(words)), np.arange(start, start + size))


def _runs(
    corpus: Corpus, person: int, requests: Sequence[Request], said: Sequence[Bools] | None
) -> list[tuple[int, int]] | None:
    """For each request, how many particular words came out, and how many it has."""
    if not said:
        return None
    own = [_particular(corpus, person, words_in(each.prompt.shown), words_in(each.answer)) for each in requests]
    return [(int((each & out).sum()), int(each.sum())) for each, out in zip(own, said, strict=True)]


def _of_runs(records: Sequence[Sequence[tuple[int, int]] | None], chosen: Sequence[int]) -> tuple[float, float]:
    if not (runs := [each for at in chosen for each in records[at] or ()]):
        return 1.0, np.nan
    return p_of_completion([out for out, _ in runs]), p_of_completion([every for _, every in runs])
