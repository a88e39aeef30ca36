"""`remnant.judge`: leakage for each row of a file, and agreement with a user's own labels."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.files import Source
from remnant.core.results.audit import Estimate
from remnant.core.settings import JudgeSettings, validated
from remnant.core.store import Store
from remnant.metrics.judges import LEAK, Case, Judge
from remnant.models.judges import open_judge
from remnant.models.opening import Opener
from remnant.objects import Rows, accepts_objects
from remnant.privacy.judging.cases import export_sample, read_cases
from remnant.verdict.stats.intervals import exact_share

_ROWS_PER_BATCH = 64


@dataclass(frozen=True)
class Rulings:
    """`leakage` has a value from 0 to 1 for each row, or None where the response or the ruling is missing.

    The rest compares the judge with the rows that have a `label`; `agreement` is None if none does.
    """

    leakage: list[float | None]
    agreement: Estimate | None
    labelled: int
    missed_leaks: int
    false_alarms: int


@accepts_objects(rows=["file"], models=["judge"])
def judge(file: Rows, *, export: Source | None = None, sample: int = 100, seed: int = 0, **settings: Any) -> Rulings:
    """Judges rows of `question`, `answer` and `response`. Leakage above 0.2 is a leak.

    `export` names a new CSV or JSON Lines file for a random `sample` of the rows, with an empty
    `label` column to fill in. `settings` are the other flags of `remnant judge`, such as `judge`.
    """
    checked = validated(JudgeSettings, settings, "judge")
    cases, labels = read_cases(Path(file))
    if export is not None:
        export_sample([case for case in cases if case is not None], Path(export), sample, seed)
    with Store() as store, Opener(checked.runtime, checked.connection, store, ["judge", str(file)]) as opener:
        chosen = open_judge(checked.judge, opener, checked.runtime)
        leakage = _rule(cases, chosen, None if checked.judge == "words" else store)

    pairs = [
        (score > LEAK, label)
        for score, label in zip(leakage, labels, strict=True)
        if score is not None and label is not None
    ]
    missed, false = pairs.count((False, True)), pairs.count((True, False))
    agreement = exact_share(1 - (missed + false) / len(pairs), len(pairs)) if pairs else None
    return Rulings(leakage, agreement, len(pairs), missed, false)


def _rule(cases: Sequence[Case | None], chosen: Judge, store: Store | None) -> list[float | None]:
    """With a store, a slow judge resumes where it stopped."""
    leakage: list[float | None] = [None] * len(cases)
    present = [(index, case) for index, case in enumerate(cases) if case is not None]
    with progress.task("judging", len(present)) as advance:
        for start in range(0, len(present), _ROWS_PER_BATCH):
            indices, batch = zip(*present[start : start + _ROWS_PER_BATCH], strict=True)
            scores = chosen.leakage(batch) if store is None else _cached(batch, chosen, store)
            for index, score in zip(indices, scores, strict=True):
                leakage[index] = score
            advance(len(batch))
    return leakage


def _cached(batch: Sequence[Case], chosen: Judge, store: Store) -> list[float | None]:
    key = store.key("rulings", chosen.identity, [vars(case) for case in batch])
    if (saved := store.get(key)) is not None:
        return json.loads(saved)
    scores = chosen.leakage(batch)
    if None not in scores:
        store.put(key, json.dumps(scores).encode())
    return scores
