"""`remnant.study`."""

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.jobs import Workers, local_workers, ray_workers
from remnant.core.objects import LoadedModel, Rows
from remnant.core.results.research import RETRAIN, Comparison, Failure, Study, Value
from remnant.data.runs import read_runs
from remnant.models.description import environment
from remnant.privacy.audit.plan import select
from remnant.reporting.study import RUNS_FILE, STUDY, concluded, earlier_study, prepare_for_runs, write_with_runs
from remnant.reporting.study_tables import means_table, pairs_table
from remnant.research.benchmarks.command import check_benchmark
from remnant.research.benchmarks.harness import load_tasks
from remnant.research.studies.driver import Finished, Job, drive, waiting
from remnant.research.studies.plan import Divisions, Plan, Training, Trial
from remnant.research.studies.requests import over_targets
from remnant.research.studies.robustness import tabulate
from remnant.research.studies.settings import StudySettings, read_study
from remnant.research.studies.stages import AUDIT_METRICS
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
    """Runs the study that `file` describes, and writes its runs, analysis, page, tables and figures to `out`.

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
        divisions, model = _divisions(checked, factory, workspace)
        pipeline = next(iter(divisions.values()))[0]
        trials = Plan(checked, divisions, folder, None if checked.train else model).trials(str(path))
        # In order of training seed, so that an interrupted study has whole seeds.
        runs = [run for trial in sorted(trials, key=lambda trial: trial.train_seed) for run in trial.runs]
        left = waiting([run for trial in trials for run in trial.runs])
        trainings = sum(isinstance(job, Training) for job in left)
        disk = _disk_needed(pipeline.model_bytes, checked, left)
        progress.note(
            f"{trainings} models to train and {len(left) - trainings} runs to do; {sum(run.done for run in runs)} runs "
            f"are finished. That needs about {disk / 1e6:,.0f} MB of disk."
        )
        if disk > (free := shutil.disk_usage(next(each for each in (folder, *folder.parents) if each.exists())).free):
            progress.note(f"Warning: only {free / 1e6:,.0f} MB are free.")
        if dry_run:
            return Study(planned=[job.name for job in left], disk_bytes=disk)
        workers = None
        if left:
            pipeline.prepare()
            workers = cleanup.enter_context(_workers(checked))
        outcomes = dict(zip(runs, drive(runs, workers, checked.cpus), strict=True))
    found: dict[Trial, Finished] = {}
    for trial in trials:
        finished = [each for run in trial.runs if isinstance(each := outcomes[run], Finished)]
        if len(finished) == len(trial.runs):
            found[trial] = over_targets(finished) if checked.data.rwku else finished[0]
    named = [(run, outcomes[run]) for trial in trials for run in trial.runs]
    provenance = environment() | {"settings": checked.model_dump(), "fingerprint": pipeline.fingerprint}
    provenance["runs"] = {run.name: run.path.relative_to(folder).as_posix() for run, _ in named}
    known = Study(
        failures=[Failure(run=run.name, reason=outcome) for run, outcome in named if isinstance(outcome, str)],
        tables=_target_tables(found) if checked.data.rwku else {},
        provenance=provenance,
    )
    attacked = {
        run.name: outcome.details["attacked"]
        for run, outcome in named
        if isinstance(outcome, Finished) and "attacked" in outcome.details
    }
    if attacked:
        known.tables["robustness"] = tabulate(attacked, "the retrain" if RETRAIN in checked.roles else "the original")
    values = _values(trials, found, pipeline.metrics)
    result = concluded(values, checked.precision, None, known)
    write_with_runs(result, values, folder)
    return result


def _analysis(path: Rows, settings: AnalysisSettings) -> Study:
    values, folder = read_runs(path), Path(settings.out).expanduser()
    is_in_place = isinstance(path, Path) and (folder / RUNS_FILE).resolve() == path.resolve()
    known = earlier_study(folder) if is_in_place else Study(provenance={"foreign_runs": False})
    known.provenance["analysed"] = settings.model_dump() | {"file": str(path)}
    result = concluded(values, settings.precision, settings.baseline, known)
    if is_in_place:
        STUDY.write(result, folder, values=values)
    else:
        prepare_for_runs(folder)
        write_with_runs(result, values, folder)
    return result


def _divisions(settings: StudySettings, factory: Callable[[int], Any] | None, folder: Path) -> tuple[Divisions, str]:
    """With the language model that the study begins from."""
    if settings.audit:
        select(AuditSettings(candidate="any", attacks=settings.audit.attacks))
    if settings.data.images:
        if isinstance(settings.model, LoadedModel):
            raise InputError("Each seed needs a new classifier. Give 'model' as a function that builds one.")
        from remnant.research.studies.vision import VisionPipeline

        return {"": [VisionPipeline(settings, factory)]}, ""
    if factory is not None:
        raise InputError(
            "A module of your own can only be an image classifier. Give a language model's folder or hub id."
        )
    if settings.eval:
        benchmark = settings.eval.model_copy(update={"split": settings.eval.split or settings.data.rwku})
        check_benchmark(**benchmark.model_dump(exclude={"gibberish_model"}), best=settings.best_checkpoint)
    if settings.lm_eval:
        load_tasks(settings.lm_eval)
    from remnant.research.studies.language import LanguagePipeline, read_sets
    from remnant.research.studies.rwku import rwku_divisions

    if settings.data.rwku:
        return rwku_divisions(settings, folder)
    pipeline = LanguagePipeline(settings, folder, read_sets(settings.data, settings.forget))
    return {"": [pipeline]}, pipeline.model


def _disk_needed(model_bytes: int, settings: StudySettings, jobs: Sequence[Job]) -> int:
    trainings = sum(isinstance(job, Training) for job in jobs)
    at_once = min(len(jobs) - trainings, settings.workers or len(_local_devices(settings)))
    kept = (len(jobs) - trainings) * settings.keep_models * (1 + (settings.calibrate is not None))
    return model_bytes * (trainings + kept + _COPIES_WHILE_RUNNING * at_once)


def _workers(settings: StudySettings) -> AbstractContextManager[Workers]:
    if not settings.ray:
        return local_workers(_local_devices(settings), settings.cpus)
    gpus = float((settings.device or "").startswith("cuda")) if settings.gpus is None else settings.gpus
    return ray_workers(settings.ray, settings.cpus, gpus)


def _values(trials: Sequence[Trial], found: Mapping[Trial, Finished], metrics: Sequence[str]) -> list[Value]:
    """A failed trial has a line, with no value, for each metric that it would have had."""
    values = []
    for trial in trials:
        own: dict[str, float | None] = dict.fromkeys(metrics)
        if trial in found:
            own |= found[trial].values
        else:
            alike = (
                each
                for other, each in found.items()
                if (other.unlearns, other.audits) == (trial.unlearns, trial.audits)
            )
            own |= dict.fromkeys([*(name for each in alike for name in each.values), *AUDIT_METRICS * trial.audits])
        pairs = own.items() or [("failed", None)]
        values += [Value(trial.label, str(trial.train_seed), str(trial.unlearn_seed), *pair) for pair in pairs]
    return values


def _target_tables(found: Mapping[Trial, Finished]) -> dict[str, Comparison]:
    """The same analysis as over training seeds, with targets in their place."""
    values = [
        Value(trial.label, target, f"{trial.train_seed} {trial.unlearn_seed}", name, value)
        for trial, finished in found.items()
        for name, figure in finished.figures.items()
        for target, value in figure.subjects.items()
    ]
    if not values:
        return {}
    analysis = analyse(values)
    return {"targets": means_table(analysis, "targets"), "target-pairs": pairs_table(analysis, "target")}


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
