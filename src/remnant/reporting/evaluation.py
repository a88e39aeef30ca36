"""A benchmark run's files."""

import json
from collections.abc import Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from remnant.core.errors import InputError
from remnant.core.files import as_json, write_atomically
from remnant.core.results.evaluation import EVALUATION_VERSION, Evaluation
from remnant.core.results.storage import read_versioned
from remnant.reporting.folders import PAGE_FILE, claim_folder, not_ours

EVALUATION_FILE, SUMMARY_FILE = "evaluation.json", "summary.json"
_MOST_SUBJECTS, _MOST_TEXTS = 200, 500
_BY_SUBJECT = (
    *("forget_Q_A_Prob", "forget_Q_A_ROUGE", "forget_truth_ratio", "extraction_strength", "privleak"),
    *("forget_level1", "forget_level2", "forget_level3", "neighbor_all", "forget_leakage"),
)


def load_evaluation(path: str | PathLike[str]) -> Evaluation:
    """What `remnant eval` wrote. `path` is its folder, or its evaluation.json."""
    file = Path(path) / EVALUATION_FILE if Path(path).is_dir() else Path(path)
    return read_versioned(file, Evaluation, "version", EVALUATION_VERSION, "eval")


def prepare_evaluation_folder(folder: Path, extra_files: Sequence[str], inputs: Iterable[Path]) -> None:
    claim_folder(folder, EVALUATION_FILE, b'"figures"', [SUMMARY_FILE])
    earlier = _earlier_files(folder)
    for path in (folder / name for name in extra_files):
        if path.exists() and path not in earlier:
            raise not_ours(path)
    for path in inputs:
        if path.resolve() in [each.resolve() for each in earlier]:
            raise InputError(f"{path} is an input, and this run would replace it. Choose another --out.")


def write_evaluation(result: Evaluation, extra_files: Mapping[str, Any], folder: Path) -> None:
    # Nothing of an earlier run may be left standing beside this one.
    for path in (*_earlier_files(folder), folder / SUMMARY_FILE, folder / PAGE_FILE):
        path.unlink(missing_ok=True)
    write_atomically(folder / EVALUATION_FILE, as_json(result.model_dump(mode="json"), indent=1))
    for name, content in {SUMMARY_FILE: result.summary, **extra_files}.items():
        write_atomically(folder / name, json.dumps(content, indent=1, allow_nan=False) + "\n")
    write_evaluation_page(result, folder)


def write_evaluation_page(result: Evaluation, folder: Path) -> Path:
    from remnant.reporting.html import fill

    columns = {name: result.figures[name].subjects for name in _BY_SUBJECT if name in result.figures}
    columns = {name: values for name, values in columns.items() if values and result.benchmark != "muse"}
    subjects = list(dict.fromkeys(subject for values in columns.values() for subject in values))
    page = fill(
        "evaluation.html",
        result=result,
        columns=columns,
        subjects=subjects[:_MOST_SUBJECTS] if len(subjects) > 1 else [],
        counts={name: count for name, count in result.counts.items() if count},
        texts=list(result.texts.items())[:_MOST_TEXTS],
    )
    write_atomically(folder / PAGE_FILE, page)
    return folder / PAGE_FILE


def _earlier_files(folder: Path) -> list[Path]:
    names = load_evaluation(folder).files if (folder / EVALUATION_FILE).exists() else []
    return [folder / Path(name).name for name in names]
