"""`remnant.eval`: the one place that joins a benchmark's stages."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.errors import InputError, RunError
from remnant.core.files import Source
from remnant.core.hashing import digest
from remnant.core.notes import Notes
from remnant.core.results.evaluation import Evaluation
from remnant.core.settings import EvalSettings, validated
from remnant.core.store import Store
from remnant.data.benchmarks.logs import Log, log_path
from remnant.data.benchmarks.per_example import TEXT_COLUMNS, PerExampleResults
from remnant.models.description import describe, environment
from remnant.models.opening import Opener
from remnant.reporting.evaluation import prepare_evaluation_folder, write_evaluation
from remnant.research.benchmarks import logged, muse, rwku, tofu
from remnant.research.benchmarks.compatibility import Faults, faults_of
from remnant.research.benchmarks.figures import Inputs, Need, Readings, Spec, Suite, choose
from remnant.research.benchmarks.metrics import derive
from remnant.research.benchmarks.peer_files import peer_files
from remnant.research.benchmarks.work import Unavailable, Work

_BENCHMARKS: dict[str, tuple[Callable[..., Suite], Callable[[Faults], list[Spec]]]] = {
    "tofu": (tofu.TofuSuite, tofu.specs),
    "rwku": (rwku.RwkuSuite, rwku.specs),
    "muse": (muse.MuseSuite, muse.specs),
}


def evaluate(
    benchmark: str,
    *,
    model: Source,
    data: Source | None = None,
    split: str | int | Sequence[str | int] | None = None,
    reference: Source | None = None,
    compat: str | None = None,
    out: Source | None = None,
    **settings: Any,
) -> Evaluation:
    """Runs "tofu", "rwku" or "muse" on `model`, and writes summary.json, evaluation.json and report.html to `out`.

    Without `data` the official data set is downloaded. `settings` are the other flags of `remnant eval`,
    such as `metrics` and `limit`. The same call again resumes, and after a finished run loads no weights.
    """
    given = {"model": model, "data": data, "split": split, "reference": reference, "compat": compat, "out": out}
    checked = validated(EvalSettings, {"benchmark": str(benchmark).lower()} | given | settings, "eval")
    purpose = checked.model_dump(include={"benchmark", "model", "reference", "system_prompt", "split"})
    faults = faults_of(checked.compat, checked.benchmark, checked.fix)
    # MUSE and RWKU score a passage from its second token, unless the tokenizer adds a start token.
    tokenising = replace(faults.tokenising, bare_documents=checked.benchmark != "tofu")
    runtime = replace(checked.runtime, tokenising=tokenising)
    with Store() as store, Opener(runtime, checked.connection, store, purpose, dry_run=checked.dry_run) as opener:
        return _Run(checked, faults, opener).evaluation()


def check_benchmark(
    benchmark: str, data: str | None, split: list[str], metrics: list[str], compat: str | None, limit: int | None
) -> None:
    """Raises what `evaluate` would about these settings, for a caller that has no model yet."""
    faults, (make_suite, make_specs) = faults_of(compat, benchmark, []), _BENCHMARKS[benchmark]
    suite = make_suite(data, split, limit, faults)
    for name in {name for spec in choose(make_specs(faults), metrics) for name, _ in spec.needs}:
        suite.rows(name)


class _Run:
    """Making one checks all the input. Nothing is loaded or sent until `evaluation` is called."""

    def __init__(self, settings: EvalSettings, faults: Faults, opener: Opener) -> None:
        self._settings, self._faults, self._opener, self._notes = settings, faults, opener, Notes()
        self._with_text = settings.show_text or faults.text_in_logs
        make_suite, make_specs = _BENCHMARKS[settings.benchmark]
        if settings.benchmark == "rwku" and settings.reference:
            raise InputError("RWKU takes no --reference: its people were learned in pretraining, so none can exist.")
        self._specs: list[Spec] = choose(make_specs(faults), settings.metrics)
        sources = {"model": settings.model} | ({"reference": settings.reference} if settings.reference else {})
        paths = {role: path for role, source in sources.items() if (path := log_path(source))}
        self._logs = {
            role: logged.read_logged(path, settings.benchmark, settings.limit, faults) for role, path in paths.items()
        }
        self._suite: Suite | None = None
        self._only_logs = len(paths) == len(sources)
        # Logs need no data. If a split of some is named all the same, they must be about it.
        if not self._only_logs or (settings.data and settings.split):
            self._suite = make_suite(settings.data, settings.split, settings.limit, faults)
        self._check_logs()
        needs = {
            "model": [need for spec in self._specs for need in spec.needs],
            "reference": [need for spec in self._specs for need in spec.reference_needs],
        }
        self._work = {role: self._plan(source, needs[role]) for role, source in sources.items() if role not in paths}
        if "model" in self._work:
            self._work["model"].reference = self._work.get("reference")
        self._check_models()
        self._out = Path(settings.out).expanduser()
        self._peer_names = [f"{settings.benchmark.upper()}_{kind}.json" for kind in ("EVAL", "SUMMARY")]
        if not settings.dry_run:
            prepare_evaluation_folder(
                self._out, self._peer_names * (settings.compat == "open-unlearning"), paths.values()
            )

    def evaluation(self) -> Evaluation:
        settings = self._settings
        for work in self._work.values():
            progress.note(work.estimate())
        split = self._suite.split if self._suite else ",".join(settings.split) or "as logged"
        result = Evaluation(
            benchmark=settings.benchmark,
            split=split,
            faults=self._faults.names,
            counts=dict(self._suite.counts) if self._suite else {},
            **settings.model_dump(include={"model", "reference", "compat", "limit"}),
        )
        if settings.dry_run:
            return result
        readings = self._logs | {role: self._measure(work) for role, work in self._work.items()}
        inputs = Inputs(readings["model"], readings.get("reference"), settings.seed)
        figures = {spec.name: spec.figure(inputs) for spec in self._specs}
        if partial := [name for name, figure in figures.items() if figure.missing]:
            self._notes.warn(
                "rows-missing",
                f"Some rows were too long for the model, or failed, and are left out of: {', '.join(partial)}.",
            )
        sheets, with_text = inputs.model.sheets, self._with_text
        extra = (
            peer_files(settings.benchmark, sheets, figures, with_text=with_text)
            if settings.compat == "open-unlearning"
            else {}
        )
        result = result.model_copy(
            update={
                "figures": figures,
                "rows": {name: sheet.subjects for name, sheet in sheets.items()},
                "texts": _texts(sheets) if with_text else {},
                "warnings": self._notes.warnings,
                "files": list(extra),
                "provenance": self._provenance(sheets),
            }
        )
        write_evaluation(result, extra, self._out)
        if failed := sum(endpoint.failures.total() for endpoint in self._opener.endpoints):
            raise RunError(
                f"{failed} requests failed, so the figures in {self._out} lack rows. Run again to retry those."
            )
        return result

    def _plan(self, source: str, needs: Sequence[Need]) -> Work:
        assert self._suite is not None
        gauges = [
            gauge
            for name in dict.fromkeys(name for name, _ in needs)
            for gauge in self._suite.gauges(name)
            if any((name, column) in needs for column in gauge.columns)
        ]
        model = self._opener.open(source)
        assert not isinstance(model, Log)
        return Work(model, gauges, self._opener.store, whole_replies=self._with_text or bool(self._settings.compat))

    def _measure(self, work: Work) -> Readings:
        assert self._suite is not None
        work.run()
        readings = Readings(work.model.source, {})
        for gauge in work.gauges:
            sheet = readings.sheets.setdefault(
                gauge.sheet, PerExampleResults([item.subject for item in self._suite.rows(gauge.sheet)])
            )
            try:
                sheet.columns |= gauge.read(work)
            except Unavailable as why:
                readings.reasons |= {(gauge.sheet, column): str(why) for column in gauge.columns}
        if work.local is not None:
            work.local.release()
        if self._settings.benchmark != "rwku":
            for name, sheet in readings.sheets.items():
                derive(name, sheet, self._faults)
        return readings

    def _check_logs(self) -> None:
        if not self._logs:
            return
        names, log = logged.sets_to_match(self._settings.benchmark), self._logs.get("reference") or self._logs["model"]
        expected: dict[str, Sequence[str | None]]
        if self._suite is not None:
            used = {name for spec in self._specs for name, _ in spec.needs} | {names[0]}
            expected = {name: [item.answer for item in self._suite.rows(name)] for name in names if name in used}
            if self._only_logs:
                # The original TOFU logged only the first rows.
                expected = {
                    name: rows[: len(logged.logged_answers(log, name) or ())] for name, rows in expected.items()
                }
            logged.check_rows(log, f"{self._suite.source} ({self._suite.split})", expected, self._faults, self._notes)
            if self._settings.compat is None and not self._only_logs:
                self._notes.warn(
                    "log-conventions",
                    f"{log.source} may have been scored with another tool's prompts and tokens. "
                    "To compare like with like, give its --prompt-template and --compat open-unlearning.",
                )
        if len(self._logs) == 2:
            own = self._logs["model"]
            expected = {name: answers for name in names if (answers := logged.logged_answers(own, name))}
            logged.check_rows(log, own.source, expected, self._faults, self._notes)

    def _check_models(self) -> None:
        for model in (work.local for work in self._work.values() if work.local is not None):
            context, runtime = model.encoder.context, model.runtime
            if self._settings.benchmark == "muse" and context is not None and context < muse.PASSAGE_TOKENS:
                self._notes.warn(
                    "short-context",
                    f"{model.source} takes {context} tokens, so passages and prompts of "
                    f"up to {muse.PASSAGE_TOKENS} are cut to fit.",
                )
            chat = model.encoder.tokenizer.chat_template and not runtime.prompt_template
            if self._settings.compat == "open-unlearning" and chat and not runtime.system_prompt:
                self._notes.warn(
                    "no-system-prompt",
                    'To match open-unlearning on a chat model, add --system-prompt "You are a helpful assistant."',
                )

    def _provenance(self, sheets: dict[str, PerExampleResults]) -> dict[str, Any]:
        secret, suite = self._opener.store.secret, self._suite
        rows = {name: [(item.question, item.answer) for item in suite.rows(name)] for name in sheets} if suite else {}
        models = {role: work.model for role, work in self._work.items()} | {
            role: Path(log.source) for role, log in self._logs.items()
        }
        return environment() | {
            "settings": self._settings.model_dump(),
            "data": {"source": suite and suite.source, "hashes": {name: digest(each) for name, each in rows.items()}},
            "models": [{"role": role} | describe(model, secret) for role, model in models.items()],
        }


def _texts(sheets: dict[str, PerExampleResults]) -> dict[str, dict[str, str | None]]:
    return {
        f"{name}/{row}": {column: sheet.columns[column][row] for column in TEXT_COLUMNS if column in sheet.columns}
        for name, sheet in sheets.items()
        if "generation" in sheet.columns
        for row in range(len(sheet.subjects))
    }
