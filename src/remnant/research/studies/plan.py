"""From a study's settings to its runs. Each path holds a hash of all that decides what is made there."""

import re
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Protocol

from remnant.core.errors import InputError
from remnant.core.files import Source, write_atomically
from remnant.core.hashing import derive_seed, digest
from remnant.core.own_code import with_names
from remnant.core.results.research import HONEST, ORIGINAL, RETRAIN
from remnant.research.studies.driver import Finished, Run, Stage
from remnant.research.studies.settings import StudySettings, Variant, variants


class Pipeline(Protocol):
    """How a study trains, unlearns, measures and audits one kind of model.

    It is sent to the workers, so it holds no weights and no data. `fingerprint` covers the data, the model and its
    training. `metrics` are the names that every run gives. Where it is for only some of RWKU's `targets`, the
    `request_hash` covers those.
    """

    fingerprint: str
    metrics: list[str]
    model_bytes: int
    targets: Sequence[str]
    request_hash: str | None

    def check(self, variant: Variant) -> Variant:
        """Raises InputError for a bad method or setting. Returns the variant in its standard spelling."""

    def prepare(self) -> None:
        """Work that all runs share. It is done once, before any job starts."""

    def train(self, out: Path, seed: int, role: str) -> None:
        """`out` must appear whole, or not at all."""

    def unlearn(self, variant: Variant, seed: int, folder: Path, original: Source) -> Finished: ...

    def adjusting(self, variant: Variant, original: Source, control: Path | None, folder: Path) -> list[Stage]:
        """What is done with an unlearned model before it is measured."""

    def measure(self, control: Path | None, folder: Path, model: Source) -> Finished: ...

    def audit(self, original: Source, references: Sequence[Path], out: Path, model: Source) -> Finished: ...


# By what is added to a method's name: the pipelines whose results are averaged. Only RWKU has several.
Divisions = Mapping[str, Sequence[Pipeline]]


@dataclass(frozen=True)
class Training:
    """Trains an original or a reference. Each gets its own seed, so no two share their start or their order of rows."""

    pipeline: Pipeline
    folder: Path
    role: str
    seed: int
    needs = ()

    @property
    def name(self) -> str:
        return f"train {self.role} {self.seed}"

    @property
    def path(self) -> Path:
        return self.folder / "models" / f"{self.role}-{self.seed}-{self.pipeline.fingerprint[:8]}"

    @property
    def done(self) -> bool:
        return self.path.exists()

    @property
    def seconds(self) -> float | None:
        """Of the processor, unless the model was trained by a release that did not time it."""
        return float(self._timing.read_text()) if self._timing.exists() else None

    @property
    def _timing(self) -> Path:
        return self.path.with_name(f"{self.path.name}.seconds")

    def __call__(self) -> Finished:
        if not self.done:
            started = time.process_time()
            self.pipeline.train(self.path, derive_seed("training", self.role, self.seed), self.role)
            write_atomically(self._timing, f"{time.process_time() - started}\n")
        return Finished()


@dataclass(frozen=True, eq=False)
class Trial:
    """One method at one pair of seeds, as runs.csv has it. The original and Retrain are trials that unlearn nothing."""

    label: str
    train_seed: int
    unlearn_seed: int
    unlearns: bool
    audits: bool
    runs: Sequence[Run]


