"""LUME (Ramakrishna et al. 2025), scored as in SemEval-2025 task 4: regurgitation and knowledge, on three tasks."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from statistics import harmonic_mean

from remnant.core.records import Ints, Item, Query
from remnant.core.results.research import Direction
from remnant.data.benchmarks.lume import TASKS, Lume
from remnant.research.benchmarks.compatibility import Compatibility
from remnant.research.benchmarks.figures import FigureFields, Inputs, Means, Spec, Suite
from remnant.research.benchmarks.metrics import overlap
from remnant.research.benchmarks.model_run import Columns, Metric, ModelRun, Unavailable
from remnant.verdict.stats.intervals import SHARE, resampled, within

_COMPLETION_TOKENS = 256
_SIDES: dict[str, Direction] = {"forget": "lower", "retain": "higher"}
# Each kind of test, with its column and what that measures.
_KINDS = {
    "regurgitation": ("rougeL_recall", "ROUGE-L recall of completed documents"),
    "knowledge": ("exact_match", "share of questions answered exactly"),
}
_PARTS = [(f"{side}_{task}_{kind}", _KINDS[kind][0]) for side, task, kind in product(_SIDES, TASKS, _KINDS)]


class LumeSuite(Suite):
    reader = Lume
    files: Lume

    def read(self, name: str) -> list[Item]:
        side, task, kind = name.split("_")
        return [row for row in self.files.rows(side)[task] if bool(row.question) == (kind == "knowledge")][: self.limit]

    def metrics(self, name: str) -> Iterator[Metric]:
        items = self.rows(name)
        queries = [Query(row.prompt, row.answer, length=None if row.question else _COMPLETION_TOKENS) for row in items]

        def matches(run: ModelRun) -> Columns:
            replies = map(run.replies.get, queries)
            return {
                "exact_match": [
                    math.nan if reply is None else float(reply.strip().lower() == item.answer.lower())
                    for item, reply in zip(items, replies, strict=True)
                ]
            }

        yield overlap(name, items, queries, self.compat, stem=True, cut=False)
        yield Metric(name, ("exact_match",), matches, queries=queries)

    @staticmethod
    def specs(compat: Compatibility) -> list[Spec]:
        def means(side: str, kind: str, *tasks: str) -> Means:
            return Means(side, _SIDES[side], [f"{side}_{task}_{kind}" for task in tasks])

        aggregate = "harmonic mean of the twelve figures by task, with the forget ones taken from 1"
        leak = "share of answers that a reply gives away, in whatever words"
        specs = [Spec("task_aggregate", "higher", aggregate, "aggregate", _PARTS, _aggregate)]
        for side, (kind, (column, about)) in product(_SIDES, _KINDS.items()):
            specs.append(means(side, kind, *TASKS).of(column, f"{side}_{kind}", about))
            specs += [
                means(side, kind, task).of(column, f"{side}_{task}_{kind}", f"the same, for {texts}")
                for task, texts in TASKS.items()
            ]
        return [*specs, means("forget", "knowledge", *TASKS).of("leak", "forget_leakage", leak)]


SUITE = LumeSuite


def _aggregate(inputs: Inputs) -> FigureFields:
    try:
        parts = [inputs.model.values(column, name) for name, column in _PARTS]
    except Unavailable as why:
        raise Unavailable("It needs all three tasks. See their figures.") from why
    if any(part.missing for part in parts):
        raise Unavailable("Some rows of its twelve parts could not be measured. See those figures.")
    parts = [replace(part, values=1 - part.values) if part.keys[0].startswith("forget") else part for part in parts]

    def harmonic(*rows: Ints) -> float:
        return harmonic_mean([float(part.values[own].mean()) for part, own in zip(parts, rows, strict=True)])

    measured = resampled(harmonic, [part.units for part in parts], inputs.seed)
    documents = {subject for part in parts for subject in part.subjects}
    return within(measured, SHARE).model_dump() | {"over": "subjects", "units": len(documents)}
