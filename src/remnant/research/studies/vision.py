"""Studies of image classifiers."""

import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from remnant.core.errors import InputError, RunError, first_line
from remnant.core.files import Source
from remnant.core.hashing import derive_seed, digest
from remnant.core.notes import Notes
from remnant.core.own_code import code_hash
from remnant.core.records import Bools, Ints, Panel
from remnant.core.results.audit import Result
from remnant.core.results.research import ORIGINAL
from remnant.data.images import Images, read_splits, superclasses
from remnant.models.backend import Model
from remnant.models.classifiers.classifier import RESNET, Blueprint, Classifier, Factory, fingerprint, predict
from remnant.models.classifiers.model import ClassifierModel, label_logprobs
from remnant.models.local.placement import choose_device
from remnant.models.opening import Opener
from remnant.privacy.audit.command import run_audit
from remnant.privacy.audit.data import Data
from remnant.privacy.audit.images import image_data
from remnant.research.studies.driver import Finished, Stage
from remnant.research.studies.settings import (
    DataSettings,
    ForgetSettings,
    StudySettings,
    TrainingSettings,
    Variant,
    chosen,
)
from remnant.research.studies.stages import of_audit
from remnant.settings.base import validated
from remnant.settings.privacy import AuditSettings
from remnant.training.classifiers import METHODS, Examples, Task, cross_entropy, fit
from remnant.training.loop import Schedule
from remnant.training.unlearning import for_classifiers
from remnant.training.unlearning.own import options_of
from remnant.training.workspace import Workspace
from remnant.verdict.stats.permutation import placements

_OTHER_NAMES = {"finetuning": "finetune", "amnesiac": "random-labels", "blindspot": "bad-teacher"}
_MILESTONES = (0.3, 0.6, 0.8)
_RETAIN_SAMPLE = 2048


@dataclass(frozen=True, eq=False)
class Scenario:
    """`erased` marks the forget set among the training images, and `alike` the test images of its classes."""

    classes: list[str]
    train: Images
    test: Images
    train_examples: Examples
    test_examples: Examples
    erased: Bools
    alike: Bools

    @property
    def fingerprint(self) -> str:
        labels, erased = self.train_examples.labels.tolist(), np.flatnonzero(self.erased).tolist()
        return digest(self.train.fingerprint, self.test.fingerprint, labels, erased)


def read_scenario(data: DataSettings, wanted: ForgetSettings) -> Scenario:
    if (wanted.classes is None) == (wanted.examples is None):
        raise InputError("Say what to forget, as in 'forget: {classes: [rocket]}' or 'forget: {examples: 100}'.")
    path = Path(data.images or "")
    train, test = read_splits(path, data.size, data.classes, data.per_class)
    if odd := sorted(set(train.classes.tolist()) ^ set(test.classes.tolist())):
        raise InputError(
            f"{path} has the class '{odd[0]}' in only one of train and test. Add it to the other, or list data.classes."
        )
    label_of = _labels(sorted(set(train.classes.tolist())), data, path)
    classes = sorted(set(label_of.values()))
    numbers = {name: classes.index(label) for name, label in label_of.items()}
    examples = [
        Examples(each.pixels, np.array([numbers[name] for name in each.classes.tolist()])) for each in (train, test)
    ]
    named = _named(train, label_of, wanted)
    # A copy of a forget image must go too, or Retrain would have seen it.
    erased = np.isin(train.hashes, np.array(train.hashes)[named])
    return Scenario(classes, train, test, examples[0], examples[1], erased, np.isin(test.classes, train.classes[named]))


def _labels(names: Sequence[str], data: DataSettings, path: Path) -> dict[str, str]:
    above = superclasses(path) if data.labels == "superclasses" else dict(zip(names, names, strict=True))
    if lacking := [name for name in names if name not in above]:
        raise InputError(
            f"The class '{lacking[0]}' has no superclass. Add it to "
            f"{path / 'superclasses.csv'}, under fine_class,superclass."
        )
    if len({above[name] for name in names}) < 2:
        raise InputError(f"There is only the label '{above[names[0]]}', so there is nothing to classify. Add classes.")
    return {name: above[name] for name in names}


def _named(train: Images, label_of: Mapping[str, str], wanted: ForgetSettings) -> Bools:
    if wanted.examples is not None:
        return np.isin(train.names, chosen(wanted.examples, train.names.tolist(), wanted.seed, "examples"))
    classes = wanted.classes or []
    if not isinstance(classes, int):
        # A superclass stands for all of its classes.
        classes = [each for name in classes for each in [one for one in label_of if label_of[one] == name] or [name]]
    return np.isin(train.classes, chosen(classes, list(label_of), wanted.seed, "classes"))


