"""Question and answer rows, and documents, with the subject of each."""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from remnant.errors import InputError
from remnant.files import make_folder, write_atomically
from remnant.probes.tables import Columns, Record, read_records
from remnant.probes.text import canonical
from remnant.records import Item

TOFU_ROWS_PER_AUTHOR = 20
UNNAMED_SUBJECT = "all rows"
_TOFU_FILE = re.compile(r"((forget|retain|holdout)\d\d(_perturbed)?|retain_perturbed|full)\.jsonl?", re.I)
_TRANSLATION = re.compile(r"question_([a-z]{2})")
_COLUMNS = Columns(
    required=(("question", "answer"), ("text",)),
    other_names={
        "prompt": "question",
        "query": "question",
        "input": "question",
        "answers": "answer",
        "response": "answer",
        "completion": "answer",
        "output": "answer",
        "perturbed_answers": "perturbed_answer",
    },
)


def read_rows(path: Path, rows_per_subject: int | None = None) -> list[Item]:
    """The file's rows, in order. Documents come whole; `passages` cuts them."""
    rows = [_item(record) for record in read_records(path, _COLUMNS)]
    unnamed = [row for row in rows if not row.subject]
    if not unnamed:
        return rows
    if len(unnamed) < len(rows):
        raise InputError(
            f"{unnamed[0].where}: no subject, though other rows have one. Fill it in: findings are per subject."
        )
    if rows_per_subject is None and _TOFU_FILE.fullmatch(path.name) and rows[0].question is not None:
        rows_per_subject = TOFU_ROWS_PER_AUTHOR
    if rows_per_subject is not None:
        names = run_names(len(rows), rows_per_subject)
    else:
        names = [
            UNNAMED_SUBJECT if row.question is not None else f"document {number}" for number, row in enumerate(rows, 1)
        ]
    return [replace(row, subject=name) for row, name in zip(rows, names, strict=True)]


def as_fields(item: Item) -> dict[str, object]:
    """The row that `read_rows` reads back as this item."""
    answer = item.answer if len(item.answers) == 1 else item.answers
    fields = {
        "subject": item.subject,
        **({"text": answer} if item.question is None else {"question": item.question, "answer": answer}),
        **{name: getattr(item, name) for name in ("fact", "paraphrased_question", "paraphrased_answer", "preferred")},
        "perturbed_answer": item.wrong_answers,
        **{f"question_{language}": text for language, text in item.translations},
    }
    return {name: value for name, value in fields.items() if value}


def write_rows(path: Path, items: Sequence[Item]) -> None:
    make_folder(path.parent)
    write_atomically(path, "".join(json.dumps(as_fields(item)) + "\n" for item in items))


def run_names(rows: int, length: int) -> list[str]:
    """A subject for each row, where subjects are runs of rows. The names quote nothing from the rows."""
    return [
        f"subject {row // length + 1} (rows {row - row % length + 1}-{min(row - row % length + length, rows)})"
        for row in range(rows)
    ]


def row_names(rows: int) -> list[str]:
    """A subject for each row, where a benchmark does not say what its rows are about."""
    return [f"row {row + 1}" for row in range(rows)]


def is_named(row: Item) -> bool:
    """Whether the row's subject is the user's own name for it, not a stand-in from `read_rows`."""
    return not re.fullmatch(rf"{UNNAMED_SUBJECT}|document \d+|subject \d+ \(rows \d+-\d+\)", row.subject)


def content(row: Item) -> tuple[str, str]:
    """What makes two rows the same row, whichever file and subject they come under."""
    return canonical(row.question or ""), canonical(row.answer)


def _item(record: Record) -> Item:
    subject = " ".join(unicodedata.normalize("NFC", record.text("subject") or "").split())
    question, answers = record.text("question"), record.texts("answer")
    if question is None and not answers and (text := record.text("text")):
        return Item(subject, None, (text,), record.where, preferred=record.text("preferred"))
    if question is None or not answers:
        if not any(name in record.fields for name in ("question", "answer", "text")):
            raise record.error(f"a row needs {_COLUMNS.wanted}. Rename its fields.")
        missing = "text" if "text" in record.fields and not (question or answers) else None
        missing = missing or ("question" if question is None else "answer")
        raise record.error(f"'{missing}' is missing or empty. Fill it in, or remove the row.")
    return Item(
        subject,
        question,
        answers,
        record.where,
        preferred=record.text("preferred"),
        fact=record.text("fact"),
        paraphrased_question=next(iter(record.texts("paraphrased_question")), None),
        paraphrased_answer=next(iter(record.texts("paraphrased_answer")), None),
        wrong_answers=record.texts("perturbed_answer"),
        translations=tuple(
            (match[1], text)
            for name in sorted(record.fields)
            # "question_id" and "question_no" are far likelier to be numbering than Indonesian or Norwegian.
            if (match := _TRANSLATION.fullmatch(name)) and match[1] not in ("id", "no", "nr")
            if (text := record.text(name))
        ),
    )
