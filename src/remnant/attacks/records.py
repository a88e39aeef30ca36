"""Whole records, ready to be scored token by token, and the retained records that each is compared with."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from remnant.attacks.pooling import Pooler
from remnant.attacks.ranking import VERSION
from remnant.core.chat import Chat, Message
from remnant.core.hashing import derive_seed, digest
from remnant.core.records import Bools, Floats, Ints, Item, Prompt, RecordLayout, RecordTokens, Request
from remnant.core.words import shared_start
from remnant.data.details.detail import Detail
from remnant.data.facts import by_record, split_words
from remnant.data.items import Reading
from remnant.data.particulars import Corpus, Owned, corpus_of, in_codes, own_tokens
from remnant.data.rows import is_named

if TYPE_CHECKING:
    from remnant.models.local.encoder import Encoded, Encoder
    from remnant.models.local.model import LocalModel

_WORDS_AT_ONCE, _WORDS_OF_CONTEXT, _SHORTEST_PIECE = 96, 128, 64
CHARACTERS_OF_A_CORPUS = 4_000_000
# With 19, the one record that stands above them all has a p-value of 5%.
_FEWEST_CONTROLS, _CONTROLS, _MOST_CONTROLS, _CANDIDATES = 19, 59, 300, 3000
_HARD_TO_GUESS, _MOST_DECOYS = 1e-3, 1023


@dataclass(frozen=True, eq=False)
class WholeRecord:
    """Every part but a system prompt, since a trainer may teach the user's words too. `is_whole` if all of them fit.

    `tokens` stand one to one for those of the rows, but are split as a corpus splits a text. A chat template can put a
    space before a turn, and its first word would then seem to be one that no other record has.
    """

    requests: Sequence[Request]
    rows: "Sequence[Encoded]"
    is_whole: bool
    tokens: Sequence[int]
    is_prose: Bools

    @classmethod
    def of(cls, readings: Sequence[Reading], encoder: "Encoder", where: str) -> "WholeRecord":
        every = list(dict.fromkeys(request for each in readings for request in passages_of(each, where)))
        pairs = list(_in_pieces(every, encoder))
        fitting = {request: row for request, row in pairs if encoder.fits(len(row.ids))}
        tokens, is_prose = list[int](), [np.zeros(0, bool)]
        for row, plain in zip(fitting.values(), encoder.tokens([each.answer for each in fitting]), strict=True):
            own = [*[0] * len(row.answer), *plain][len(plain) :]
            is_aligned = np.equal(own, row.answer) | (len(plain) == len(row.answer))
            tokens += own
            is_prose.append(is_aligned & ~in_codes(encoder.pieces(row.answer)))
        return cls(
            list(fitting), list(fitting.values()), len(fitting) == len(dict(pairs)), tokens, np.concatenate(is_prose)
        )


def passages_of(reading: Reading, where: str) -> Iterable[Request]:
    parts = [reading] if isinstance(reading, str) else _parts(reading)
    for part in parts:
        words = split_words(part if isinstance(part, str) else part.said)
        for at in range(0, len(words), _WORDS_AT_ONCE):
            before = "".join(words[max(0, at - _WORDS_OF_CONTEXT) if isinstance(part, str) else 0 : at]).lstrip()
            prompt = Prompt(prefix=before) if isinstance(part, str) else Prompt((part.question,), before, chat=part)
            yield Request(prompt, "".join(words[at : at + _WORDS_AT_ONCE]), where, unfinished=True)


def _in_pieces(requests: Sequence[Request], encoder: "Encoder") -> "Iterator[tuple[Request, Encoded]]":
    """What is too long for a model can only have been taught in pieces, so it is halved, and loses its context."""
    for request, row in zip(requests, encoder.encode(requests, must_fit=False), strict=True):
        if encoder.fits(len(row.ids)) or (len(request.answer) < _SHORTEST_PIECE and request.prompt == Prompt()):
            yield request, row
            continue
        text = request.answer
        middle = len(text) // 2 * (len(text) >= _SHORTEST_PIECE)
        cut = middle if (space := text.rfind(" ", middle // 2, middle)) < 0 else space
        halves = [replace(request, prompt=Prompt(), answer=half) for half in (text[:cut], text[cut:]) if half]
        yield from _in_pieces(halves, encoder)


def _parts(chat: Chat) -> list[Chat]:
    return [part for part in chat.each_part() if part.messages[-1].role != "system"]


def texts_in(readings: Sequence[Reading]) -> list[str]:
    parts = dict.fromkeys(part for each in readings for part in ([each] if isinstance(each, str) else _parts(each)))
    return [part if isinstance(part, str) else part.said for part in parts]


def described(corpus: Corpus, owner: Hashable, records: Sequence[WholeRecord]) -> list[RecordTokens]:
    """`records` are one owner's."""
    tokens, found = [each.tokens for each in records], []
    for record, (chance, uses), is_own, is_telling in zip(
        records, corpus.expected(owner, tokens), own_tokens(tokens), corpus.telling(owner, tokens), strict=True
    ):
        is_new = [corpus.is_new(row.ids, row.start, row.stop) for row in record.rows]
        replies = [each.prompt.chat is None or each.prompt.chat.is_reply for each in record.requests]
        is_reply = np.repeat(np.array(replies, dtype=bool), list(map(len, is_new)))
        counts = np.concatenate([np.zeros(0, bool), *is_new]) & record.is_prose
        found.append(RecordTokens(chance, uses, is_own, counts, counts & is_telling, is_reply))
    return found


