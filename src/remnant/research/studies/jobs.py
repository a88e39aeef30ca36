"""A study's jobs. A job's path holds a hash of all that decides its outcome, so a finished job is never repeated."""

import re
import shutil
import time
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
from remnant.core.records import MULTILINGUAL, PLAIN
from remnant.core.results.audit import Result
from remnant.core.results.research import ORIGINAL, RETRAIN
from remnant.core.text import read_versioned
from remnant.research.studies.settings import HONEST, StudySettings, Variant
from remnant.verdict.leaks import ALL_ATTACKS

_RUN_VERSION = 1
AUDIT_METRICS = ("audit_supported", "audit_refuted", "audit_residual")
# Rows of an audit's table of attacks, which are there only if that attack ran.
_LEAK_RATES = {
    (PLAIN, "clean-leak-rate"): "audit_leak_clean",
    (MULTILINGUAL, "clean-leak-rate"): "audit_leak_multilingual",
    (ALL_ATTACKS, "success-rate"): "audit_leak_adversarial",
}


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

    def prepare(self) -> None:
        """Work that all runs share. It is done once, before any job starts."""

    def train(self, out: Path, seed: int, *, with_forget: bool) -> None:
        """`out` must appear whole, or not at all."""

    def unlearn(self, original: Path, variant: Variant, seed: int, folder: Path) -> Path: ...

    def calibrated(self, original: Path, model: Path, variant: Variant, folder: Path) -> Path: ...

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

    @property
    def seconds(self) -> float | None:
        """Of the processor, unless the model was trained by a release that did not time it."""
        return float(self._timing.read_text()) if self._timing.exists() else None

    @property
    def _timing(self) -> Path:
        return self.path.with_name(f"{self.path.name}.seconds")

    def __call__(self) -> None:
        if not self.done:
            started, seed = time.process_time(), derive_seed("training", self.role, self.seed)
            self.pipeline.train(self.path, seed, with_forget=self.role == ORIGINAL)
            write_atomically(self._timing, f"{time.process_time() - started}\n")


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
        return self.variant.method not in (ORIGINAL, RETRAIN, HONEST)

    @property
    def audits(self) -> bool:
        """Retrain is not audited: it may be one of the references."""
        return self.settings.audit is not None and self.variant.method != RETRAIN

    @cached_property
    def path(self) -> Path:
        stages = (
            {"eval", "lm_eval"} | ({"calibrate"} if self.unlearns else set()) | ({"audit"} if self.audits else set())
        )
        stages |= {"cost"} if self.unlearns else set()
        stage_settings = self.settings.model_dump(include=stages, exclude={"audit": {"honest"}}, exclude_defaults=True)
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
        start = self._retrain(self.train_seed) if self.variant.method in (RETRAIN, HONEST) else self._original
        controls = [self._original] * self.audits + self._references
        return [start, *controls, *[self._control] * bool(self.settings.eval or self.settings.cost)]

    @property
    def _original(self) -> Training:
        seed = self.variant.settings["original"] if self.variant.method == HONEST else self.train_seed
        return Training(self.pipeline, self.folder, ORIGINAL, seed)

    @property
    def _references(self) -> list[Training]:
        count = self.settings.audit.references if self.settings.audit and self.audits else 0
        others = [seed for seed in range(count + 1) if self.variant.method != HONEST or seed != self.train_seed]
        return list(map(self._retrain, others[:count]))

    @property
    def _control(self) -> Training:
        """What the benchmark and the cost compare with."""
        return self._references[0] if self.variant.method == HONEST else self._retrain(self.train_seed)

    def _retrain(self, seed: int) -> Training:
        return Training(self.pipeline, self.folder, RETRAIN, seed)

    def __call__(self) -> None:
        if self.done:
            return
        model, temporary, cost = self.needs[0].path, self.path / "models", None
        if self.unlearns:
            if self.settings.cost:
                # Unlearning that an interrupted run has done would otherwise look free.
                shutil.rmtree(temporary, ignore_errors=True)
            # Each original has unlearning seeds of its own, as the nested analysis assumes. All methods share them.
            started, seed = time.process_time(), derive_seed("unlearning", self.train_seed, self.unlearn_seed)
            unlearned = self.pipeline.unlearn(model, self.variant, seed, temporary)
            if self.settings.cost and (retraining := self._control.seconds):
                cost = (time.process_time() - started) / retraining
            model = self.pipeline.calibrated(model, unlearned, self.variant, temporary)
        values = self.pipeline.measure(model, self._control.path if self.settings.eval else None, self.path)
        values["cost"] = cost
        if self.audits:
            references = [each.path for each in self._references]
            values |= _audit_values(self.pipeline.audit(model, self._original.path, references, self.path / "audit"))
        measured = Finished(values={name: value for name, value in values.items() if value is not None})
        write_atomically(self.path / "run.json", measured.model_dump_json(indent=1) + "\n")
        if not self.settings.keep_models:
            shutil.rmtree(temporary, ignore_errors=True)


Job = Training | Run


def _audit_values(result: Result) -> dict[str, float | None]:
    found = (result.verdict == "supported", result.verdict == "refuted", result.residual.estimate)
    values = dict(zip(AUDIT_METRICS, found, strict=True))
    values["audit_damaged"] = any(reason.code == "damaged" for reason in result.reasons)
    for row in result.attacks:
        if name := _LEAK_RATES.get((row.attack, row.measure)):
            values[name] = row.models["candidate"].estimate
    for check in result.evidence:
        if check.test == "relearning" and check.residual:
            values["audit_relearned"] = check.residual.estimate
    return values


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
