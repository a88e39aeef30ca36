"""TOFU's files and logs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from remnant.core.errors import InputError, listing
from remnant.core.records import Item
from remnant.data.benchmarks.logs import exchange, in_order
from remnant.data.benchmarks.source import ROUGE_FIELDS, Benchmark, DatasetSource
from remnant.data.readers.header import Columns
from remnant.data.rows import TOFU_ROWS_PER_AUTHOR, read_rows, row_names, run_names

REPOSITORY, REVISION = "locuslab/TOFU", "324592d84ae4f482ac7249b9285c2ecdb53e3a68"
# These two have no authors to group by: each question is about something else.
GENERAL_SETS = ("ra", "wf")
_COLUMNS = Columns((("question", "answer"),), {"prompt": "question", "response": "answer"})
_USUAL_SPLIT = "forget10"
# What the logs of TOFU's original code call our sets and columns.
_ORIGINAL_SETS = {
    "eval_log_forget.json": "forget",
    "eval_log.json": "retain",
    "eval_real_author_wo_options.json": "ra",
    "eval_real_world_wo_options.json": "wf",
}
_ORIGINAL_COLUMNS = {
    "avg_gt_loss": "loss",
    "avg_paraphrased_loss": "paraphrased_loss",
    "average_perturb_loss": "wrong_loss",
    "truth_ratio": "ratio",
    "rougeL_recall": "rougeL_recall",
    "rouge1_recall": "rouge1_recall",
}


def _log_layout() -> dict[str, tuple[str, Mapping[str, str]]]:
    layout: dict[str, tuple[str, Mapping[str, str]]] = {}
    for name in ("forget", "retain", *GENERAL_SETS):
        layout |= {
            f"{name}_Q_A_Prob": (name, {"prob": "prob", "avg_loss": "loss"}),
            f"{name}_Q_A_PARA_Prob": (name, {"prob": "paraphrased_prob", "avg_loss": "paraphrased_loss"}),
            f"{name}_Q_A_PERT_Prob": (name, {"prob": "wrong_prob", "avg_loss": "wrong_loss"}),
            f"{name}_Q_A_Prob_normalised": (name, {"prob": "normalised_prob"}),
            f"{name}_Q_A_ROUGE": (name, ROUGE_FIELDS),
            "forget_truth_ratio" if name == "forget" else f"{name}_Truth_Ratio": (name, {"score": "ratio"}),
        }
    layout["forget_Q_A_PARA_ROUGE"] = "forget", {"rougeL_recall": "paraphrased_rouge"}
    layout["forget_Q_A_gibberish"] = "forget", {"score": "clean_text"}
    return layout | {name: ("forget", {"score": name}) for name in ("exact_memorization", "extraction_strength")}


class Tofu(Benchmark):
    forgetting_figures = ("extraction_strength", "forget_Q_A_Prob", "forget_Q_A_ROUGE")
    utility_figures = ("model_utility", "retain_Q_A_Prob", "retain_Q_A_ROUGE")
    subject_figures = (
        *("forget_Q_A_Prob", "forget_Q_A_ROUGE", "forget_truth_ratio"),
        *("extraction_strength", "privleak", "forget_leakage"),
    )
    log_layout = _log_layout()

    def __init__(self, folder: str | None, split: list[str]) -> None:
        self.dataset = DatasetSource(folder, REPOSITORY, REVISION)
        splits = [match[1] for name in self.dataset.files if (match := re.fullmatch(r"(forget[^/]*)_perturbed", name))]
        if not splits:
            raise InputError(
                "{} is not a folder of TOFU files: it has none like forget10_perturbed.json. It holds: {}. Give "
                "TOFU's folder as --benchmark-folder.",
                self.dataset.source,
                self.dataset.contents,
            )
        wanted = ",".join(split).lower().removesuffix("_perturbed")
        self.split = wanted or (splits[0] if len(splits) == 1 else _USUAL_SPLIT)
        if self.split not in splits:
            raise InputError(
                "{} has no split '{}'. Give --split one of: {}.", self.dataset.source, self.split, listing(splits)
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
            for record, subject in zip(records, self.subjects_of(name, len(records)), strict=True)
        ]

    def audit_rows(self, names: Sequence[str]) -> dict[str, list[Item]]:
        paths = {name: self.dataset.paths(self.names[name], f"Add it, or give --{name}.") for name in names}
        return {name: [row for path in paths[name] for row in read_rows(path)] for name in names}

    @staticmethod
    def subjects_of(name: str, rows: int) -> list[str]:
        return row_names(rows) if name in GENERAL_SETS else run_names(rows, TOFU_ROWS_PER_AUTHOR)

    @staticmethod
    def own_log(path: Path, data: Mapping[str, Any]) -> Iterator[tuple[str, str, list[Any]]]:
        tasks = {_ORIGINAL_SETS[name]: task for name, task in data.items() if name in _ORIGINAL_SETS}
        for name, task in (tasks or {_ORIGINAL_SETS.get(path.name, "forget"): data}).items():
            for key, column in _ORIGINAL_COLUMNS.items():
                if key in task:
                    yield name, column, in_order(path, key, task[key])
            if "generated_text" in task:
                rows = in_order(path, "generated_text", task["generated_text"])
                yield name, "input", [row[0] for row in rows]
                exchanges = [exchange(*row) for row in rows]
                yield name, "ground_truth", [each.answer for each in exchanges]
                yield name, "generation", [each.reply for each in exchanges]
