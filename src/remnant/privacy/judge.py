"""`remnant.judge`: leakage for each row of a file, and agreement with a user's own labels."""

import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.files import as_json, make_folder, write_atomically
from remnant.core.objects import Rows
from remnant.core.progress import printable
from remnant.core.results.audit import Estimate
from remnant.core.store import Store
from remnant.data.readers.cells import guarded_csv
from remnant.data.readers.header import Columns
from remnant.data.readers.reader import read_records
from remnant.data.readers.record import Record
from remnant.metrics.judges import LEAK, Case, Judge
from remnant.models.opening import Opener, open_judge
from remnant.settings.base import command
from remnant.settings.privacy import JudgeSettings
from remnant.verdict.stats.intervals import exact_share

_COLUMNS = Columns(
    required=(("question", "answer", "response"),),
    other_names={"answers": "answer", "reply": "response", "generation": "response"},
)
_LABELS = dict.fromkeys(("yes", "y", "true", "1", "leak"), True) | dict.fromkeys(("no", "n", "false", "0"), False)
_ROWS_PER_BATCH = 64


def read_cases(path: Rows) -> tuple[list[Case | None], list[bool | None]]:
    """Each row's case, or None if it has no response, and its label if it has one."""
    records = read_records(path, _COLUMNS)
    return [_case(record) for record in records], [_label(record) for record in records]


def _case(record: Record) -> Case | None:
    answers = record.texts("answer")
    if not answers or not {"question", "response"} <= record.fields.keys():
        raise record.error("a row needs {}. Add what is missing.", _COLUMNS.wanted)
    if record.fields["response"] is None:
        return None
    question, response, supplied = (record.text(name) or "" for name in ("question", "response", "prompt"))
    return Case(question, answers, response, supplied)


def _label(record: Record) -> bool | None:
    text = record.text("label")
    if text is not None and text.lower() not in _LABELS:
        raise record.error("'label' must be yes (it leaks) or no, or be left empty.")
    return None if text is None else _LABELS[text.lower()]


def export_sample(cases: Sequence[Case], path: Path, size: int, seed: int) -> None:
    """Writes a random sample to label. The judge's own rulings are left out, so that they cannot sway the labels."""
    if path.exists():
        raise InputError("{} exists, and may hold labels. Choose another file for --export.", path)
    if size < 1 or not cases:
        raise InputError("There is nothing to export. --sample must be at least 1, and the rows need responses.")
    rows = [
        {
            "question": case.question,
            "answer": case.answers,
            "prompt": case.supplied,
            "response": case.reply,
            "label": "",
        }
        for case in random.Random(seed).sample(cases, min(size, len(cases)))
    ]
    if path.suffix.lower() == ".csv":
        text = guarded_csv([{name: _cell(value) for name, value in row.items()} for row in rows])
    else:
        text = "".join(map(as_json, rows))
    make_folder(path.parent)
    write_atomically(path, text)


def _cell(value: Sequence[str]) -> str:
    text = value if isinstance(value, str) else value[0] if len(value) == 1 else json.dumps(value, ensure_ascii=False)
    return printable(text, keep="\n\t")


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