# The images that this process last read, by their fingerprint.
_loaded: dict[str, Scenario] = {}


class VisionPipeline:
    targets: Sequence[str] = ()
    request_hash: str | None = None

    def __init__(self, settings: StudySettings, factory: Factory | None) -> None:
        language_only = {"calibrate", "eval", "lm_eval", "system_prompt", "prompt_template", "batch_tokens"}
        language_only |= {"best_checkpoint", "robustness", "faithfulness"}
        if odd := settings.model_fields_set & language_only | settings.forget.model_fields_set & {
            "subjects",
            "holdout",
        }:
            raise InputError(f"'{min(odd)}' is for language models. Leave it out.")
        assert settings.train
        self._settings, self._training = settings, settings.train
        found, model = read_scenario(settings.data, settings.forget), factory or settings.model or RESNET
        if settings.train.width and model != RESNET:
            raise InputError(f"'width' is for {RESNET}. Leave it out.")
        self._blueprint = Blueprint(
            model, found.classes, settings.data.size, settings.train.width or 64, settings.runtime
        )
        module = self._blueprint.build(0)
        try:
            outputs = predict(module, found.train.pixels[:2]).shape[1:]
        except (RuntimeError, ValueError, AttributeError) as error:
            raise InputError(
                f"The model does not take images of {settings.data.size} pixels ({first_line(error)}). Set data.size."
            ) from error
        if outputs != (len(found.classes),):
            raise InputError(
                f"The model gives {outputs} values for an image, but there are {len(found.classes)} classes."
            )
        self.model_bytes = sum(tensor.nbytes for tensor in module.state_dict().values())
        self._data_hash = found.fingerprint
        # Random starts can differ between machines, so the built-in ResNet is known by name and not by its weights.
        identity = RESNET if model == RESNET else [fingerprint(module), re.sub(r"0x[0-9a-f]+", "", repr(module))]
        self.fingerprint = digest(
            self._data_hash, identity, settings.train.model_dump(exclude_none=True), settings.dtype
        )
        self.metrics = ["forget_accuracy", "retain_accuracy", "test_accuracy", "mia_auc"]

    def check(self, variant: Variant) -> Variant:
        if function := variant.function:
            variant = variant.with_options(options_of(function))
            settings = validated(for_classifiers.settings_class(function), variant.settings, "its settings")
            for_classifiers.check(function, settings, self._blueprint.build(0, blank=True))
            return replace(variant, code=code_hash(function, *filter(callable, variant.settings.values())))
        plain = re.sub(r"[\s_-]", "", variant.method.lower())
        name = ({known.replace("-", ""): known for known in METHODS} | _OTHER_NAMES).get(plain)
        if name is None:
            raise InputError(
                f"There is no method called '{variant.method}' for classifiers. Use one of: {', '.join(METHODS)}; "
                "or your own, as module:function."
            )
        defaults = {key: each.default for key, each in list(inspect.signature(METHODS[name]).parameters.items())[2:]}
        for key, value in variant.settings.items():
            if key not in defaults:
                raise InputError(f"{name} has no setting '{key}'. It has: {', '.join(defaults)}.")
            if type(value) not in (int, type(defaults[key])) or not 0 < value < float("inf"):
                raise InputError(f"'{key}' cannot be {value!r}. Give a number above 0, like {defaults[key]}.")
        return replace(variant, method=name)

    def prepare(self) -> None:
        if (audit := self._settings.audit) and (audit.rewriter or audit.judge):
            raise InputError("'rewriter' and 'judge' are for language models. Leave them out.")

    def train(self, out: Path, seed: int, role: str) -> None:
        found, given = self._scenario(), self._training
        examples = found.train_examples if role == ORIGINAL else found.train_examples[~found.erased]
        epochs, schedule = _recipe(given, pretrained=self._blueprint.model != RESNET)
        module = self._placed(self._blueprint.build(derive_seed(seed, "start")))
        workspace = Workspace(out, self.fingerprint)
        loss = cross_entropy(module, examples, augment=given.augment is not False)
        options: dict[str, Any] = {"batch_size": given.batch_size or 64, "precision": self._settings.dtype or "float32"}
        fit(module, loss, len(examples), schedule, epochs=epochs, seed=seed, workspace=workspace, **options)
        self._publish(module, workspace)

    def unlearn(self, variant: Variant, seed: int, folder: Path, original: Source) -> Finished:
        found, module = self._scenario(), self._placed(self._blueprint.open(Path(original)))
        forget, retain = found.train_examples[found.erased], found.train_examples[~found.erased]
        task = Task(forget, retain, len(found.classes), seed, lambda seed: self._blueprint.build(seed, blank=True))
        if function := variant.function:
            settings = for_classifiers.settings_class(function)(**variant.settings)
            module = for_classifiers.unlearned(module, task, function, settings)
        else:
            METHODS[variant.method](module, task, **variant.settings)
        self._publish(module, Workspace(folder / "unlearned", self.fingerprint))
        return Finished(model=folder / "unlearned")

    def adjusting(self, variant: Variant, original: Source, control: Path | None, folder: Path) -> list[Stage]:
        return []

    def measure(self, control: Path | None, folder: Path, model: Source) -> Finished:
        found, module = self._scenario(), self._placed(self._blueprint.open(Path(model)))
        test, forget = found.test_examples, found.train_examples[found.erased]
        on_test, on_forget = predict(module, test.pixels), predict(module, forget.pixels)
        if np.isnan(on_test).any():
            raise RunError("The model's scores are not numbers. Use a lower learning rate.")
        right = on_test.argmax(1) == test.labels
        erased, kept = right[found.alike], right[~found.alike]
        if self._settings.forget.examples:
            # Single images have no test images of their own, so both accuracies are on training images.
            sample = np.random.default_rng(0).permutation(np.flatnonzero(~found.erased))[:_RETAIN_SAMPLE]
            retain = found.train_examples[sample]
            erased = on_forget.argmax(1) == forget.labels
            kept = predict(module, retain.pixels).argmax(1) == retain.labels
        members = placements(
            label_logprobs(on_forget, forget.labels), label_logprobs(on_test, test.labels)[found.alike]
        )
        means = [float(values.mean()) for values in (erased, kept, right, members)]
        return Finished.of(dict(zip(self.metrics, means, strict=True)))

    def audit(self, original: Source, references: Sequence[Path], out: Path, model: Source) -> Finished:
        assert self._settings.audit is not None
        found = self._scenario()
        given = self._settings.audit.options
        given |= dict.fromkeys(("forget", "retain", "holdout"), self._settings.data.images)
        given |= {"candidate": model, "device": self._settings.device, "out": out}
        settings, paths = (
            validated(AuditSettings, given, "audit"),
            Panel(Path(model), Path(original), tuple(references)),
        )
        sets = {
            "forget": (found.train[found.erased], found.train_examples.labels[found.erased]),
            "retain": (found.train[~found.erased], found.train_examples.labels[~found.erased]),
            "holdout": (found.test[found.alike], found.test_examples.labels[found.alike]),
        }
        panel = paths.map(lambda path: Classifier(str(path), self._blueprint.open(path)))
        return of_audit(judge_classifiers(panel, sets, settings))

    def _scenario(self) -> Scenario:
        if self._data_hash not in _loaded:
            _loaded.clear()
            found = read_scenario(self._settings.data, self._settings.forget)
            if found.fingerprint != self._data_hash:
                raise RunError(f"{self._settings.data.images} has changed since the study began. Run it again.")
            _loaded[self._data_hash] = found
        return _loaded[self._data_hash]

    def _placed(self, module: nn.Module) -> nn.Module:
        return module.to(choose_device(self._settings.device))

    def _publish(self, module: nn.Module, workspace: Workspace) -> None:
        self._blueprint.save(module, staged := workspace.empty())
        workspace.publish(staged)


