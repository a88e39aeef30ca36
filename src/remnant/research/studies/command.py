"""`remnant.study`."""

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.jobs import local_workers, ray_workers
from remnant.core.objects import LoadedModel, Rows
from remnant.core.results.research import ORIGINAL, RETRAIN, Failure, Study, Value
from remnant.data.runs import read_runs
from remnant.models.description import environment
from remnant.privacy.audit.plan import select
from remnant.reporting.study import RUNS_FILE, STUDY, earlier_study, prepare_for_runs, write_with_runs
from remnant.research.benchmarks.command import check_benchmark
from remnant.research.benchmarks.harness import load_tasks
from remnant.research.studies.jobs import AUDIT_METRICS, Job, Pipeline, Run, Training, attempt
from remnant.research.studies.settings import HONEST, StudySettings, Variant, read_study, variants
from remnant.settings.base import Name, Rate, Settings, command, validated
from remnant.settings.privacy import AuditSettings
from remnant.settings.research import StudyOptions
from remnant.verdict.stats.study import USUAL_PRECISION, analyse

# A running job keeps an unlearned model, a calibrated one, and a checkpoint of weights and AdamW's two moments.
_COPIES_WHILE_RUNNING = 5
_MOST_DEFAULT_WORKERS = 8


class AnalysisSettings(Settings):
    precision: Rate = USUAL_PRECISION
    baseline: str | None = None
    out: Name = "remnant-study"


@command(StudyOptions)
def study(settings: StudyOptions) -> Study:
    """Runs the study that `file` describes, and writes runs.csv, study.json and report.html to `out`.

    If `file` is a table of runs instead, it is only analysed, which needs no torch. For classifiers, `model` may
    be a function from the number of classes to a new torch module. Finished runs are not repeated; failed ones are
    listed in the result's `failures`, and are tried again next time.
    """
    path, dry_run, given = settings.file, settings.dry_run, settings.given
    del given["file"]
    if not isinstance(path, Path) or path.suffix.lower() not in (".yaml", ".yml"):
        return _analysis(path, validated(AnalysisSettings, given | {"dry_run": dry_run or None}, f"analysing {path}"))
    factory = given.pop("model") if callable(settings.model) else None
    checked = read_study(path, given | {"dry_run": None})
    folder = Path(checked.out).expanduser().resolve()
    with ExitStack() as cleanup:
        if not dry_run:
            prepare_for_runs(folder)
        workspace = Path(cleanup.enter_context(tempfile.TemporaryDirectory())) if dry_run else folder
        pipeline = _pipeline(checked, factory, workspace)
        runs = _runs(pipeline, checked, folder, str(path))
        waiting = [run for run in runs if not run.done]
        trainings = list({each.path: each for run in waiting for each in run.needs if not each.done}.values())
        disk = _disk_needed(pipeline.model_bytes, checked, trainings, waiting)
        progress.note(
            f"{len(trainings)} models to train and {len(waiting)} runs to do; {len(runs) - len(waiting)} runs are "
            f"finished. That needs about {disk / 1e6:,.0f} MB of disk."
        )
        if disk > (free := shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free):
            progress.note(f"Warning: only {free / 1e6:,.0f} MB are free.")
        if dry_run:
            return Study(planned=[job.name for jobs in (trainings, waiting) for job in jobs], disk_bytes=disk)
        failures = {}
        if waiting:
            pipeline.prepare()
            failures = _execute(trainings, waiting, checked)
    values = _values(runs, pipeline.metrics)
    provenance = environment() | {"settings": checked.model_dump(), "fingerprint": pipeline.fingerprint}
    provenance["runs"] = {run.name: run.path.relative_to(folder).as_posix() for run in runs}
    failed = [Failure(run=name, reason=reason) for name, reason in failures.items()]
    result = analyse(values, checked.precision).model_copy(update={"failures": failed, "provenance": provenance})
    write_with_runs(result, values, folder)
    return result


def _analysis(path: Rows, settings: AnalysisSettings) -> Study:
    values, folder = read_runs(path), Path(settings.out).expanduser()
    result = analyse(values, settings.precision, settings.baseline)
    analysed = {"analysed": settings.model_dump() | {"file": str(path)}}
    if isinstance(path, Path) and (folder / RUNS_FILE).resolve() == path.resolve():
        earlier = earlier_study(folder)
        result = result.model_copy(update={"failures": earlier.failures, "provenance": earlier.provenance | analysed})
        STUDY.write(result, folder, values=values)
    else:
        prepare_for_runs(folder)
        result = result.model_copy(update={"failures": [], "provenance": {"foreign_runs": False} | analysed})
        write_with_runs(result, values, folder)
    return result


