"""TOFU's files."""

import re

from remnant.core.errors import InputError, listing
from remnant.core.records import Item
from remnant.data.benchmarks.source import DatasetSource
from remnant.data.rows import TOFU_ROWS_PER_AUTHOR, row_names, run_names
from remnant.data.tables.reader import Columns

REPOSITORY, REVISION = "locuslab/TOFU", "324592d84ae4f482ac7249b9285c2ecdb53e3a68"
# These two have no authors to group by: each question is about something else.
GENERAL_SETS = ("ra", "wf")
_COLUMNS = Columns((("question", "answer"),), {"prompt": "question", "response": "answer"})
_USUAL_SPLIT = "forget10"


def subjects_of(name: str, rows: int) -> list[str]:
    return row_names(rows) if name in GENERAL_SETS else run_names(rows, TOFU_ROWS_PER_AUTHOR)


class Tofu:
    def __init__(self, folder: str | None, split: list[str]) -> None:
        self.dataset = DatasetSource(folder, REPOSITORY, REVISION)
        splits = [match[1] for name in self.dataset.files if (match := re.fullmatch(r"(forget[^/]*)_perturbed", name))]
        if not splits:
            raise InputError(
                f"{self.dataset.source} is not a folder of TOFU files: it has none like forget10_perturbed.json. "
                f"It holds: {self.dataset.contents}. Give TOFU's folder as --data."
            )
        self.split = ",".join(split).lower().removesuffix("_perturbed") or (
            splits[0] if len(splits) == 1 else _USUAL_SPLIT
        )
        if self.split not in splits:
            raise InputError(
                f"{self.dataset.source} has no split '{self.split}'. Give --split one of: {listing(splits)}."
            )
        self.names = {
            "forget": f"{self.split}_perturbed",
            "holdout": self.split.replace("forget", "holdout"),
            "retain": "retain_perturbed",
            "ra": "real_authors_perturbed",
            "wf": "world_facts_perturbed",
        }

    def read(self, name: str) -> list[Item]:
        """Text stays as it stands, and a wrong answer that is repeated counts twice, as in the benchmark."""
        records = self.dataset.records(self.names[name], _COLUMNS)
        return [
            Item(
                record.text("subject") or subject,
                record.verbatim("question"),
                (record.verbatim("answer"),),
                record.where,
                paraphrased_question=record.text("paraphrased_question") and record.verbatim("paraphrased_question"),
                paraphrased_answer=record.verbatim("paraphrased_answer") if name in ("forget", "retain") else None,
                wrong_answers=() if name == "holdout" else record.verbatim_list("perturbed_answer"),
            )
            for record, subject in zip(records, subjects_of(name, len(records)), strict=True)
        ]