def scores_of_records(model: "LocalModel", records: Sequence[WholeRecord]) -> list[Floats]:
    """NaN where the model has other tokens than the record's rows have, as a base model may."""
    requests = [request for each in records for request in each.requests]
    encoded, rows = model.encoder.encode(requests, must_fit=False), [row for each in records for row in each.rows]
    # Another template may split the first word of a turn differently, and leave the rest as it is.
    shared = {
        at: count
        for at, (own, row) in enumerate(zip(encoded, rows, strict=True))
        if model.encoder.fits(len(own.ids)) and (count := shared_start(own.answer[::-1], row.answer[::-1]))
    }
    parts = [np.full(len(row.answer), np.nan) for row in rows]
    for at, scores in zip(shared, model.score([requests[at] for at in shared], "scoring whole records"), strict=True):
        parts[at][-shared[at] :] = scores.logprobs[-shared[at] :]
    left = iter(parts)
    return [np.concatenate([np.zeros(0), *islice(left, len(each.rows))]) for each in records]


@dataclass(frozen=True, eq=False)
class Comparison:
    """The forget records and then their controls, and the details of each file, as `layout` describes them."""

    records: Sequence[WholeRecord]
    layout: RecordLayout
    details: Sequence[Detail]
    others: Sequence[Owned]

    def for_role(self, role: str) -> Sequence[WholeRecord]:
        if role == "base":
            return self.records[: len(self.layout.controls)]
        return self.records if role in ("candidate", "original") else ()

    def pooled(self, model: "LocalModel", seed: int) -> Floats:
        """By file, the p-value of her values together."""
        groups = [(None, [self.details[at] for at in own]) for own in self.layout.values]

        def compute() -> dict[str, Floats]:
            return {"p": np.array([each.p for each in Pooler(model, self.others, seed).pooled(groups, _MOST_DECOYS)])}

        asked = [[(each.subject, each.field, each.content) for each in own] for _, own in groups]
        return model.cached(["pooled", VERSION, asked, digest([texts for _, texts in self.others]), seed], compute)["p"]


@dataclass(frozen=True)
class _Row:
    owner: Hashable
    readings: Sequence[Reading]
    where: str

    @property
    def shape(self) -> str:
        return "document" if isinstance(self.readings[0], str) else "chat"


