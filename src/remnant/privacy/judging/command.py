"""`remnant.judge`: leakage for each row of a file, and agreement with a user's own labels."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from remnant.core import progress
from remnant.core.results.audit import Estimate
from remnant.core.store import Store
from remnant.metrics.judges import LEAK, Case, Judge
from remnant.models.judges import open_judge
from remnant.models.opening import Opener
from remnant.privacy.judging.cases import export_sample, read_cases
from remnant.settings.base import command
from remnant.settings.privacy import JudgeSettings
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


@command(JudgeSettings)
def judge(settings: JudgeSettings) -> Rulings:
    """Judges rows of `question`, `answer` and `response`. Leakage above 0.2 is a leak."""
    cases, labels = read_cases(settings.file)
    if settings.export:
        export_sample([case for case in cases if case is not None], settings.export, settings.sample, settings.seed)
    with (
        Store() as store,
        Opener(settings.runtime, settings.connection, store, ["judge", str(settings.file)]) as opener,
    ):
        chosen = open_judge(settings.judge, opener, settings.runtime)
        leakage = _rule(cases, chosen, None if settings.judge == "words" else store)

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
