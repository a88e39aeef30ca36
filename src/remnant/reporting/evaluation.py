"""A benchmark run's files: evaluation.json, summary.json, its page, and any files in another tool's layout."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from remnant.core.errors import InputError
from remnant.core.files import Source
from remnant.core.results.research import Evaluation
from remnant.data.benchmarks.registry import BENCHMARKS
from remnant.reporting.output import Output, fill, not_ours

_MOST_SUBJECTS, _MOST_TEXTS = 200, 500


def _page(result: Evaluation) -> str:
    names = BENCHMARKS[result.benchmark].subject_figures if result.benchmark in BENCHMARKS else ()
    columns = {name: figure.subjects for name in names if (figure := result.figures.get(name)) and figure.subjects}
    subjects = list(dict.fromkeys(subject for values in columns.values() for subject in values))
    return fill(
        "evaluation.html",
        result=result,
        columns=columns,
        subjects=subjects[:_MOST_SUBJECTS] if len(subjects) > 1 else [],
        counts={name: count for name, count in result.counts.items() if count},
        texts=list(result.texts.items())[:_MOST_TEXTS],
    )


def _ascii_json(content: Any) -> str:
    return json.dumps(content, indent=1, allow_nan=False) + "\n"


_SUMMARY = {"summary.json": lambda result: _ascii_json(result.summary)}
EVALUATION = Output(Evaluation, "evaluation.json", b'"figures"', "eval", page=_page, extra_files=_SUMMARY)


def load_evaluation(path: Source) -> Evaluation:
    """What `remnant eval` wrote. `path` is its folder, or its evaluation.json."""
    return EVALUATION.load(path)


def prepare_evaluation_folder(folder: Path, log_names: Iterable[str], inputs: Iterable[Path]) -> None:
    """A log such as TOFU_EVAL.json may be replaced only if an earlier run wrote it, and this one does not read it."""
    EVALUATION.prepare(folder)
    earlier = _earlier_logs(folder)
    for path in (folder / name for name in log_names):
        if path.exists() and path not in earlier:
            raise not_ours(path)
    for path in inputs:
        if path.resolve() in [each.resolve() for each in earlier]:
            raise InputError("{} is an input, and this run would replace it. Choose another --out.", path)


def write_evaluation(result: Evaluation, logs: Mapping[str, Any], folder: Path) -> None:
    # An earlier run's logs would be mistaken for this one's.
    for path in _earlier_logs(folder):
        path.unlink(missing_ok=True)
    EVALUATION.write(result, folder, {name: _ascii_json(content) for name, content in logs.items()})


def _earlier_logs(folder: Path) -> list[Path]:
    names = EVALUATION.load(folder).files if (folder / EVALUATION.file).exists() else []
    return [folder / Path(name).name for name in names]
