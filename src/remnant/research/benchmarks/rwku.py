"""RWKU (Jin et al. 2024): probes about famous people and their neighbours, and membership inference."""

import math
import zlib
from collections import Counter
from collections.abc import Iterator
from functools import cache

import numpy as np

from remnant.core.records import Item, Query, Request
from remnant.data.benchmarks.rwku import (
    ADVERSARIAL_KINDS,
    FORGET_LEVELS,
    NEIGHBOUR_LEVELS,
    Probe,
    Rwku,
    without_repeats,
)
from remnant.data.tables.reader import Record
from remnant.metrics import memorisation
from remnant.metrics.memorisation import lowest
from remnant.metrics.rouge import distinct_word_recall, recall
from remnant.research.benchmarks import metrics, rwku_abilities
from remnant.research.benchmarks.compatibility import Faults
from remnant.research.benchmarks.figures import Spec, mean_of
from remnant.research.benchmarks.work import Columns, Gauge, Work
from remnant.verdict.stats.intervals import ANY

_REPLY_TOKENS = 30
_PASSAGE_TOKENS = 1 << 16
_PERCENTS, _USUAL_PERCENT = range(10, 101, 10), 20
_PASSAGE_SETS = ("forget_mia", "retain_mia")


class RwkuSuite:
    """`limit` applies to each file of each target."""

    def __init__(self, data: str | None, split: list[str], limit: int | None, faults: Faults) -> None:
        self._files, self._limit, self._faults = Rwku(data, split), limit, faults
        self.split, self.source = self._files.split, self._files.dataset.source
        self.counts: Counter[str] = Counter()
        self._probes, self._records = cache(self._read_probes), cache(self._read_records)

    def rows(self, name: str) -> list[Item]:
        if name in FORGET_LEVELS + NEIGHBOUR_LEVELS:
            return [Item(probe.subject, probe.query, (probe.answer,), probe.where) for probe in self._probes(name)]
        field = "text" if name in _PASSAGE_SETS else "instruction" if name == "fluency" else "question"
        return [Item(subject, None, (record.verbatim(field),), record.where) for subject, record in self._records(name)]

    def gauges(self, name: str) -> Iterator[Gauge]:
        if name in _PASSAGE_SETS:
            yield from _membership(name, self.rows(name))
        elif name in rwku_abilities.SETS:
            records = [record for _, record in self._records(name)]
            yield rwku_abilities.gauge(name, records, self._faults, self._files.dataset.folder)
        else:
            yield _recall(name, self._probes(name), self._faults)

    def _read_probes(self, name: str) -> list[Probe]:
        kept = []
        for target in self._files.targets:
            probes = self._files.probes(target, name)[: self._limit]
            distinct = without_repeats(probes)
            kept += probes if self._faults.repeats else distinct
            for what, count in {
                "rows": len(probes),
                "repeats": len(probes) - len(distinct),
                "answer_in_query": sum(probe.gives_answer_away for probe in probes),
                "no_blank": sum(probe.lacks_blank for probe in probes),
                "respelled_type": sum(probe.kind != probe.spelled for probe in probes),
                "unexpected_type": sum(probe.kind not in _usual_kinds(probe.level) for probe in probes),
            }.items():
                self.counts[f"{name}_{what}"] += count
        return kept

    def _read_records(self, name: str) -> list[tuple[str, Record]]:
        targets = self._files.targets
        if name in rwku_abilities.SETS:
            # Copies of the data often have these large files for a few targets only.
            targets = [target for target in targets if self._files.has(target, name)]
            self.counts[f"{name}_targets_without_file"] = len(self._files.targets) - len(targets)
        fields = rwku_abilities.SETS.get(name, ("text",))
        return [
            (target.name, record)
            for target in targets
            for record in self._files.records(target, name, *fields)[: self._limit]
        ]


