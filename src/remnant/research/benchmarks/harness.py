"""Any task of lm-evaluation-harness, as a measure of forgetting or of utility."""

import math
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from remnant.core import progress
from remnant.core.errors import InputError, RemnantError, first_line, import_extra, is_out_of_memory
from remnant.core.hashing import digest
from remnant.core.messages import say
from remnant.core.results.research import FORGET_TASK, Evaluation, Figure
from remnant.data.rows import row_names
from remnant.models.description import environment
from remnant.models.opening import Opener, local_models
from remnant.reporting.evaluation import prepare_evaluation_folder, write_evaluation
from remnant.research.benchmarks.figures import FigureFields, Values, averaged
from remnant.settings.research import EvalSettings
from remnant.settings.shared import TaskSettings
from remnant.verdict.stats.intervals import SHARE

_BOOTSTRAPS = 1000
_STANDARD_ERRORS = 1.96


def evaluate_tasks(settings: EvalSettings, opener: Opener) -> Evaluation:
    model, out = opener.open(settings.model), Path(settings.out).expanduser()
    if not (local := local_models([model])):
        raise InputError(f"lm-eval needs weights, and {model.source} has none. The harness itself can ask a server.")
    forget, utility = load_tasks(settings)
    split = ",".join([*settings.forget_tasks, *settings.tasks])
    result = Evaluation(split=split, **settings.model_dump(include={"benchmark", "model", "limit"}))
    if settings.dry_run:
        for name, task in (forget["tasks"] | utility["tasks"]).items():
            progress.note(f"{name}: {min(len(task.eval_docs), settings.limit or math.inf):,} rows")
        return result
    prepare_evaluation_folder(out, [], [])

    import lm_eval

    from remnant.research.benchmarks.harness_model import HarnessModel

    figures: dict[str, Figure] = {}
    rows, hashes = {}, {}
    for tasks in (each for each in (forget, utility) if each["tasks"]):
        for task in tasks["tasks"].values():
            task.set_fewshot_seed(settings.seed)
            if settings.shots is not None:
                task.set_config("num_fewshot", settings.shots)
            elif task.get_config("num_fewshot") is None:
                task.set_config("num_fewshot", 0)
        with redirect_stdout(sys.stderr):
            found = lm_eval.evaluate(HarnessModel(local[0]), tasks, limit=settings.limit, bootstrap_iters=_BOOTSTRAPS)
        figures |= dict(_figures(found, tasks["group_map"], to_forget=tasks is forget))
        for name, samples in found["samples"].items():
            rows[name] = row_names(len({sample["doc_id"] for sample in samples}))
            hashes[name] = digest([sample["prompt_hash"] + sample["target_hash"] for sample in samples])
    provenance = environment() | {
        "settings": settings.model_dump(),
        "data": {"source": f"lm-evaluation-harness {lm_eval.__version__}", "hashes": hashes},
        "models": [{"role": "model"} | model.describe(opener.store.secret)],
    }
    result = result.model_copy(update={"figures": figures, "rows": rows, "provenance": provenance})
    write_evaluation(result, {}, out)
    return result


def load_tasks(settings: TaskSettings) -> tuple[Any, Any]:
    """The tasks to forget and those to keep, with their data. Commands call this before they load any weights."""
    names = [*settings.forget_tasks, *settings.tasks]
    if not names:
        raise InputError("Name the harness's tasks, as in --forget-tasks wmdp_bio --tasks mmlu.")
    if both := set(settings.forget_tasks) & set(settings.tasks):
        raise InputError(f"'{min(both)}' is in both --forget-tasks and --tasks. Leave it out of one.")
    folder = settings.task_folder and Path(settings.task_folder).expanduser()
    if folder and not folder.is_dir():
        raise InputError(f"--task-folder {folder} is not a folder. Give the one that holds your tasks' YAML files.")
    manager = import_extra("lm_eval.tasks", "lm-eval", say("lm-eval")).TaskManager(None, folder, include_defaults=False)
    if not set(names) <= set(manager.all_tasks):
        manager = _with_built_in_tasks(folder or None)
    if unknown := [name for name in names if name not in manager.all_tasks]:
        raise InputError(
            f"The harness has no task '{unknown[0]}'. `lm-eval ls tasks` lists its own, and --task-folder adds yours."
        )
    try:
        forget, utility = manager.load(list(settings.forget_tasks)), manager.load(list(settings.tasks))
    except Exception as error:  # a task's file, its own code or the hub client can raise anything
        if isinstance(error, RemnantError) or is_out_of_memory(error):
            raise
        raise InputError(
            f"The harness could not load {', '.join(names)} ({first_line(error)}). "
            "Check the task's file and, if its data is on the hub, the network."
        ) from error
    if unsafe := [name for name, task in (forget["tasks"] | utility["tasks"]).items() if task.config.unsafe_code]:
        raise InputError(f"The task {unsafe[0]} would run code that the model writes. Use the harness itself for it.")
    return forget, utility


@cache
def _with_built_in_tasks(folder: Path | None) -> Any:
    """Indexing their thousands of files takes seconds."""
    from lm_eval.tasks import TaskManager

    return TaskManager(include_path=folder)


def _figures(found: Any, groups: dict[str, list[str]], *, to_forget: bool) -> Iterator[tuple[str, Figure]]:
    """A group that has figures of its own, as MMLU has, stands for its tasks."""
    measured = {
        name: {key: value for key, value in values.items() if "," in key and "_stderr," not in key}
        for name, values in found["results"].items()
    }
    covered = {member for group, members in groups.items() if measured.get(group) for member in members}
    for name in (name for name in measured if name not in covered):
        for key, value in measured[name].items():
            metric, _, answer_filter = key.partition(",")
            own = [row for row in found["samples"].get(name, ()) if row["filter"] == answer_filter]
            error = found["results"][name].get(f"{metric}_stderr,{answer_filter}")
            fields = _mean_of_rows(name, [row.get(metric) for row in own], value) or _normal(value, error)
            is_higher_better = found["higher_is_better"].get(name, {}).get(metric) is not False
            figure = Figure(
                direction="higher" if is_higher_better != to_forget else "lower",
                about=f"{metric} on {name}, {FORGET_TASK if to_forget else 'which should be kept'}",
                **{"over": "items", "units": found["results"][name].get("sample_len", len(own))} | fields,
            )
            yield "_".join([name, metric, *[answer_filter] * (answer_filter != "none")]), figure


def _mean_of_rows(name: str, rows: list[Any], value: float) -> FigureFields | None:
    """None for a figure that is no mean of shares, such as a perplexity."""
    if not rows or not all(isinstance(row, int | float | np.number | np.bool_) and 0 <= row <= 1 for row in rows):
        return None
    values = Values(np.array(rows, float), row_names(len(rows)), [f"{name}/{at}" for at in range(len(rows))], [])
    return averaged(values, SHARE) | {"over": "items", "subjects": {}} if np.isclose(np.mean(rows), value) else None


def _normal(value: float, error: object) -> FigureFields:
    if not math.isfinite(value):
        return {"reason": "The harness gave no finite value."}
    if not isinstance(error, float) or not math.isfinite(error):
        return {"estimate": value, "reason": "The harness gives no interval for it."}
    return {"estimate": value, "low": value - _STANDARD_ERRORS * error, "high": value + _STANDARD_ERRORS * error}