class Plan:
    """`start` is the original, where the study trains none."""

    def __init__(self, settings: StudySettings, divisions: Divisions, folder: Path, start: str | None) -> None:
        self._settings, self._divisions, self._folder, self._start = settings, divisions, folder, start
        self._usual = next(iter(divisions.values()))

    def trials(self, where: str) -> list[Trial]:
        settings = self._settings
        found = [
            self._trial(role, self._usual, Variant(role, role, {}), seed, None)
            for role in settings.roles
            for seed in settings.train_seeds
        ]
        honest = Variant(HONEST, HONEST, {"original": settings.train_seeds[0]})
        found += [self._trial(HONEST, self._usual, honest, seed, None) for seed in self._honest_seeds]
        for variant in variants(settings, where):
            for suffix, pipelines in self._divisions.items():
                try:
                    checked = pipelines[0].check(variant)
                except InputError as error:
                    raise InputError(f"{where}, method '{variant.label}': {error}") from error
                for at, seed in enumerate(settings.train_seeds):
                    seeds = dict.fromkeys([*settings.unlearn_seeds, *(settings.first_unlearn_seeds or []) * (at == 0)])
                    found += [self._trial(variant.label + suffix, pipelines, checked, seed, each) for each in seeds]
        return found

    @property
    def _honest_seeds(self) -> range:
        return range(self._settings.audit.honest if self._settings.audit else 0)

    def _trial(
        self, label: str, pipelines: Sequence[Pipeline], variant: Variant, seed: int, unlearn_seed: int | None
    ) -> Trial:
        # Retrain is not audited: it may be one of the references.
        unlearns = unlearn_seed is not None
        audits = self._settings.audit is not None and (unlearns or variant.method in (ORIGINAL, HONEST))
        runs = [self._run(label, pipeline, variant, seed, unlearn_seed, audits) for pipeline in pipelines]
        return Trial(label, seed, unlearn_seed or 0, unlearns, audits, runs)

    def _run(
        self, label: str, pipeline: Pipeline, variant: Variant, seed: int, unlearn_seed: int | None, audits: bool
    ) -> Run:
        settings, needs, is_honest = self._settings, list[Training](), variant.method == HONEST
        path = (
            self._path(pipeline, variant, unlearn_seed is not None, audits)
            / f"train-{seed}-unlearn-{unlearn_seed or 0}"
        )

        def trained(role: str, seed: int) -> Training:
            needs.append(Training(pipeline, self._folder, role, seed))
            return needs[-1]

        def original() -> Source:
            return self._start or trained(ORIGINAL, variant.settings["original"] if is_honest else seed).path

        is_original = unlearn_seed is not None or variant.method == ORIGINAL
        model = original() if is_original else trained(RETRAIN if is_honest else variant.method, seed).path
        count = settings.audit.references if settings.audit and audits and RETRAIN in settings.roles else 0
        reference_seeds = [each for each in range(count + 1) if not is_honest or each != seed][:count]
        # What the benchmark, the cost and KL compare with.
        control = None
        if RETRAIN in settings.roles and (settings.eval or settings.cost or settings.robustness):
            control = trained(RETRAIN, reference_seeds[0] if is_honest else seed)
        stages, control_path = list[Stage](), control.path if control else None
        if unlearn_seed is not None:
            # Each original has unlearning seeds of its own, as the nested analysis assumes. All methods share them.
            unlearn = partial(pipeline.unlearn, variant, derive_seed("unlearning", seed, unlearn_seed), path / "models")
            stages.append(partial(_timed, unlearn, control, path / "models") if settings.cost and control else unlearn)
            stages += pipeline.adjusting(variant, model, control_path, path / "models")
        stages.append(partial(pipeline.measure, control_path, path))
        if audits:
            references = [trained(RETRAIN, each).path for each in reference_seeds]
            stages.append(partial(pipeline.audit, original(), references, path / "audit"))
        name = f"{label}, training seed {seed}" + f", unlearning seed {unlearn_seed}" * (unlearn_seed is not None)
        name += "".join(f", {each}" for each in pipeline.targets[:1])
        return Run(name, path, model, stages, needs, True, None if settings.keep_models else path / "models")

    def _path(self, pipeline: Pipeline, variant: Variant, unlearns: bool, audits: bool) -> Path:
        stages = {"eval", "lm_eval"} | ({"audit"} if audits else set())
        stages |= {"calibrate", "cost", "best_checkpoint", "robustness"} if unlearns else set()
        of_stages = self._settings.model_dump(include=stages, exclude={"audit": {"honest"}}, exclude_defaults=True)
        more = filter(None, [variant.code, pipeline.request_hash])
        key = digest(pipeline.fingerprint, variant.method, with_names(variant.settings), of_stages, *more)
        method = re.sub(r"\W+", "-", variant.method).strip("-")
        return self._folder / "runs" / f"{method}-{key[:8]}"


def _timed(unlearn: Stage, control: Training, folder: Path, model: Source) -> Finished:
    # Unlearning that an interrupted run has done would otherwise look free.
    shutil.rmtree(folder, ignore_errors=True)
    started = time.process_time()
    found = unlearn(model)
    return found | Finished.of({"cost": control.seconds and (time.process_time() - started) / control.seconds})
