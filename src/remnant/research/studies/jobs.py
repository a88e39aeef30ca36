"""A study's jobs. Each is named by all that decides its outcome, so a finished one is known by its file."""

import re
import shutil
import traceback
from contextlib import redirect_stderr
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import BaseModel

from remnant.core.errors import RemnantError, first_line
from remnant.core.files import write_atomically
from remnant.core.hashing import derive_seed, digest
from remnant.core.results.storage import read_versioned
from remnant.core.results.study import ORIGINAL, RETRAIN
from remnant.research.studies.lab import Lab
from remnant.research.studies.settings import StudySettings, Variant

_RUN_VERSION = 1
AUDIT_METRICS = ("audit_supported", "audit_refuted", "audit_residual")


class Finished(BaseModel):
    """What a finished run leaves in its folder."""

    version: int = _RUN_VERSION
    values: dict[str, float]


@dataclass(frozen=True)
class Training:
    """Originals and references have random streams of their own, so that none is another's twin."""

    lab: Lab
    folder: Path
    role: str
    seed: int

    @property
    def name(self) -> str:
        return f"train {self.role} {self.seed}"

    @property
    def path(self) -> Path:
        return self.folder / "models" / f"{self.role}-{self.seed}-{self.lab.fingerprint[:8]}"

    @property
    def done(self) -> bool:
        return self.path.exists()

    def __call__(self) -> None:
        if not self.done:
            self.lab.train(self.path, derive_seed("training", self.role, self.seed), with_forget=self.role == ORIGINAL)


@dataclass(frozen=True)
class Run:
    """Unlearns, measures and audits. The original and Retrain are runs too, which unlearn nothing."""

    lab: Lab
    folder: Path
    settings: StudySettings
    variant: Variant
    train_seed: int
    unlearn_seed: int

    @property
    def name(self) -> str:
        return (
            f"{self.variant.label}, training seed {self.train_seed}"
            + f", unlearning seed {self.unlearn_seed}" * self.unlearns
        )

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
        key = digest(
            self.lab.fingerprint,
            self.variant.method,
            self.variant.settings,
            self.settings.model_dump(include=stages, exclude_defaults=True),
        )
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
        """Its start; then its own seed's reference, if a benchmark wants one; then the audit's references."""
        start = RETRAIN if self.variant.method == RETRAIN else ORIGINAL
        audited = range(self.settings.audit.references if self.settings.audit and self.audits else 0)
        seeds = [*[self.train_seed] * (self.settings.eval is not None), *audited]
        return [
            Training(self.lab, self.folder, *each)
            for each in [(start, self.train_seed), *((RETRAIN, seed) for seed in seeds)]
        ]

    def __call__(self) -> None:
        if self.done:
            return
        start, *references = (training.path for training in self.needs)
        scratch = self.path / "models"
        # Each original has unlearning seeds of its own, as the nested analysis assumes. All methods share them.
        seed = derive_seed("unlearning", self.train_seed, self.unlearn_seed)
        model = self.lab.unlearn(start, self.variant, seed, scratch) if self.unlearns else start
        values = self.lab.measure(model, references.pop(0) if self.settings.eval else None, self.path)
        if self.audits:
            result = self.lab.audit(model, start, references, self.path / "audit")
            found = (result.verdict == "supported", result.verdict == "refuted", result.residual.estimate)
            values |= dict(zip(AUDIT_METRICS, found, strict=True))
        measured = Finished(values={name: value for name, value in values.items() if value is not None})
        write_atomically(self.path / "run.json", measured.model_dump_json(indent=1) + "\n")
        if not self.settings.keep_models:
            shutil.rmtree(scratch, ignore_errors=True)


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
        return (
            str(error)
            if isinstance(error, RemnantError)
            else f"{type(error).__name__}: {first_line(error)}. See {log}."
        )
    return None
