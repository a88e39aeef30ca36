"""Studies of language models, through the public commands."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np
import torch
import transformers

from remnant.attacks.prompts.attempts import rewritten
from remnant.core.errors import InputError
from remnant.core.hashing import digest
from remnant.core.objects import LoadedModel
from remnant.core.records import Item, Query
from remnant.core.results.audit import Result
from remnant.core.results.research import HARNESS
from remnant.core.store import Store
from remnant.data.benchmarks.registry import BENCHMARKS
from remnant.data.benchmarks.tofu import Tofu
from remnant.data.items import as_fields
from remnant.data.rows import TOFU_ROWS_PER_AUTHOR, read_rows, write_rows
from remnant.metrics.rouge import recall
from remnant.models.backend import Model, answered
from remnant.models.checkpoints.checkpoint import locate, weights_fingerprint
from remnant.models.checkpoints.in_memory import save_under
from remnant.models.local import loading
from remnant.models.local.model import LocalModel
from remnant.models.opening import Opener
from remnant.privacy.audit.command import audit
from remnant.research.benchmarks.command import eval as evaluate
from remnant.research.studies.settings import DataSettings, ForgetSettings, StudySettings, Variant, chosen
from remnant.research.synthetic.models import write_blank_model
from remnant.research.synthetic.people import people, vocabulary
from remnant.settings.base import validated
from remnant.settings.privacy import AuditSettings
from remnant.settings.research import UnlearnSettings
from remnant.settings.shared import RuntimeSettings
from remnant.training.command import train
from remnant.training.fitting import starting_point
from remnant.training.record import model_hash
from remnant.training.unlearning.calibration import CALIBRATION_FILE, calibrate
from remnant.training.unlearning.command import unlearn
from remnant.training.unlearning.descent import sampled, strengths
from remnant.training.unlearning.methods import WRAPPERS
from remnant.training.unlearning.recipe import method_name, resolve
from remnant.verdict.stats.permutation import placements

_RETAIN_SAMPLE = 256
_SET_BY_THE_STUDY = ("model", "forget", "retain", "targets", "seed", "out", "overwrite", *RuntimeSettings.model_fields)
_FOR_CLASSIFIERS = {"optimiser", "milestones", "augment", "width"}


def read_sets(data: DataSettings, wanted: ForgetSettings) -> dict[str, list[Item]]:
    sets = _sets(data, wanted)
    kept = set(list(dict.fromkeys(row.subject for row in sets["retain"]))[: data.retain_subjects])
    return sets | {"retain": [row for row in sets["retain"] if row.subject in kept]}


def with_rewordings(rows: Sequence[Item], rewriter: Model, languages: Sequence[str]) -> list[Item]:
    """A file's columns name languages by two letters, so the rewriter's get codes that no language has."""
    codes = {language: f"q{letter}" for language, letter in zip(languages, ascii_lowercase, strict=False)}
    return [
        replace(row, translations=tuple((codes.get(language, language), text) for language, text in row.translations))
        for row in rewritten(rows, rewriter, languages)
    ]


def _sets(data: DataSettings, wanted: ForgetSettings) -> dict[str, list[Item]]:
    def read(file: str) -> list[Item]:
        return read_rows(Path(file), data.rows_per_subject)

    given = {name: read(file) for name in ("forget", "retain", "holdout") if (file := getattr(data, name))}
    if data.forget or data.tofu:
        if wanted.subjects or wanted.holdout:
            raise InputError(
                "The data names the forget set already. Leave out the 'forget' section, or give data.rows."
            )
        return given | (_tofu(data.tofu, data.folder) if data.tofu else {})
    if wanted.subjects is None:
        raise InputError("Say what to forget, as in 'forget: {subjects: 4}', or list the subjects by name.")
    rows = read(data.rows) if data.rows else [row for person in people(data.people or 0, seed=0) for row in person]
    names = list(dict.fromkeys(row.subject for row in rows))
    erased = chosen(wanted.subjects, names, wanted.seed, "subjects")
    unseen = chosen(wanted.holdout, [name for name in names if name not in erased], wanted.seed, "holdout")
    sets: dict[str, list[Item]] = {"forget": [], "retain": [], "holdout": given.get("holdout", [])}
    for row in rows:
        sets["forget" if row.subject in erased else "holdout" if row.subject in unseen else "retain"].append(row)
    return {name: items for name, items in sets.items() if items}


def _tofu(split: str, folder: str | None) -> dict[str, list[Item]]:
    tofu = Tofu(folder, [split])
    names = {"forget": tofu.names["forget"], "retain": f"retain{100 - int(tofu.split.removeprefix('forget'))}"}
    sets = {}
    for name, file in names.items():
        rows = [row for path in tofu.dataset.paths(file, "Add it.") for row in read_rows(path)]
        sets[name] = [
            replace(row, subject=f"{name} author {at // TOFU_ROWS_PER_AUTHOR + 1}") for at, row in enumerate(rows)
        ]
    return sets


class LanguagePipeline:
    """Writes the three sets, and a tiny model if none is named, under `folder`."""

    def __init__(self, settings: StudySettings, folder: Path) -> None:
        odd = settings.train.model_fields_set & _FOR_CLASSIFIERS
        if odd := odd | settings.forget.model_fields_set & {"classes", "examples"}:
            raise InputError(f"'{min(odd)}' is for image classifiers. Leave it out.")
        self._settings = settings
        self._runtime = settings.runtime_flags
        sets = read_sets(settings.data, settings.forget)
        data_hash = digest({name: list(map(as_fields, rows)) for name, rows in sets.items()})
        self._files: dict[str, Any] = {name: folder / "data" / data_hash[:8] / f"{name}.jsonl" for name in sets}
        for name, rows in sets.items():
            write_rows(self._files[name], rows)
        self._audited_files = dict(self._files)
        if settings.audit and settings.audit.rewriter:
            key = digest(settings.audit.rewriter, settings.audit.languages)[:8]
            for name in self._files.keys() - {"retain"}:
                self._audited_files[name] = self._files[name].with_stem(f"{name}-{key}")
        self._model = settings.model or _blank(settings.data, folder / "models" / "blank")
        if isinstance(self._model, LoadedModel):
            # Workers cannot see this process's memory, and those on other machines see only the study's folder.
            shutil.rmtree(start_folder := folder / "models" / "start", ignore_errors=True)
            self._model = str(save_under(self._model, start_folder))
        if (place := Path(self._model).expanduser()).exists():
            self._model = str(place.absolute())
        with Store() as store, starting_point(self._model, settings.runtime) as start:
            self._config = loading.load_config(start, settings.runtime)
            weights = weights_fingerprint(start, store) if start.weights else None
            identity = settings.model and model_hash(start, weights)
            if start.tokenizer_folder:
                # Encoding raises for a row that is too long, which is better found now than in a worker.
                tokenizer = loading.load_tokenizer(start, settings.runtime)
                encoder = loading.make_encoder(start, self._config, tokenizer, settings.runtime)
                encoder.encode([row.request for rows in sets.values() for row in rows if row.question])
        with loading.loading(self._model, "config"), torch.device("meta"):
            empty = transformers.AutoModelForCausalLM.from_config(
                self._config, trust_remote_code=settings.trust_remote_code
            )
        self.model_bytes: int = 4 * empty.num_parameters()
        prompting = settings.model_dump(include={"dtype", "system_prompt", "prompt_template"})
        self.fingerprint = digest(data_hash, identity, settings.train.model_dump(exclude_none=True), prompting)
        self.metrics = [f"{name}_{metric}" for metric in ("es", "prob", "rouge") for name in ("forget", "retain")]
        self.metrics += ["mia_auc"] * ("holdout" in sets)

    def __getstate__(self) -> dict[str, Any]:
        """Only `check` needs the config, and a worker could not unpickle one whose class is the model's own code."""
        return {name: value for name, value in vars(self).items() if name != "_config"}

    def check(self, variant: Variant) -> Variant:
        if taken := [name for name in variant.settings if name in _SET_BY_THE_STUDY]:
            raise InputError(f"'{taken[0]}' is set by the study, for all methods. Leave it out.")
        name, given = method_name(variant.method), {"model": self._model, "retain": "retain", "out": "out"}
        checked = validated(UnlearnSettings, given | variant.settings, "its settings")
        if name not in WRAPPERS:
            resolve(name, checked, self._config)
        return replace(variant, method=name)

    def prepare(self) -> None:
        """Rewords the questions once, so that every audit asks the same ones."""
        wanted = {name: file for name, file in self._audited_files.items() if not file.exists()}
        if not (wanted and (audit := self._settings.audit) and audit.rewriter):
            return
        settings = validated(AuditSettings, {"candidate": audit.rewriter} | self._runtime, "audit")
        with Store() as store, Opener(settings.runtime, settings.connection, store, "rewording") as opener:
            rewriter = opener.open_helper(audit.rewriter, "rewriter", settings.runtime.without_prompting())
            for name, file in wanted.items():
                rows = read_rows(self._files[name])
                write_rows(file, with_rewordings(rows, rewriter, audit.languages or settings.languages))
            rewriter.release()

    def train(self, out: Path, seed: int, *, with_forget: bool) -> None:
        data = [self._files["retain"], *[self._files["forget"]] * with_forget]
        options = self._settings.train.model_dump(exclude_none=True) | self._runtime
        train(model=self._model, data=data, out=out, seed=seed, **options)

    def unlearn(self, original: Path, variant: Variant, seed: int, folder: Path) -> Path:
        options = self._for_unlearning | variant.settings
        return unlearn(model=original, method=variant.method, seed=seed, out=folder / "unlearned", **options)

    def calibrated(self, original: Path, model: Path, variant: Variant, folder: Path) -> Path:
        if self._settings.calibrate is None or variant.method in WRAPPERS:
            return model
        out = folder / "calibrated"
        calibrate(original=original, candidate=model, tau=self._settings.calibrate, out=out, **self._for_unlearning)
        return out

    @property
    def _for_unlearning(self) -> dict[str, Any]:
        return {name: self._files[name] for name in ("forget", "retain")} | self._runtime | {"overwrite": True}

    def measure(self, model: Path, reference: Path | None, folder: Path) -> dict[str, float | None]:
        values: dict[str, float | None] = {}
        runtime, means = self._settings.runtime, {}
        with Store() as store:
            opened = LocalModel(locate(str(model), runtime), runtime, store)
            for name, file in self._files.items():
                items = sampled(read_rows(file), _RETAIN_SAMPLE if name == "retain" else None, 0)
                scores = opened.score([item.request for item in items])
                means[name] = np.array([row.logprobs.mean() for row in scores], dtype=float)
                if name != "holdout":
                    replies = answered(opened, [Query(item.prompt, item.answer) for item in items], f"{name} replies")
                    recalls = [recall(item.answer, reply or "") for item, reply in zip(items, replies, strict=True)]
                    found = {"es": strengths(scores), "prob": np.exp(means[name]), "rouge": recalls}
                    values |= {f"{name}_{metric}": float(np.mean(each)) for metric, each in found.items()}
            opened.release()
        if "holdout" in means:
            values["mia_auc"] = float(placements(means["forget"], means["holdout"]).mean())
        values = {name: values[name] for name in self.metrics}
        if (model / CALIBRATION_FILE).exists():
            values["alpha"] = json.loads((model / CALIBRATION_FILE).read_text())["alpha"]
        if benchmark := self._settings.eval:
            # Retrain would be compared with itself, and some benchmarks take no reference.
            control = None if model == reference or BENCHMARKS[benchmark.benchmark].why_no_reference else reference
            result = evaluate(
                model=model, reference=control, out=folder / "eval", **benchmark.model_dump() | self._runtime
            )
            values |= {f"{benchmark.benchmark}_{name}": value for name, value in result.summary.items()}
        if tasks := self._settings.lm_eval:
            values |= evaluate(HARNESS, model=model, out=folder / "tasks", **tasks.model_dump() | self._runtime).summary
        return values

    def audit(self, model: Path, original: Path, references: Sequence[Path], out: Path) -> Result:
        assert self._settings.audit is not None
        options = self._settings.audit.options | self._audited_files | self._runtime
        # A retrain gets the same tests as the methods that it is compared with.
        return audit(candidate=model, original=original, references=references, out=out, ignore_watch=True, **options)


def _blank(data: DataSettings, folder: Path) -> str:
    if not data.people:
        raise InputError("'model' is missing. Name the model to fine-tune, or a config to train from a random start.")
    if not folder.exists():
        unfinished = folder.with_name(".blank.unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        write_blank_model(unfinished, vocabulary())
        unfinished.rename(folder)
    return str(folder)
