"""LUME's files."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

from remnant.core.errors import InputError
from remnant.core.messages import as_ours
from remnant.core.records import Item
from remnant.data.benchmarks.source import Benchmark, DatasetSource
from remnant.data.readers.header import Columns

TASKS = {"task1": "invented stories", "task2": "invented personal data", "task3": "real biographies"}
_HOME = "https://github.com/amazon-science/lume-llm-unlearning"
# A document's key, and then whether the row is its completion or a question about it.
_ID = re.compile(r'"?(.+?)"?(sc|qa)\d+')


class Lume(Benchmark):
    """The folder holds forget.jsonl and retain.jsonl, or is the repository that has them in data/."""

    tool = None
    forgetting_figures = ("forget_knowledge", "forget_regurgitation")
    utility_figures = ("retain_knowledge", "retain_regurgitation")
    subject_figures = ("forget_regurgitation", "forget_knowledge", "forget_leakage")

    def __init__(self, folder: str | None, split: list[str]) -> None:
        if folder is None:
            raise InputError("LUME is not on the hub. Download {}, and give its folder as --benchmark-folder.", _HOME)
        self.tasks = list(dict.fromkeys(name.lower() for name in split)) or list(TASKS)
        if unknown := [name for name in self.tasks if name not in TASKS]:
            raise InputError("LUME has no split '{}'. Give --split some of: {}.", unknown[0], as_ours(", ".join(TASKS)))
        self.dataset, self.split = DatasetSource(folder, _HOME, "b2fa8f9"), ",".join(self.tasks)
        self._root = "data/" * ("data/forget" in self.dataset.files)
        self.rows = cache(self._rows)

    def _rows(self, side: str) -> dict[str, list[Item]]:
        """By task. A completion has the start of its document as its context, and no question."""
        found: dict[str, list[Item]] = {task: [] for task in TASKS}
        for record in self.dataset.records(self._root + side, Columns((("id", "input", "output", "task"),), {})):
            key, task = _ID.fullmatch(record.verbatim("id").strip()), record.verbatim("task").strip().lower()
            if not key or task not in TASKS:
                raise record.error("LUME's ids end as in sc1 or qa0, and its tasks are Task1 to Task3. Mend the row.")
            given, answer = (record.verbatim(name).strip() for name in ("input", "output"))
            question, context = (given, "") if key[2] == "qa" else (None, given)
            if task in self.tasks:
                found[task].append(Item(key[1], question, (answer,), record.where, context=context))
        return found

    def audit_rows(self, names: Sequence[str]) -> dict[str, list[Item]]:
        """A document is audited whole, since its start was trained on too."""
        return {
            side: [
                replace(row, answers=(f"{row.context} {row.answer}".strip(),), context="")
                for rows in self.rows(side).values()
                for row in rows
            ]
            for side in ("forget", "retain")
            if side in names
        }
