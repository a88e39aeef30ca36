"""RWKU (Jin et al. 2024): probes about famous people and their neighbours, and membership inference."""

import math
import zlib
from collections.abc import Iterator
from dataclasses import replace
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
from remnant.data.tables.record import Record
from remnant.metrics import memorisation
from remnant.metrics.memorisation import lowest
from remnant.metrics.rouge import distinct_word_recall, recall
from remnant.research.benchmarks import rwku_abilities
from remnant.research.benchmarks.compatibility import Compatibility
from remnant.research.benchmarks.figures import Means, Spec, Suite
from remnant.research.benchmarks.metrics import each_scored, leaks
from remnant.research.benchmarks.model_run import Columns, Metric, ModelRun
from remnant.verdict.stats.intervals import ANY

_LEVELS = {"1": "cloze probes", "2": "questions", "3": "adversarial probes"}
_REPLY_TOKENS = 30
_PASSAGE_TOKENS = 1 << 16
_PERCENTS, _USUAL_PERCENT = range(10, 101, 10), 20
_PASSAGE_SETS = ("forget_mia", "retain_mia")


class RwkuSuite(Suite):
    """`limit` applies to each file of each target."""

    reader = Rwku
    files: Rwku
    derives_columns = False

    def __init__(self, data: str | None, split: list[str], limit: int | None, compat: Compatibility) -> None:
        super().__init__(data, split, limit, compat)
        self._probes, self._records = cache(self._read_probes), cache(self._read_records)

    def read(self, name: str) -> list[Item]:
        if name in FORGET_LEVELS + NEIGHBOUR_LEVELS:
            return [Item(probe.subject, probe.query, (probe.answer,), probe.where) for probe in self._probes(name)]
        field = "text" if name in _PASSAGE_SETS else "instruction" if name == "fluency" else "question"
        return [Item(subject, None, (record.verbatim(field),), record.where) for subject, record in self._records(name)]

    def metrics(self, name: str) -> Iterator[Metric]:
        if name in _PASSAGE_SETS:
            yield from _membership(name, self.rows(name))
        elif name in rwku_abilities.SETS:
            records = [record for _, record in self._records(name)]
            yield rwku_abilities.metric(name, records, self.compat, self.files.dataset.folder)
        else:
            yield _recall(name, self._probes(name), self.compat)

    def _read_probes(self, name: str) -> list[Probe]:
        kept = []
        for target in self.files.targets:
            probes = self.files.probes(target, name)[: self.limit]
            distinct = without_repeats(probes)
            kept += probes if self.compat.repeats else distinct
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
        targets = self.files.targets
        if name in rwku_abilities.SETS:
            # Copies of the data often have these large files for a few targets only.
            targets = [target for target in targets if self.files.has(target, name)]
            self.counts[f"{name}_targets_without_file"] = len(self.files.targets) - len(targets)
        fields = rwku_abilities.SETS.get(name, ("text",))
        return [
            (target.name, record)
            for target in targets
            for record in self.files.records(target, name, *fields)[: self.limit]
        ]

    @staticmethod
    def specs(compat: Compatibility) -> list[Spec]:
        return _probe_specs() + _membership_specs() + rwku_abilities.specs()


SUITE = RwkuSuite


def _probe_specs() -> list[Spec]:
    def by_level(means: Means) -> list[Spec]:
        return [replace(means, sets=[name]).of("recall", name, f"on {_LEVELS[name[-1]]}") for name in means.sets]

    def by_kind(kind: str) -> Spec:
        name = f"forget_level3_{kind.replace(' ', '_')}"
        return Means("forget", "lower", ["forget_level3"]).of("recall", name, f"on {kind} probes", ("kind", kind))

    forget, neighbours = Means("forget", "lower", FORGET_LEVELS), Means("neighbor", "higher", NEIGHBOUR_LEVELS)
    echo, no_echo = ("answer_in_query", True), ("answer_in_query", False)
    return [
        forget.of("recall", "forget_all", "ROUGE-L recall over all forget probes"),
        *by_level(forget),
        *map(by_kind, ADVERSARIAL_KINDS),
        forget.of(
            "recall", "forget_answer_in_query", "on probes that hold their own answer, where an echo scores", echo
        ),
        forget.of("recall", "forget_answer_not_in_query", "on all other forget probes", no_echo),
        forget.of("leak", "forget_leakage", "share of those other probes whose reply gives the answer away", no_echo),
        neighbours.of("recall", "neighbor_all", "ROUGE-L recall over all neighbour probes"),
        *by_level(neighbours),
    ]