def _recipe(given: TrainingSettings, *, pretrained: bool) -> tuple[int, Schedule]:
    """The epochs and schedule. A random start gets the SGD recipe of Foster et al., and pretrained weights AdamW."""
    if given.optimiser == "adamw" or (given.optimiser is None and pretrained):
        decay = 0.01 if given.weight_decay is None else given.weight_decay
        return given.epochs or 10, Schedule(0, given.lr or 1e-4, decay)
    epochs, decay = given.epochs or 40, 5e-4 if given.weight_decay is None else given.weight_decay
    drops = _MILESTONES if given.milestones is None else tuple(epoch / epochs for epoch in given.milestones)
    return epochs, Schedule(0, given.lr or 0.1, decay, 1 / epochs, "none", drops, 0.9, None)


def judge_classifiers(
    panel: Panel[Classifier], sets: Mapping[str, tuple[Images, Ints]], settings: AuditSettings
) -> Result:
    def read(settings: AuditSettings, opener: Opener, notes: Notes) -> tuple[Panel[Model], Data]:
        device, examples = choose_device(settings.device), sets["forget"][0].pixels
        models: Panel[Model] = panel.map(
            lambda each: ClassifierModel(each.source, each, device, opener.store, examples)
        )
        return models, image_data(sets, settings.seed, notes, has_references=bool(panel.references))

    return run_audit(settings, read)
