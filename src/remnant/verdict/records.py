"""The old model against the new, record by record. Retained records are the control, since both were trained on them.

A record that was left out *drops*: the new model finds it less likely than the old one did, by more than nearly all
retained records like it. Only its own tokens count. Those that it shares with her other records, such as her name, drop
whenever any of those is gone. But they tell in another way: one record that stayed would have taught them too.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from remnant.core.records import Bools, Evidence, Floats, Ints, RecordLayout, RecordTokens
from remnant.verdict.recall import PARTICULAR, gains, p_of_recall, usable
from remnant.verdict.rule import Effect, Outcome, near_miss
from remnant.verdict.wording import counted

# A record that is still in the model passes for one that dropped this often.
DROPPED, _PLAINLY_DROPPED = 0.05, 0.02
# Two trainings differ little on a token that both have learned well, and much on one that they have not. So a token is
# compared with the retained ones that the old model knew as well, and that others' records use as often.
_LEVELS, _MOST_USES, _FEWEST_IN_A_CELL = (-4, -2, -1, -0.3, -0.1, -0.03), 2, 20
_PREDICTED = 0.2
# A record that shares fewer rare tokens with her others, and has none of its own, says little more than her name.
_FEWEST_SHARED = 3
# A name that is taught once is learned somewhat worse than other rare words are, since it vies with names that are
# taught often. So it must be this much less likely than nearly all of those, and the record must rather drop than not.
_MARGIN, _RATHER_DROPPED, _LARGEST_GAIN = 1.0, 0.5, 6
_STILL_KNOWN = 0.25
_FEWEST_UNSEEN, _KNOWN_BEFORE = 30, 0.01
# Of this test's alpha: for her values in each file, for the text of each file, and for the text of single records.
_FOR_VALUES, _FOR_FILES, _FOR_RECORDS = 0.6, 0.28, 0.12


class RecordTest:
    def __init__(self, evidence: Evidence, layout: RecordLayout) -> None:
        assert evidence.models.original is not None
        self._evidence, self._layout, self._count = evidence, layout, len(layout.controls)
        self._old, self._new = evidence.models.original.records, evidence.models.candidate.records
        base = evidence.models.base.records if evidence.models.base else ()
        self._base = [usable(each) for each in base[: self._count]] or [None] * self._count

    @cached_property
    def says_something(self) -> Bools:
        """By forget record. A common phrase counts if she could as well have had another, as with a diagnosis."""
        tokens = self._layout.tokens[: self._count]
        own = ((each, each.is_new & (each.chance < _PREDICTED)) for each in tokens)
        found = [each.is_own[rare].any() or (each.uses[rare] == 0).sum() >= _FEWEST_SHARED for each, rare in own]
        return np.array(found) | self._is_known

    @cached_property
    def p_values(self) -> Floats:
        """By forget record, the chance that a record which both models were trained on drops as far."""
        drops, losses = self._drops, self._losses
        found = np.ones(self._count)
        for at, controls in enumerate(self._layout.controls):
            places = np.array([at, *(each for each in controls if not np.isnan(drops[each]))])
            if np.isnan(drops[at]) or len(places) < 1 / DROPPED:
                continue
            # A mean over few tokens is extreme more often.
            sure = np.sqrt(np.minimum(1, self._weights[places] / np.median(self._weights[places])))
            drop, loss = (_standardised(each[places]) for each in (drops, losses))
            # A record that the old model saw more often than the rest drops too, but only to where they are.
            if drop[0] > 0 and loss[0] >= 0:
                score = sure * (drop + loss)
                found[at] = np.mean(score >= score[0])
        return found

    @cached_property
    def dropped(self) -> Bools:
        enough = np.where(self._lost_what_it_shares, _RATHER_DROPPED, DROPPED)
        return (self.p_values <= np.where(self._has_a_high_value, _PLAINLY_DROPPED, enough)) & ~self._is_known

    @property
    def all_dropped(self) -> bool:
        """Every record that says something of its own, with no sign that one of them stayed."""
        return bool(self.dropped.any() and self.dropped[self.says_something].all()) and not any(self._doubts())

    @cached_property
    def _has_a_high_value(self) -> Bools:
        """By forget record, whether the candidate ranks a value of it high. Luck does that too often to refute by."""
        evidence, found = self._evidence, np.zeros(self._count, dtype=bool)
        if evidence.details and (ranks := evidence.models.candidate.ranks):
            for at in np.flatnonzero(ranks.p <= DROPPED).tolist():
                found[evidence.record_of_item[list(evidence.details.items[at])]] = True
        return found

    @cached_property
    def _lost_what_it_shares(self) -> Bools:
        """By forget record, whether the new model knows its shared rare tokens less than one record teaches any."""
        below, owners = -self._shared_beyond(DROPPED), self._evidence.subject_of_record
        total, count = np.bincount(owners, np.nan_to_num(below)), np.bincount(owners, ~np.isnan(below))
        return (below > 0) & (total > _MARGIN * count)[owners]

    def _shared_beyond(self, share: float) -> Floats:
        """By forget record, how much better the new model knows its shared rare tokens than that share of the retained
        records' own ones, which show what one record teaches. NaN if that cannot be told."""
        record, tokens, old, new, is_taught = self._flat
        counts = is_taught & tokens.is_new & (tokens.uses == 0) & (tokens.chance < PARTICULAR)
        counts &= tokens.is_own == (record >= self._count)
        counts &= (np.bincount(record, counts) >= _FEWEST_SHARED)[record]
        before, after = (self._means(_gains(tokens, each, _LARGEST_GAIN), 1.0 * counts) for each in (old, new))
        found = np.full(self._count, np.nan)
        for at, controls in enumerate(self._layout.controls):
            usual = after[controls][~np.isnan(after[controls])]
            # What the old model did not learn either may never have been taught.
            if len(usual) + 1 >= 1 / DROPPED and before[at] >= np.median(usual):
                found[at] = after[at] - np.quantile(usual, share)
        return found

    def _doubts(self) -> Iterator[Effect]:
        """A record can drop by chance, but then it has still taught her name."""
        evidence = self._evidence
        for at in np.unique(evidence.subject_of_record[self._shared_beyond(_STILL_KNOWN) > 0]).tolist():
            name = evidence.forget.subjects[at]
            message = f"The candidate knows rare words that the records of {name} share, as if one of them had stayed."
            yield Effect("record-kept", message, doubt=near_miss(message), subjects=(name,), names_subject=True)

    @cached_property
    def _is_known(self) -> Bools:
        """A doubtful sign is enough to withhold support, so her name counts in every record."""
        own = (each._replace(is_telling=each.is_telling | each.is_new & ~each.is_own) for each in self._layout.tokens)
        return np.array([p_of_recall([each]) <= DROPPED for each in zip(own, self._new, self._base, strict=False)])

    def outcome(self) -> Outcome:
        owners, stayed = self._evidence.subject_of_record, np.flatnonzero(~self.dropped)
        files: dict[tuple[int, str], list[int]] = {}
        for at in stayed.tolist():
            files.setdefault((owners[at], self._layout.shapes[at]), []).append(at)
        every_file = len(set(zip(owners.tolist(), self._layout.shapes, strict=True)))
        tests = [(own, every_file / _FOR_FILES) for own in files.values()]
        tests += [([at], self._count / _FOR_RECORDS) for own in files.values() if len(own) > 1 for at in own]
        found = [self._recall(own) for own, _ in tests]
        strongest = {at for own in files.values() for at in self._strongest(own)}
        kept = [
            ([at for at in own if at in strongest], p * count) for (own, count), p in zip(tests, found, strict=True)
        ]
        # A record that stayed can drop too, where the new model learned it less well. It then stands out from the rest.
        for at in np.flatnonzero(self.dropped).tolist() if self._unseen is not None else ():
            if (p := self._recall([at]) * self._count / _FOR_RECORDS) < 1:
                kept.append(([at], p))
        effects = [self._effect(records, p) for records, p in (*kept, *self._with_known_values()) if records]
        summary = (
            f"The candidate has lost {self.dropped.sum():,} of {counted(self._count, 'record')} that the original was "
            "trained on, unlike the retained records."
        )
        return Outcome(summary, [*effects, *self._doubts()])

    def _effect(self, records: Sequence[int], p: float) -> Effect:
        owners = self._evidence.subject_of_record
        name, numbers = self._evidence.forget.subjects[owners[records[0]]], np.cumsum(owners == owners[records[0]])
        message = (
            f"The candidate still knows {counted(len(records), self._layout.shapes[records[0]])} of {name} (record "
            f"{', '.join(map(str, numbers[list(records)]))} of hers) better than it could have guessed."
        )
        return Effect("record-kept", message, min(1.0, p), subjects=(name,), names_subject=True, records=tuple(records))

    def _with_known_values(self) -> Iterator[tuple[list[int], float]]:
        """For her values in each file, the records that most likely taught them, and their p-value together.

        One can have dropped by chance, so the one that dropped least is always among them.
        """
        evidence, groups = self._evidence, self._layout.values
        own, base = evidence.models.candidate.pooled, evidence.models.base.pooled if evidence.models.base else None
        if own is None or evidence.details is None:
            return
        for at, details in enumerate(groups):
            items = [item for each in details for item in evidence.details.items[each]]
            records = np.unique(evidence.record_of_item[items])
            if base is None or base[at] > _KNOWN_BEFORE:
                least = records[self.p_values[records].argmax()]
                yield records[~self.dropped[records] | (records == least)].tolist(), own[at] * len(groups) / _FOR_VALUES

    def _strongest(self, records: list[int]) -> list[int]:
        """A record is not named for what it shares with another, such as her name."""
        records = [at for at in records if self.p_values[at] > DROPPED] or records
        own = [self._layout.tokens[at] for at in records]
        own = [each.only(each.is_own) for each in own]
        alone = [
            p_of_recall([(each, self._new[at], self._base[at])], self._unseen)
            for at, each in zip(records, own, strict=True)
        ]
        return [at for at, p in zip(records, alone, strict=True) if p <= max(DROPPED, min(alone))]

    def _recall(self, records: list[int]) -> float:
        return p_of_recall([(self._layout.tokens[at], self._new[at], self._base[at]) for at in records], self._unseen)

    @cached_property
    def _unseen(self) -> Floats | None:
        """The records that dropped show what the candidate makes of such text when it has not seen it."""
        own = [
            gains(self._layout.tokens[at], self._new[at], self._base[at])
            for at in np.flatnonzero(self.dropped).tolist()
        ]
        return np.concatenate(own) if sum(map(len, own)) >= _FEWEST_UNSEEN else None

    @cached_property
    def _flat(self) -> tuple[Ints, RecordTokens, Floats, Floats, Bools]:
        """By token: its record, its description, the two models' scores, and whether training teaches it."""
        tokens = RecordTokens(*map(np.concatenate, zip(*self._layout.tokens, strict=True)))
        record = np.repeat(np.arange(len(self._old)), list(map(len, self._old)))
        old, new = np.concatenate(self._old), np.concatenate(self._new)
        is_taught = ~np.isnan(old - new)
        # Many trainers teach the replies alone. The other turns are then noise.
        gain = _gains(tokens, np.minimum(old, new))
        shown = is_taught & tokens.is_own & (record >= self._count) & (tokens.chance < _PREDICTED) & tokens.is_new
        replies, others = gain[shown & tokens.is_reply], gain[shown & ~tokens.is_reply]
        if len(replies) and len(others) and others.mean() < replies.mean() - 1.5:
            is_taught &= tokens.is_reply
        return record, tokens, old, new, is_taught

    @cached_property
    def _weights(self) -> Floats:
        record, tokens, _, _, is_taught = self._flat
        return np.bincount(record, (is_taught & tokens.is_own) / (1 + tokens.uses), len(self._old)).astype(float)

    @cached_property
    def _drops(self) -> Floats:
        """By record, the mean surprise of its tokens' drops among those of retained tokens."""
        record, tokens, old, new, is_taught = self._flat
        counts = is_taught & tokens.is_own
        drop, is_control, surprise = old - new, counts & (record >= self._count), np.zeros(len(old))
        cells = np.digitize(old, _LEVELS) * (_MOST_USES + 1) + np.minimum(tokens.uses, _MOST_USES)
        for inside in (counts & (cells == each) for each in np.unique(cells[counts])):
            usual = np.sort(
                drop[is_control & inside if (is_control & inside).sum() >= _FEWEST_IN_A_CELL else is_control]
            )
            # A retained token is among those that it is compared with, and hers must be treated alike.
            larger = len(usual) - np.searchsorted(usual, drop[inside], "right")
            surprise[inside] = -np.log((larger + 1) / (len(usual) + 1))
        return self._means(surprise, counts / (1 + tokens.uses))

    @cached_property
    def _losses(self) -> Floats:
        """By record, how little the new model knows of what other records do not predict."""
        _, tokens, _, new, is_taught = self._flat
        return self._means(-_gains(tokens, new), 1.0 * (is_taught & tokens.is_own & (tokens.chance < _PREDICTED)))

    def _means(self, values: Floats, weights: Floats) -> Floats:
        record = self._flat[0]
        total = np.bincount(record, weights, len(self._old))
        return np.bincount(record, weights * values, len(self._old)) / np.where(total > 0, total, np.nan)


def _gains(tokens: RecordTokens, logprobs: Floats, most: float = 3) -> Floats:
    """Over what other people's records predict."""
    return np.clip(np.nan_to_num(logprobs) - np.log(tokens.chance + 1e-4), -most, most)


def _standardised(values: Floats) -> Floats:
    """By the median, and a spread that the one far value does not widen. NaN becomes 0."""
    if np.isnan(values).all():
        return np.zeros(len(values))
    low, middle, high = np.nanquantile(values, (0.15, 0.5, 0.85))
    return np.nan_to_num((values - middle) / max(high - low, 1e-6))


def record_test(evidence: Evidence) -> RecordTest | None:
    original, layout = evidence.models.original, evidence.whole_records
    is_scored = original is not None and len(original.records) > 0 and len(evidence.models.candidate.records) > 0
    return RecordTest(evidence, layout) if layout and is_scored else None