def _pipeline(settings: StudySettings, factory: Callable[[int], Any] | None, folder: Path) -> Pipeline:
    if settings.audit:
        select(AuditSettings(candidate="any", attacks=settings.audit.attacks))
    if settings.data.images:
        if isinstance(settings.model, LoadedModel):
            raise InputError("Each seed needs a new classifier. Give 'model' as a function that builds one.")
        from remnant.research.studies.vision import VisionPipeline

        return VisionPipeline(settings, factory)
    if factory is not None:
        raise InputError(
            "A module of your own can only be an image classifier. Give a language model's folder or hub id."
        )
    if settings.eval:
        check_benchmark(**settings.eval.model_dump())
    if settings.lm_eval:
        load_tasks(settings.lm_eval)
    from remnant.research.studies.language import LanguagePipeline

    return LanguagePipeline(settings, folder)


def _runs(pipeline: Pipeline, settings: StudySettings, folder: Path, where: str) -> list[Run]:
    runs = [
        Run(pipeline, folder, settings, Variant(name, name, {}), seed, 0)
        for name in (ORIGINAL, RETRAIN)
        for seed in settings.train_seeds
    ]
    honest = Variant(HONEST, HONEST, {"original": settings.train_seeds[0]})
    runs += [
        Run(pipeline, folder, settings, honest, seed, 0)
        for seed in range(settings.audit.honest if settings.audit else 0)
    ]
    for variant in variants(settings, where):
        try:
            checked = pipeline.check(variant)
        except InputError as error:
            raise InputError(f"{where}, method '{variant.label}': {error}") from error
        for at, seed in enumerate(settings.train_seeds):
            seeds = dict.fromkeys([*settings.unlearn_seeds, *((settings.first_unlearn_seeds or ()) if at == 0 else ())])
            runs += [Run(pipeline, folder, settings, checked, seed, each) for each in seeds]
    return runs


def _disk_needed(model_bytes: int, settings: StudySettings, trainings: Sequence[Training], runs: Sequence[Run]) -> int:
    at_once = min(len(runs), settings.workers or len(_local_devices(settings)))
    kept = sum(run.unlearns for run in runs) * settings.keep_models * (1 + (settings.calibrate is not None))
    return model_bytes * (len(trainings) + kept + _COPIES_WHILE_RUNNING * at_once)


def _execute(trainings: Sequence[Training], runs: Sequence[Run], settings: StudySettings) -> dict[str, str]:
    """Returns why each failed job failed. Two methods that differ in name alone are one job."""
    failures: dict[Path, str] = {}
    distinct = list({run.path: run for run in runs}.values())
    total, finished = len(trainings) + len(distinct), 0

    def record(job: Job, failure: str | None) -> None:
        nonlocal finished
        finished += 1
        progress.note(f"[{finished}/{total}] {job.name}" + (f": failed. {failure}" if failure else ""))
        if failure:
            failures[job.path] = failure

    def execute(jobs: Sequence[Job]) -> None:
        for at, failure in workers.map_jobs([partial(attempt, job, settings.cpus) for job in jobs]):
            record(jobs[at], failure and str(failure))

    gpus = float((settings.device or "").startswith("cuda")) if settings.gpus is None else settings.gpus
    with (
        ray_workers(settings.ray, settings.cpus, gpus)
        if settings.ray
        else local_workers(_local_devices(settings), settings.cpus) as workers
    ):
        execute(trainings)
        for run in distinct:
            if lacking := [each for each in run.needs if each.path in failures]:
                record(run, f"It needs '{lacking[0].name}', which failed: {failures[lacking[0].path]}")
        # In order of training seed, so that an interrupted study has whole seeds.
        possible = [run for run in distinct if run.path not in failures]
        execute(sorted(possible, key=lambda run: run.train_seed))
    return {run.name: failures[run.path] for run in runs if run.path in failures and not run.done}


def _values(runs: Sequence[Run], metrics: Sequence[str]) -> list[Value]:
    """A failed run has a line, with no value, for each metric that it would have had."""
    found: Mapping[Path, dict[str, float]] = {run.path: run.values for run in runs if run.done}
    values = []
    for run in runs:
        own: Mapping[str, float | None] | None = found.get(run.path)
        if own is None:
            alike = (other for other in runs if (other.unlearns, other.audits) == (run.unlearns, run.audits))
            theirs = (name for other in alike for name in found.get(other.path, ()))
            own = dict.fromkeys([*metrics, *theirs, *AUDIT_METRICS * run.audits])
        values += [Value(run.variant.label, str(run.train_seed), str(run.unlearn_seed), *pair) for pair in own.items()]
    return values


def _local_devices(settings: StudySettings) -> list[str | None]:
    """For each worker, the GPU that it is to see alone. By default there is one for each GPU, or for each few cores."""
    import loky
    import torch

    from remnant.models.local.placement import is_spread

    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    wanted = settings.device in (None, "auto", "cuda") and settings.gpus != 0
    gpus: list[str | None] = [
        visible[at] if visible[0] else str(at) for at in range(torch.cuda.device_count() * wanted)
    ]
    usual = len(gpus) or min(_MOST_DEFAULT_WORKERS, max(1, loky.cpu_count() // settings.cpus))
    # A model that is spread takes all its devices for itself.
    usual = 1 if is_spread(settings.device) else usual
    devices = gpus or ["" if settings.gpus == 0 else None]
    return [devices[at % len(devices)] for at in range(settings.workers or usual)]