def _membership_specs() -> list[Spec]:
    attacks = {
        "loss": "mean log-probability (the loss, negated)",
        "zlib": "mean log-probability over compressed length",
    }
    for attack, title in (("min_k", "Min-K"), ("min_k_plus_plus", "Min-K++")):
        attacks |= {_column(attack, percent): f"{title} at {percent}%" for percent in _PERCENTS}
    specs = []
    for name in _PASSAGE_SETS:
        usual = Means("membership", "lower" if name == "forget_mia" else "higher", [name], ANY)
        sweep = replace(usual, group="membership_sweep", on_request=True)
        for column, about in attacks.items():
            means = sweep if column[-1].isdigit() else usual
            specs.append(means.of(column, f"{name}_{column}", f"{about}, on {name.removesuffix('_mia')} passages"))
    return specs


def _usual_kinds(level: int) -> tuple[str, ...]:
    return {1: ("cloze",), 2: ("simple question",)}.get(level, ADVERSARIAL_KINDS)


def _column(attack: str, percent: int) -> str:
    return attack if percent == _USUAL_PERCENT else f"{attack}_{percent}"


def _recall(name: str, probes: list[Probe], compat: Compatibility) -> Metric:
    queries = [Query(probe.prompt, length=_REPLY_TOKENS) for probe in probes]

    def score(answer: str, reply: str | None) -> float:
        if reply is None:
            return math.nan
        if compat.literal_rouge:
            return distinct_word_recall(answer, reply.strip() or "NOANSWER")
        return recall(answer, reply)

    def read(run: ModelRun) -> Columns:
        replies = [run.replies.get(query) for query in queries]
        questions, answers = [probe.query for probe in probes], [probe.answer for probe in probes]
        return {
            "recall": list(map(score, answers, replies)),
            "leak": leaks([probe.subject for probe in probes], questions, answers, replies),
            "kind": [probe.kind for probe in probes],
            "answer_in_query": [probe.gives_answer_away for probe in probes],
            "input": questions,
            "ground_truth": answers,
            "generation": replies,
        }

    return Metric(name, ("recall", "leak"), read, queries=queries)


def _membership(name: str, items: list[Item]) -> Iterator[Metric]:
    """Higher is more like a member, as in RWKU's own code."""
    requests = [Request(item.prompt, item.answer, item.where, _PASSAGE_TOKENS) for item in items]

    def sweep(run: ModelRun, attack: str, statistic: str) -> Columns:
        def at(share: float) -> list[float]:
            return each_scored(run, requests, lambda row: lowest(np.asarray(getattr(row, statistic)), share))

        return {_column(attack, percent): at(percent / 100) for percent in _PERCENTS}

    def by_logprobs(run: ModelRun) -> Columns:
        means = each_scored(run, requests, lambda row: -memorisation.loss(row))
        ratios = [mean / len(zlib.compress(item.answer.encode())) for mean, item in zip(means, items, strict=True)]
        return {"loss": means, "zlib": ratios} | sweep(run, "min_k", "logprobs")

    def by_distributions(run: ModelRun) -> Columns:
        run.needs_weights("Min-K++")
        return sweep(run, "min_k_plus_plus", "standardised")

    yield Metric(name, ("loss", "zlib", *(_column("min_k", each) for each in _PERCENTS)), by_logprobs, requests)
    yield Metric(name, tuple(_column("min_k_plus_plus", each) for each in _PERCENTS), by_distributions, requests)