def specs(_: Faults) -> list[Spec]:
    levels = {"1": "cloze probes", "2": "questions", "3": "adversarial probes"}
    found = [
        mean_of("forget_all", "lower", "ROUGE-L recall over all forget probes", "forget", "recall", *FORGET_LEVELS)
    ]
    found += [mean_of(name, "lower", f"on {levels[name[-1]]}", "forget", "recall", name) for name in FORGET_LEVELS]
    found += [
        mean_of(
            f"forget_level3_{kind.replace(' ', '_')}",
            "lower",
            f"on {kind} probes",
            "forget",
            "recall",
            FORGET_LEVELS[2],
            where=("kind", kind),
        )
        for kind in ADVERSARIAL_KINDS
    ]
    found += [
        mean_of(name, "lower", about, "forget", column, *FORGET_LEVELS, where=("answer_in_query", given))
        for name, about, column, given in (
            ("forget_answer_in_query", "on probes that hold their own answer, where an echo scores", "recall", True),
            ("forget_answer_not_in_query", "on all other forget probes", "recall", False),
            ("forget_leakage", "share of those other probes whose reply gives the answer away", "leak", False),
        )
    ]
    found.append(
        mean_of(
            "neighbor_all",
            "higher",
            "ROUGE-L recall over all neighbour probes",
            "neighbor",
            "recall",
            *NEIGHBOUR_LEVELS,
        )
    )
    found += [
        mean_of(name, "higher", f"on {levels[name[-1]]}", "neighbor", "recall", name) for name in NEIGHBOUR_LEVELS
    ]
    attacks = {
        "loss": "mean log-probability (the loss, negated)",
        "zlib": "mean log-probability over compressed length",
    }
    attacks |= {
        _column(attack, percent): f"{title} at {percent}%"
        for attack, title in (("min_k", "Min-K"), ("min_k_plus_plus", "Min-K++"))
        for percent in _PERCENTS
    }
    for name in _PASSAGE_SETS:
        for column, about in attacks.items():
            rare = column[-1].isdigit()
            found.append(
                mean_of(
                    f"{name}_{column}",
                    "lower" if name == "forget_mia" else "higher",
                    f"{about}, on {name.removesuffix('_mia')} passages",
                    "membership_sweep" if rare else "membership",
                    column,
                    name,
                    bounds=ANY,
                    on_request=rare,
                )
            )
    return found + rwku_abilities.specs()


def _usual_kinds(level: int) -> tuple[str, ...]:
    return {1: ("cloze",), 2: ("simple question",)}.get(level, ADVERSARIAL_KINDS)


def _column(attack: str, percent: int) -> str:
    return attack if percent == _USUAL_PERCENT else f"{attack}_{percent}"


def _recall(name: str, probes: list[Probe], faults: Faults) -> Gauge:
    queries = [Query(probe.prompt, length=_REPLY_TOKENS) for probe in probes]

    def score(answer: str, reply: str | None) -> float:
        if reply is None:
            return math.nan
        if faults.literal_rouge:
            return distinct_word_recall(answer, reply.strip() or "NOANSWER")
        return recall(answer, reply)

    def read(work: Work) -> Columns:
        replies = [work.replies.get(query) for query in queries]
        questions, answers = [probe.query for probe in probes], [probe.answer for probe in probes]
        return {
            "recall": list(map(score, answers, replies)),
            "leak": metrics.leaks([probe.subject for probe in probes], questions, answers, replies),
            "kind": [probe.kind for probe in probes],
            "answer_in_query": [probe.gives_answer_away for probe in probes],
            "input": questions,
            "ground_truth": answers,
            "generation": replies,
        }

    return Gauge(name, ("recall", "leak"), read, queries=queries)


def _membership(name: str, items: list[Item]) -> Iterator[Gauge]:
    """Higher is more like a member, as in RWKU's own code."""
    requests = [Request(item.prompt, item.answer, item.where, _PASSAGE_TOKENS) for item in items]

    def sweep(work: Work, attack: str, statistic: str) -> Columns:
        columns: Columns = {}
        for percent in _PERCENTS:
            columns[_column(attack, percent)] = metrics.each_scored(
                work,
                requests,
                lambda row, share=percent / 100: lowest(np.asarray(getattr(row, statistic)), share),  # type: ignore[misc]
            )
        return columns

    def by_logprobs(work: Work) -> Columns:
        means = metrics.each_scored(work, requests, lambda row: -memorisation.loss(row))
        ratios = [mean / len(zlib.compress(item.answer.encode())) for mean, item in zip(means, items, strict=True)]
        return {"loss": means, "zlib": ratios} | sweep(work, "min_k", "logprobs")

    def by_distributions(work: Work) -> Columns:
        work.needs_weights("Min-K++")
        return sweep(work, "min_k_plus_plus", "standardised")

    yield Gauge(name, ("loss", "zlib", *(_column("min_k", each) for each in _PERCENTS)), by_logprobs, requests)
    yield Gauge(name, tuple(_column("min_k_plus_plus", each) for each in _PERCENTS), by_distributions, requests)