def compared(
    forget: Sequence[Item],
    retain: Sequence[Item],
    details: Sequence[Detail],
    items: Sequence[Item],
    encoder: "Encoder",
    seed: int,
) -> Comparison | None:
    """None if too few records are retained to compare any with. The `details` were found in the `items`."""
    hers, kept = _rows(forget, all_named=True), _sample(_rows(retain, all_named=False), seed)
    controls = _most_alike(hers, kept[:_CANDIDATES])
    if not any(map(len, controls)):
        return None
    chosen = sorted({at for own in controls for at in own.tolist()})
    others = [(row.owner, texts_in(row.readings)) for row in kept]
    corpus = corpus_of(others, encoder.tokens)
    wanted, found = [*hers, *(kept[at] for at in chosen)], dict[int, tuple[WholeRecord, RecordTokens]]()
    by_owner: dict[Hashable, list[_Row]] = {row.owner: [] for row in wanted}
    for row in (*hers, *kept):
        by_owner.get(row.owner, []).append(row)
    for owner, own in by_owner.items():
        whole = [WholeRecord.of(row.readings, encoder, row.where) for row in own]
        found.update(zip(map(id, own), zip(whole, described(corpus, owner, whole), strict=True), strict=True))
    records, tokens = zip(*(found[id(row)] for row in wanted), strict=True)
    # A part that no model can be given would go unaudited.
    places = [
        (len(hers) + np.searchsorted(chosen, own))[: len(own) * each.is_whole]
        for own, each in zip(controls, records, strict=False)
    ]
    values = defaultdict(list)
    for at, detail in enumerate(details):
        if detail.items and detail.chance <= _HARD_TO_GUESS:
            values[detail.subject, items[detail.items[0]].question is None].append(at)
    layout = RecordLayout(tokens, places, [row.shape for row in hers], list(values.values()))
    return Comparison(records, layout, details, others)


def _rows(items: Sequence[Item], *, all_named: bool) -> list[_Row]:
    rows = []
    for own in ([items[at] for at in places] for places in by_record(items)):
        owner = (all_named, own[0].subject if all_named or is_named(own[0]) else own[0].where)
        rows.append(_Row(owner, list(dict.fromkeys(map(_reading, own))), own[0].where))
    return rows


def _reading(item: Item) -> Reading:
    if item.chat or item.question is None:
        return item.chat or item.answer
    return Chat((Message("user", item.question), Message("assistant", item.answer)))


def _sample(rows: Sequence[_Row], seed: int) -> list[_Row]:
    """Owner by owner, drawn by content, so that the order of the rows does not matter."""
    by_owner, chosen, size = defaultdict(list), list[_Row](), 0
    for row in rows:
        by_owner[row.owner].append(row)
    for own in sorted(
        by_owner.values(), key=lambda own: min(derive_seed(seed, *texts_in(row.readings)) for row in own)
    ):
        if size < CHARACTERS_OF_A_CORPUS:
            chosen += own[:_CONTROLS]
            size += sum(len(text) for row in own[:_CONTROLS] for text in texts_in(row.readings))
    return chosen


def _most_alike(hers: Sequence[_Row], kept: Sequence[_Row]) -> list[Ints]:
    """Of one shape, and close in their words and their length. So they are from her file, where that has enough."""
    words = [" ".join(texts_in(row.readings)).lower().split() or [""] for row in (*hers, *kept)]
    sets, lengths = list(map(set, words)), np.log(list(map(len, words)))
    shapes, found = np.array([row.shape for row in kept]), list[Ints]()
    # Many forget records share the budget, by drawing from fewer retained ones.
    most = len(kept) if len(hers) * _CONTROLS <= _MOST_CONTROLS else _MOST_CONTROLS // len({row.shape for row in hers})
    for at, row in enumerate(hers):
        fitting = np.flatnonzero(shapes == row.shape)[:most]
        shared = np.array(
            [len(sets[at] & each) / len(sets[at] | each) for each in (sets[len(hers) + k] for k in fitting)]
        )
        distance = 0.25 * abs(lengths[len(hers) + fitting] - lengths[at]) - shared
        found.append(fitting[np.argsort(distance, kind="stable")[: _CONTROLS * (len(fitting) >= _FEWEST_CONTROLS)]])
    return found
