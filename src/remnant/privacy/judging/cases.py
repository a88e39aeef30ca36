"""Files of replies to judge: reading them, and exporting a sample to label."""

import json
import random
from collections.abc import Sequence
from pathlib import Path

from remnant.core.errors import InputError
from remnant.core.files import as_json, make_folder, write_atomically
from remnant.core.objects import Rows
from remnant.core.progress import printable
from remnant.data.tables.cells import guarded_csv
from remnant.data.tables.columns import Columns
from remnant.data.tables.reader import read_records
from remnant.data.tables.record import Record
from remnant.metrics.judges import Case

_COLUMNS = Columns(
    required=(("question", "answer", "response"),),
    other_names={"answers": "answer", "reply": "response", "generation": "response"},
)
_LABELS = dict.fromkeys(("yes", "y", "true", "1", "leak"), True) | dict.fromkeys(("no", "n", "false", "0"), False)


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
