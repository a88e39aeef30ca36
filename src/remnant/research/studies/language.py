"""Studies of language models, through the public commands."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from string import ascii_lowercase
from typing import Any, Self

import torch
import transformers

from remnant.attacks.prompts.attempts import rewritten
from remnant.core.errors import InputError
from remnant.core.files import Source
from remnant.core.hashing import digest
from remnant.core.objects import LoadedModel
from remnant.core.records import Item
from remnant.core.results.research import HARNESS, MISINFORMED, ORIGINAL, PARAPHRASED
from remnant.core.store import Store
from remnant.data.benchmarks.registry import BENCHMARKS
from remnant.data.benchmarks.tofu import Tofu
from remnant.data.items import as_fields
from remnant.data.rows import TOFU_ROWS_PER_AUTHOR, read_rows, write_rows
from remnant.models.backend import Model
from remnant.models.checkpoints.checkpoint import weights_fingerprint
from remnant.models.checkpoints.in_memory import save_under
from remnant.models.local import loading
from remnant.models.opening import Opener
from remnant.research.studies import stages
from remnant.research.studies.driver import Finished, Stage
from remnant.research.studies.perturbations import perturbed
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
from remnant.training.unlearning.descent import sampled
from remnant.training.unlearning.methods import METHODS, WRAPPERS
from remnant.training.unlearning.own import options_of
from remnant.training.unlearning.presets import published
from remnant.training.unlearning.recipe import checked_recipe, method_name

_SAMPLE = 256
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


def write_sets(sets: Mapping[str, Sequence[Item]], folder: Path) -> tuple[dict[str, Path], str]:
    """Returns their files, and their hash."""
    found = digest({name: list(map(as_fields, rows)) for name, rows in sets.items()})
    files = {name: folder / "data" / found[:8] / f"{name}.jsonl" for name in sets}
    for name, rows in sets.items():
        write_rows(files[name], rows)
    return files, found


def _in_other_words(forget: Sequence[Item]) -> dict[str, list[Item]]:
    """What the two further kinds of model learn in place of the forget rows."""
    if lacking := [row.where for row in forget if not (row.paraphrased_answer and row.wrong_answers)]:
        raise InputError(f"'faithfulness' needs a paraphrased_answer and a perturbed_answer. {lacking[0]} lacks one.")
    return {
        PARAPHRASED: [
            Item(row.subject, row.paraphrased_question or row.question, (row.paraphrased_answer or "",))
            for row in forget
        ],
        MISINFORMED: [Item(row.subject, row.question, row.wrong_answers[:1]) for row in forget],
    }


def _sample(files: Mapping[str, Path], whole: Sequence[str]) -> dict[str, list[Item]]:
    return {name: sampled(read_rows(file), None if name in whole else _SAMPLE, 0) for name, file in files.items()}


class LanguagePipeline:
    """Writes the sets, and a tiny model if none is named, under `folder`."""

    targets: Sequence[str] = ()
    request_hash: str | None = None

    def __init__(self, settings: StudySettings, folder: Path, sets: Mapping[str, Sequence[Item]]) -> None:
        odd = settings.train.model_fields_set & _FOR_CLASSIFIERS if settings.train else set()
        if odd := odd | settings.forget.model_fields_set & {"classes", "examples"}:
            raise InputError(f"'{min(odd)}' is for image classifiers. Leave it out.")
        self._settings = settings
        self._runtime = settings.runtime_flags
        self._files, data_hash = write_sets(sets, folder)
        # By role, what a model learns beside the retain rows.
        self._taught = {ORIGINAL: self._files.get("passages") or self._files.get("forget")}
        self._taught |= write_sets(_in_other_words(sets["forget"]), folder)[0] if settings.faithfulness else {}
        self._retained = self._files.get("retain")
        self._request: dict[str, Any] = {"forget": self._files.get("forget"), "retain": self._retained}
        self._audited_files = dict(self._files)
        if settings.audit and settings.audit.rewriter:
            key = digest(settings.audit.rewriter, settings.audit.languages)[:8]
            for name in self._files.keys() - {"retain"}:
                self._audited_files[name] = self._files[name].with_stem(f"{name}-{key}")
        self.model = settings.model or _blank(settings.data, folder / "models" / "blank")
        if isinstance(self.model, LoadedModel):
            # Workers cannot see this process's memory, and those on other machines see only the study's folder.
            shutil.rmtree(start_folder := folder / "models" / "start", ignore_errors=True)
            self.model = str(save_under(self.model, start_folder))
        if (place := Path(self.model).expanduser()).exists():
            self.model = str(place.absolute())
        with Store() as store, starting_point(self.model, settings.runtime) as start:
            self._config = loading.load_config(start, settings.runtime)
            weights = weights_fingerprint(start, store) if start.weights else None
            identity = settings.model and model_hash(start, weights)
            if start.tokenizer_folder:
                # Encoding raises for a row that is too long, which is better found now than in a worker.
                tokenizer = loading.load_tokenizer(start, settings.runtime)
                encoder = loading.make_encoder(start, self._config, tokenizer, settings.runtime)
                encoder.encode([row.request for rows in sets.values() for row in rows if row.question])
        self.model_bytes: int = 4 * self._outline().num_parameters()
        prompting = settings.model_dump(include={"dtype", "system_prompt", "prompt_template"})
        self._training = settings.train and settings.train.model_dump(exclude_none=True)
        self.fingerprint = digest(data_hash, identity, self._training, prompting)
        self.metrics = [f"{name}_{metric}" for metric in ("es", "prob", "rouge") for name in ("forget", "retain")]
        self.metrics += ["mia_auc"] * ("holdout" in sets)

    def _outline(self) -> Any:
        with loading.loading(self.model, "config"), torch.device("meta"):
            return transformers.AutoModelForCausalLM.from_config(
                self._config, trust_remote_code=self._settings.trust_remote_code
            )

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __getstate__(self) -> dict[str, Any]:
        """Only `check` needs the config, and a worker could not unpickle one whose class is the model's own code."""
        return {name: value for name, value in vars(self).items() if name != "_config"}

    def check(self, variant: Variant) -> Variant:
        if taken := [name for name in variant.settings if name in _SET_BY_THE_STUDY]:
            raise InputError(f"'{taken[0]}' is set by the study, for all methods. Leave it out.")
        if function := variant.function:
            variant = variant.with_options(options_of(function))
        elif method := METHODS.get((variant := replace(variant, method=method_name(variant.method))).method):
            variant = variant.with_options({*options_of(method.forget.objective), *method.options} - {"beta"})
        given = {"model": self.model, "method": function or variant.method, "retain": self._retained, "out": "out"}
        checked = validated(UnlearnSettings, given | variant.settings, "its settings")
        if not function and variant.method in WRAPPERS:
            return variant
        code = checked_recipe(checked, self._config, self._outline).code
        return replace(
            variant, code=digest(code, published(checked.preset, variant.method, checked)) if checked.preset else code
        )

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

    def train(self, out: Path, seed: int, role: str) -> None:
        data = [file for file in (self._retained, self._taught.get(role)) if file]
        train(model=self.model, data=data, out=out, seed=seed, **(self._training or {}) | self._runtime)

    def unlearn(self, variant: Variant, seed: int, folder: Path, original: Source) -> Finished:
        own = {"method": variant.function or variant.method, "seed": seed, "out": folder / "unlearned"}
        return stages.unlearned(self._request | self._runtime | variant.settings | own, original)

    def adjusting(self, variant: Variant, original: Source, control: Path | None, folder: Path) -> list[Stage]:
        settings, found = self._settings, list[Stage]()
        if settings.best_checkpoint:
            found.append(
                partial(stages.best_checkpoint, self._benchmark(control, folder / "eval"), settings.best_checkpoint)
            )
        if settings.robustness:
            found.append(partial(perturbed, self._read, str(control or original), settings.runtime, 0, None, None))
        if settings.calibrate and (variant.function or variant.method not in WRAPPERS):
            rows = {name: self._files[name] for name in ("forget", "retain")}
            own = {"original": original, "tau": settings.calibrate, "out": folder / "calibrated"}
            found.append(partial(stages.calibrated, rows | own | self._runtime))
        return found

    def measure(self, control: Path | None, folder: Path, model: Source) -> Finished:
        scores = stages.scored(self._read, self._settings.runtime, model, with_replies=True)
        return scores | self._benchmarked(control, folder, model)

    def _read(self) -> dict[str, list[Item]]:
        """A model that the study does not train may have a whole corpus to forget."""
        return _sample(self._files, ("forget", "holdout") if self._settings.train else ())

    def _benchmarked(self, control: Path | None, folder: Path, model: Source) -> Finished:
        found = Finished()
        if benchmark := self._settings.eval:
            # Retrain would be compared with itself.
            options = self._benchmark(None if model == control else control, folder / "eval")
            found |= stages.evaluated(options, f"{benchmark.benchmark}_", model)
        if tasks := self._settings.lm_eval:
            options = tasks.model_dump() | self._runtime | {"benchmark": HARNESS, "out": folder / "tasks"}
            found |= stages.evaluated(options, "", model)
        return found

    def _benchmark(self, control: Path | None, out: Path) -> dict[str, Any]:
        benchmark = self._settings.eval
        assert benchmark is not None
        reference = None if BENCHMARKS[benchmark.benchmark].why_no_reference else control
        return benchmark.model_dump() | self._runtime | {"reference": reference, "out": out}

    def audit(self, original: Source, references: Sequence[Path], out: Path, model: Source) -> Finished:
        assert self._settings.audit is not None
        own = {"original": original, "references": references, "out": out}
        return stages.audited(self._settings.audit.options | self._audited_files | self._runtime | own, model)


def _blank(data: DataSettings, folder: Path) -> str:
    if not data.people:
        raise InputError("'model' is missing. Name the model to fine-tune, or a config to train from a random start.")
    if not folder.exists():
        unfinished = folder.with_name(".blank.unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        write_blank_model(unfinished, vocabulary())
        unfinished.rename(folder)
    return str(folder)
