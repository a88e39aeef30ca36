"""`remnant.judge`: leakage for each row of a file, and agreement with a user's own labels."""

import csv
import io
import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from remnant import progress
from remnant.config import JudgeSettings, validated
from remnant.errors import InputError
from remnant.files import make_folder, write_atomically
from remnant.judging.choosing import open_judge
from remnant.metrics.judges import LEAK, Case, Judge
from remnant.models.opening import Opener
from remnant.probes.tables import Columns, Record, read_records
from remnant.result import Estimate
from remnant.stats.intervals import exact_share
from remnant.store import Store

_COLUMNS = Columns(
    required=(("question", "answer", "response"),),
    other_names={"answers": "answer", "reply": "response", "generation": "response"},
)
_LABELS = dict.fromkeys(("yes", "y", "true", "1", "leak"), True) | dict.fromkeys(("no", "n", "false", "0"), False)
_ROWS_PER_BATCH = 64
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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


def judge(
    file: str | PathLike[str],
    *,
    export: str | PathLike[str] | None = None,
    sample: int = 100,
    seed: int = 0,
    **settings: Any,
) -> Rulings:
    """Judges rows of `question`, `answer` and `response`. Leakage above 0.2 is a leak.

    `export` names a new CSV or JSON Lines file for a random `sample` of the rows, with an empty
    `label` column to fill in. `settings` are the other flags of `remnant judge`, such as `judge`.
    """
    checked = validated(JudgeSettings, settings, "judge")
    records = read_records(Path(file), _COLUMNS)
    cases, labels = [_case(record) for record in records], [_label(record) for record in records]
    if export is not None:
        _export([case for case in cases if case is not None], Path(export), sample, seed)
    with Store() as store, Opener(checked.runtime, checked.connection, store, ["judge", str(file)]) as opener:
        leakage = _rule(cases, open_judge(checked.judge, opener), None if checked.judge == "words" else store)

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
            key = store and store.key("rulings", chosen.identity, [vars(case) for case in batch])
            saved = store.get(key) if store and key else None
            scores = chosen.leakage(batch) if saved is None else json.loads(saved)
            if store and key and saved is None and None not in scores:
                store.put(key, json.dumps(scores).encode())
            for index, score in zip(indices, scores, strict=True):
                leakage[index] = score
            advance(len(batch))
    return leakage


def _case(record: Record) -> Case | None:
    answers = tuple(map(_unguarded, record.texts("answer")))
    if not answers or not {"question", "response"} <= record.fields.keys():
        raise record.error(f"a row needs {_COLUMNS.wanted}. Add what is missing.")
    if record.fields["response"] is None:
        return None
    question, response, supplied = (_unguarded(record.text(name) or "") for name in ("question", "response", "prompt"))
    return Case(question, answers, response, supplied)


def _label(record: Record) -> bool | None:
    text = record.text("label")
    if text is not None and text.lower() not in _LABELS:
        raise record.error("'label' must be yes (it leaks) or no, or be left empty.")
    return None if text is None else _LABELS[text.lower()]


def _export(cases: Sequence[Case], path: Path, size: int, seed: int) -> None:
    """The judge's own rulings are left out, so that they cannot sway the labels."""
    if path.exists():
        raise InputError(f"{path} exists, and may hold labels. Choose another file for --export.")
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
    text = io.StringIO()
    if path.suffix.lower() == ".csv":
        # The byte-order mark makes spreadsheets read the file as UTF-8.
        text.write("\ufeff")
        csv.writer(text).writerows([list(rows[0]), *([_cell(value) for value in row.values()] for row in rows)])
    else:
        text.writelines(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)
    make_folder(path.parent)
    write_atomically(path, text.getvalue())


def _cell(value: Sequence[str]) -> str:
    text = value if isinstance(value, str) else value[0] if len(value) == 1 else json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run a model's reply that starts like a formula.
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def _unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and text[1:].startswith(_FORMULA_STARTS) else text
