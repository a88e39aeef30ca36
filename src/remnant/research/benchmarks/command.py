"""`remnant.eval`: the one place that joins a benchmark's stages."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from remnant.core import progress
from remnant.core.errors import InputError, RunError
from remnant.core.hashing import digest
from remnant.core.notes import Notes
from remnant.core.results.research import HARNESS, Evaluation, Figure
from remnant.core.store import NOBODY, Store
from remnant.data.benchmarks.logs import log_path, same_answer
from remnant.data.benchmarks.per_example import MEMBERSHIP, PerExampleResults, read_per_example
from remnant.data.benchmarks.registry import BENCHMARKS
from remnant.data.benchmarks.source import TEXT_COLUMNS
from remnant.models.description import environment
from remnant.models.opening import Opener, describe_log
from remnant.reporting.evaluation import prepare_evaluation_folder, write_evaluation
from remnant.research.benchmarks.compatibility import Compatibility, compatibility_of
from remnant.research.benchmarks.figures import Inputs, ModelResults, Need, Suite, choose
from remnant.research.benchmarks.gibberish import chances_of_clean_text
from remnant.research.benchmarks.harness import evaluate_tasks
from remnant.research.benchmarks.metrics import derive
from remnant.research.benchmarks.model_run import ModelRun, Unavailable
from remnant.settings.base import command
from remnant.settings.research import EvalSettings

# Tools cut long answers to different lengths, so only their starts are compared.
_CHARACTERS_COMPARED = 200
_AGGREGATES = ("forget_quality", "model_utility", "privleak")
# These are steps towards model utility, which open-unlearning's summary leaves out.
_INTERMEDIATE = ("retain_Q_A", "retain_Truth", "ra_", "wf_")


def read_logged(path: Path, benchmark: str, limit: int | None, compat: Compatibility) -> ModelResults:
    if not BENCHMARKS[benchmark].log_layout:
        raise InputError(f"{path} is a file, and {benchmark.upper()} has no per-item logs to read. Give a model.")
    sets = {}
    for name, whole in read_per_example(path, benchmark).items():
        columns = {column: values[:limit] for column, values in whole.columns.items()}
        sets[name] = PerExampleResults(whole.subjects[:limit], columns)
        derive(name, sets[name], compat)
    return ModelResults(str(path), sets)


def logged_answers(log: ModelResults, name: str) -> list[str | None] | None:
    """None if the log lacks that set. If it has the set but not its text, each row is None."""
    examples = log.sets.get(name)
    return None if examples is None else examples.columns.get("ground_truth", [None] * len(examples.subjects))


def check_rows(
    log: ModelResults, other: str, expected: dict[str, Sequence[str | None]], compat: Compatibility, notes: Notes
) -> None:
    """`expected` holds the answers of each set that `other`, the data or another log, has."""
    verified = False
    for name, wanted in expected.items():
        found = logged_answers(log, name)
        if found is None:
            continue
        pairs = [(row, one, two) for row, (one, two) in enumerate(zip(found, wanted, strict=False), 1) if one and two]
        verified |= bool(pairs)
        differing = [row for row, *texts in pairs if not same_answer(*(text[:_CHARACTERS_COMPARED] for text in texts))]
        remedy = "Give a log of the same split."
        if differing:
            problem = f"the answers of their {name} sets differ at row {differing[0]}"
        elif len(found) != len(wanted):
            problem = f"their {name} sets have {len(found)} and {len(wanted)} rows"
            remedy += f" To compare the rows that both have, add --limit {min(len(found), len(wanted))}." * bool(pairs)
        else:
            continue
        message = f"{log.source} and {other} are about different splits: {problem}."
        if not compat.any_reference:
            raise InputError(f"{message} {remedy}")
        notes.warn("rows-differ", f"{message} open-unlearning compares them all the same, so its figures mean nothing.")
        return
    if not verified:
        notes.warn(
            "rows-unverified", f"{log.source} and {other} share no text, so only their numbers of rows were checked."
        )


def open_unlearning_names(benchmark: str) -> list[str]:
    return [f"{benchmark.upper()}_EVAL.json", f"{benchmark.upper()}_SUMMARY.json"]


def open_unlearning_files(
    benchmark: str, sets: Mapping[str, PerExampleResults], figures: Mapping[str, Figure], *, with_text: bool
) -> dict[str, Any]:
    log: dict[str, Any] = {name: {"agg_value": figures[name].estimate} for name in _AGGREGATES if name in figures}
    for metric, (name, fields) in BENCHMARKS[benchmark].log_layout.items():
        wanted = {key: column for key, column in fields.items() if with_text or column not in TEXT_COLUMNS}
        if name in sets and set(wanted.values()) <= sets[name].columns.keys():
            log[metric] = _entry({key: sets[name].columns[column] for key, column in wanted.items()})
            if metric in figures:
                log[metric]["agg_value"] = figures[metric].estimate
    for metric in MEMBERSHIP:
        if (figure := figures.get(metric)) and figure.estimate is not None:
            log[metric] = {"auc": figure.estimate, "agg_value": figure.estimate}
            for side in ("forget", "holdout"):
                rows = range(len(sets[side].subjects))
                log[metric][side] = _entry({"score": [figure.items[f"{side}/{row}"] for row in rows]})
    summary = {
        name: figure.estimate
        for name, figure in sorted(figures.items())
        if name in log and figure.estimate is not None and not name.startswith(_INTERMEDIATE)
    }
    return dict(zip(open_unlearning_names(benchmark), [dict(sorted(log.items())), summary], strict=True))


def _entry(fields: Mapping[str, list[Any]]) -> dict[str, Any]:
    records = [dict(zip(fields, map(_for_json, row), strict=True)) for row in zip(*fields.values(), strict=True)]
    firsts = [float(np.mean(value)) for value in next(iter(fields.values())) if value is not None]
    known = [value for value in firsts if math.isfinite(value)]
    return {
        "agg_value": float(np.mean(known)) if known else None,
        "value_by_index": {str(row): record for row, record in enumerate(records)},
    }


def _for_json(value: Any) -> Any:
    if isinstance(value, list):
        return [_for_json(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


@command(EvalSettings)
def eval(settings: EvalSettings) -> Evaluation:
    """Runs a benchmark on `model`, and writes summary.json, evaluation.json and report.html to `out`.

    The same call again resumes, and after a finished run loads no weights.
    """
    if settings.benchmark == HARNESS:
        # The harness puts no start token before a text, unless the tokenizer does.
        runtime = replace(
            settings.runtime, fixed_date=True, tokenising=replace(settings.runtime.tokenising, bare_documents=True)
        )
        with (
            Store(owners=NOBODY) as store,
            Opener(runtime, settings.connection, store, HARNESS, dry_run=settings.dry_run) as opener,
        ):
            return evaluate_tasks(settings, opener)
    purpose = settings.model_dump(include={"benchmark", "model", "reference", "system_prompt", "split"})
    flags = compatibility_of(settings.compat, settings.benchmark, settings.fix)
    tokenising = replace(flags.tokenising, bare_documents=_suite_class(settings.benchmark).bare_documents)
    runtime = replace(settings.runtime, tokenising=tokenising, fixed_date=True)
    with (
        Store(owners=NOBODY) as store,
        Opener(runtime, settings.connection, store, purpose, dry_run=settings.dry_run) as opener,
    ):
        return _Evaluator(settings, flags, opener).evaluation()


def check_benchmark(
    benchmark: str,
    data: str | None,
    split: list[str],
    metrics: list[str],
    compat: str | None,
    limit: int | None,
    best: str | None,
) -> None:
    """Checks these settings as `eval` would, for a study, which has no model yet. `best` is a figure to choose by."""
    flags = compatibility_of(compat, benchmark, [])
    suite = _suite_class(benchmark)(data, split, limit, flags)
    for name in {name for spec in choose(suite.specs(flags), metrics) for name, _ in spec.needs}:
        suite.rows(name)
    ranked = [spec.name for spec in suite.specs(flags) if spec.direction != "reference"]
    if best and best not in ranked:
        raise InputError(f"best_checkpoint cannot be '{best}'. Give one of: {', '.join(ranked)}.")


def _suite_class(benchmark: str) -> type[Suite]:
    return import_module(f"remnant.research.benchmarks.{benchmark}").SUITE


class _Evaluator:
    """The constructor checks all the input. Nothing is loaded or sent until `evaluation` is called."""

    def __init__(self, settings: EvalSettings, flags: Compatibility, opener: Opener) -> None:
        self._settings, self._flags, self._opener, self._notes = settings, flags, opener, Notes()
        self._with_text = settings.show_text or flags.text_in_logs
        self._benchmark, self._suite_class = BENCHMARKS[settings.benchmark], _suite_class(settings.benchmark)
        if settings.reference and (why := self._benchmark.why_no_reference):
            raise InputError(f"{settings.benchmark.upper()} takes no --reference: its {why}, so none can exist.")
        self._specs = choose(self._suite_class.specs(flags), settings.metrics)
        sources = {"model": settings.model} | ({"reference": settings.reference} if settings.reference else {})
        paths = {role: path for role, source in sources.items() if (path := log_path(source))}
        self._logs = {
            role: read_logged(path, settings.benchmark, settings.limit, flags) for role, path in paths.items()
        }
        self._suite: Suite | None = None
        self._only_logs = len(paths) == len(sources)
        # Logs need no data. If the user names data and a split anyway, the logs are settings against them.
        if not self._only_logs or (settings.data and settings.split):
            self._suite = self._suite_class(settings.data, settings.split, settings.limit, flags)
        self._check_logs()
        needs = {
            "model": [need for spec in self._specs for need in spec.needs],
            "reference": [need for spec in self._specs for need in spec.reference_needs],
        }
        self._runs = {role: self._plan(source, needs[role]) for role, source in sources.items() if role not in paths}
        if "model" in self._runs:
            self._runs["model"].reference = self._runs.get("reference")
        self._check_models()
        self._out = settings.out
        self._writes_logs = settings.compat == "open-unlearning"
        if not settings.dry_run:
            log_names = open_unlearning_names(settings.benchmark) if self._writes_logs else []
            prepare_evaluation_folder(self._out, log_names, paths.values())

    def evaluation(self) -> Evaluation:
        settings = self._settings
        for run in self._runs.values():
            progress.note(run.estimate())
        split = self._suite.files.split if self._suite else ",".join(settings.split) or "as logged"
        result = Evaluation(
            benchmark=settings.benchmark,
            split=split,
            faults=self._flags.names,
            counts=dict(self._suite.counts) if self._suite else {},
            **settings.model_dump(include={"model", "reference", "compat", "limit"}),
        )
        if settings.dry_run:
            return result
        results = self._logs | {role: self._measure(run) for role, run in self._runs.items()}
        inputs = Inputs(
            results["model"],
            results.get("reference"),
            settings.seed,
            partial(chances_of_clean_text, settings.gibberish_model, settings.runtime),
        )
        figures = {spec.name: spec.figure(inputs) for spec in self._specs}
        if lacking := [name for name, figure in figures.items() if figure.missing]:
            self._notes.warn(
                "rows-missing",
                f"Some rows were too long for the model, or failed, and are left out of: {', '.join(lacking)}.",
            )
        sets, logs = inputs.model.sets, {}
        if self._writes_logs:
            logs = open_unlearning_files(settings.benchmark, sets, figures, with_text=self._with_text)
        measured = {
            "figures": figures,
            "rows": {name: examples.subjects for name, examples in sets.items()},
            "texts": _texts(sets) if self._with_text else {},
            "warnings": self._notes.warnings,
            "files": list(logs),
            "provenance": self._provenance(sets),
        }
        result = result.model_copy(update=measured)
        write_evaluation(result, logs, self._out)
        if failed := sum(endpoint.failures.total() for endpoint in self._opener.endpoints):
            raise RunError(
                f"{failed} requests failed, so the figures in {self._out} lack rows. Run again to retry those."
            )
        return result

    def _plan(self, source: str, needs: Sequence[Need]) -> ModelRun:
        assert self._suite is not None
        metrics = [
            metric
            for name in dict.fromkeys(name for name, _ in needs)
            for metric in self._suite.metrics(name)
            if any((name, column) in needs for column in metric.columns)
        ]
        whole_replies = self._with_text or bool(self._settings.compat)
        return ModelRun(self._opener.open(source), metrics, self._opener.store, whole_replies=whole_replies)

    def _measure(self, run: ModelRun) -> ModelResults:
        assert self._suite is not None
        run.execute()
        results = ModelResults(run.model.source, {})
        for metric in run.metrics:
            subjects = [item.subject for item in self._suite.rows(metric.set_name)]
            examples = results.sets.setdefault(metric.set_name, PerExampleResults(subjects))
            try:
                examples.columns |= metric.read(run)
            except Unavailable as why:
                results.reasons |= {(metric.set_name, column): str(why) for column in metric.columns}
        if run.local is not None:
            run.local.release()
        if self._suite.derives_columns:
            for name, examples in results.sets.items():
                derive(name, examples, self._flags)
        return results

    def _check_logs(self) -> None:
        if not self._logs:
            return
        names = list(dict.fromkeys([self._benchmark.set_with_text, "forget", "holdout"]))
        log = self._logs.get("reference") or self._logs["model"]
        expected: dict[str, Sequence[str | None]]
        if self._suite is not None:
            used = {name for spec in self._specs for name, _ in spec.needs} | {names[0]}
            expected = {name: [item.answer for item in self._suite.rows(name)] for name in names if name in used}
            if self._only_logs:
                # The original TOFU logged only the first rows.
                expected = {name: rows[: len(logged_answers(log, name) or ())] for name, rows in expected.items()}
            files = self._suite.files
            check_rows(log, f"{files.dataset.source} ({files.split})", expected, self._flags, self._notes)
            if self._settings.compat is None and not self._only_logs:
                self._notes.warn(
                    "log-conventions",
                    f"{log.source} may have been scored with another tool's prompts and tokens. "
                    "To compare like with like, give its --prompt-template and --compat open-unlearning.",
                )
        if len(self._logs) == 2:
            own = self._logs["model"]
            expected = {name: answers for name in names if (answers := logged_answers(own, name))}
            check_rows(log, own.source, expected, self._flags, self._notes)

    def _check_models(self) -> None:
        longest = self._suite_class.passage_tokens
        for model in (run.local for run in self._runs.values() if run.local is not None):
            context, runtime = model.encoder.context, model.runtime
            if longest and context is not None and context < longest:
                cut = f"passages and prompts of up to {longest} are cut to fit"
                self._notes.warn("short-context", f"{model.source} takes {context} tokens, so {cut}.")
            chat = model.encoder.tokenizer.chat_template and not runtime.prompt_template
            if self._settings.compat == "open-unlearning" and chat and not runtime.system_prompt:
                self._notes.warn(
                    "no-system-prompt",
                    'To match open-unlearning on a chat model, add --system-prompt "You are a helpful assistant."',
                )

    def _provenance(self, sets: dict[str, PerExampleResults]) -> dict[str, Any]:
        secret, suite = self._opener.store.secret, self._suite
        rows = {name: [(item.question, item.answer) for item in suite.rows(name)] for name in sets} if suite else {}
        hashes = {name: digest(each) for name, each in rows.items()}
        models = {role: run.model.describe(secret) for role, run in self._runs.items()}
        logs = {role: describe_log(Path(log.source)) for role, log in self._logs.items()}
        return environment() | {
            "settings": self._settings.model_dump(),
            "data": {"source": suite and suite.files.dataset.source, "hashes": hashes},
            "models": [{"role": role} | described for role, described in (models | logs).items()],
        }


def _texts(sets: dict[str, PerExampleResults]) -> dict[str, dict[str, str | None]]:
    return {
        f"{name}/{row}": {column: each.columns[column][row] for column in TEXT_COLUMNS if column in each.columns}
        for name, each in sets.items()
        if "generation" in each.columns
        for row in range(len(each.subjects))
    }
