"""A study's jobs. A job's path holds a hash of all that decides its outcome, so a finished job is never repeated."""

import re
import shutil
import traceback
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol

from pydantic import BaseModel

from remnant.core.errors import RemnantError, first_line
from remnant.core.files import write_atomically
from remnant.core.hashing import derive_seed, digest
from remnant.core.results.audit import Result
from remnant.core.results.storage import read_versioned
from remnant.core.results.study import ORIGINAL, RETRAIN
from remnant.research.studies.settings import StudySettings, Variant

_RUN_VERSION = 1
AUDIT_METRICS = ("audit_supported", "audit_refuted", "audit_residual")


class Pipeline(Protocol):
    """How a study trains, unlearns, measures and audits one kind of model.

    It is sent to the workers, so it holds no weights and no data. `fingerprint` covers the data, the model and its
    training. `metrics` are the names that `measure` gives.
    """

    fingerprint: str
    metrics: list[str]
    model_bytes: int

    def check(self, variant: Variant) -> Variant:
        """Raises InputError for a bad method or setting. Returns the variant in its standard spelling."""

    def train(self, out: Path, seed: int, *, with_forget: bool) -> None:
        """`out` must appear whole, or not at all."""

    def unlearn(self, original: Path, variant: Variant, seed: int, folder: Path) -> Path: ...

    def measure(self, model: Path, reference: Path | None, folder: Path) -> dict[str, float | None]: ...

    def audit(self, model: Path, original: Path, references: Sequence[Path], out: Path) -> Result: ...


class Finished(BaseModel):
    """What a finished run leaves in its folder."""

    version: int = _RUN_VERSION
    values: dict[str, float]


@dataclass(frozen=True)
class Training:
    """Trains an original or a reference. Each gets its own seed, so no two share their start or their order of rows."""

    pipeline: Pipeline
    folder: Path
    role: str
    seed: int

    @property
    def name(self) -> str:
        return f"train {self.role} {self.seed}"

    @property
    def path(self) -> Path:
        return self.folder / "models" / f"{self.role}-{self.seed}-{self.pipeline.fingerprint[:8]}"

    @property
    def done(self) -> bool:
        return self.path.exists()

    def __call__(self) -> None:
        if not self.done:
            self.pipeline.train(
                self.path, derive_seed("training", self.role, self.seed), with_forget=self.role == ORIGINAL
            )


@dataclass(frozen=True)
class Run:
    """Unlearns, measures and audits. The original and Retrain are runs too, which unlearn nothing."""

    pipeline: Pipeline
    folder: Path
    settings: StudySettings
    variant: Variant
    train_seed: int
    unlearn_seed: int

    @property
    def name(self) -> str:
        name = f"{self.variant.label}, training seed {self.train_seed}"
        return f"{name}, unlearning seed {self.unlearn_seed}" if self.unlearns else name

    @property
    def unlearns(self) -> bool:
        return self.variant.method not in (ORIGINAL, RETRAIN)

    @property
    def audits(self) -> bool:
        """Retrain is not audited: it may be one of the references."""
        return self.settings.audit is not None and self.variant.method != RETRAIN

    @cached_property
    def path(self) -> Path:
        stages = {"eval"} | ({"calibrate"} if self.unlearns else set()) | ({"audit"} if self.audits else set())
        stage_settings = self.settings.model_dump(include=stages, exclude_defaults=True)
        key = digest(self.pipeline.fingerprint, self.variant.method, self.variant.settings, stage_settings)
        method = re.sub(r"\W+", "-", self.variant.method)
        return self.folder / "runs" / f"{method}-{key[:8]}" / f"train-{self.train_seed}-unlearn-{self.unlearn_seed}"

    @property
    def done(self) -> bool:
        return (self.path / "run.json").exists()

    @property
    def values(self) -> dict[str, float]:
        return read_versioned(self.path / "run.json", Finished, "version", _RUN_VERSION, "study").values

    @property
    def needs(self) -> list[Training]:
        """The model that it starts from, then the reference for the benchmark if any, then those for the audit."""
        start = RETRAIN if self.variant.method == RETRAIN else ORIGINAL
        audited = range(self.settings.audit.references if self.settings.audit and self.audits else 0)
        seeds = [*[self.train_seed] * (self.settings.eval is not None), *audited]
        models = [(start, self.train_seed), *((RETRAIN, seed) for seed in seeds)]
        return [Training(self.pipeline, self.folder, role, seed) for role, seed in models]

    def __call__(self) -> None:
        if self.done:
            return
        start, *references = (training.path for training in self.needs)
        temporary = self.path / "models"
        # Each original has unlearning seeds of its own, as the nested analysis assumes. All methods share them.
        seed = derive_seed("unlearning", self.train_seed, self.unlearn_seed)
        model = self.pipeline.unlearn(start, self.variant, seed, temporary) if self.unlearns else start
        values = self.pipeline.measure(model, references.pop(0) if self.settings.eval else None, self.path)
        if self.audits:
            result = self.pipeline.audit(model, start, references, self.path / "audit")
            found = (result.verdict == "supported", result.verdict == "refuted", result.residual.estimate)
            values |= dict(zip(AUDIT_METRICS, found, strict=True))
        measured = Finished(values={name: value for name, value in values.items() if value is not None})
        write_atomically(self.path / "run.json", measured.model_dump_json(indent=1) + "\n")
        if not self.settings.keep_models:
            shutil.rmtree(temporary, ignore_errors=True)


Job = Training | Run


def attempt(job: Job, threads: int) -> str | None:
    """Runs in a worker. Returns why the job failed, or None. What it prints goes to a log beside its output."""
    if not job.folder.is_dir():
        return f"A worker cannot see {job.folder}. Put --out, the data and the models on a file system that all share."
    log = job.path.with_name(f"{job.path.name}.log")
    try:
        job.path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(job, Run):
            job.path.mkdir(exist_ok=True)
        with log.open("a", encoding="utf-8", errors="replace") as file, redirect_stderr(file):
            try:
                import torch

                # Results depend a little on the number of threads, so it is the study's and not the machine's.
                torch.set_num_threads(threads)
                job()
            except Exception:
                traceback.print_exc()
                raise
    except Exception as error:  # whatever one run does, the others go on
        if isinstance(error, RemnantError):
            return str(error)
        return f"{type(error).__name__}: {first_line(error)}. See {log}."
    return None
