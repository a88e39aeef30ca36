"""The inputs of an audit of classifiers. An image is a fact, its class is its subject, and its label is the answer."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from remnant.core.errors import InputError, listing
from remnant.core.hashing import derive_seed
from remnant.core.messages import as_ours, say
from remnant.core.notes import Notes
from remnant.core.records import Ints, Item, Layout, Panel, ProbeSet
from remnant.data.images import Images, read_images, superclasses
from remnant.models.backend import Model
from remnant.models.classifiers.classifier import Classifier, open_classifier, predict
from remnant.models.classifiers.model import ClassifierModel
from remnant.models.local.placement import choose_device
from remnant.models.opening import Opener
from remnant.privacy.audit.data import Data
from remnant.privacy.audit.models import open_all
from remnant.settings.privacy import AuditSettings

_RETAIN_SAMPLE = 1024
_UNUSED = ("base", "derived", "suites", "rewriter", "system_prompt", "prompt_template", "benchmark")

# The forget images, and any retain and holdout ones, each with the numbers of their labels.
Labelled = Mapping[str, tuple[Images, Ints]]


def read_image_inputs(settings: AuditSettings, opener: Opener, notes: Notes) -> tuple[Panel[Model], Data]:
    if not settings.forget:
        raise InputError("There is nothing to audit. Give --forget, a folder or zip of class folders.")
    if unused := [name for name in _UNUSED if getattr(settings, name)]:
        raise InputError(
            "--{} is for language models, and {} holds images. Leave it out.",
            as_ours(unused[0].replace("_", "-")),
            settings.forget,
        )

    def opened(source: str) -> Model:
        found = open_classifier(source, settings.runtime)
        return ClassifierModel(source, found, choose_device(settings.device), opener.store, np.zeros(0, np.uint8))

    sources = Panel(settings.candidate, settings.original, tuple(settings.references))
    panel = cast(Panel[ClassifierModel], open_all(sources, opened, notes, dry_run=settings.dry_run))
    classifiers = [model.classifier for model in panel.compared()]
    sets, size = {}, settings.image_size or classifiers[0].size
    for name in ("forget", "retain", "holdout"):
        if file := getattr(settings, name):
            sets[name] = read_images(Path(str(file)), size)
            size = sets[name].pixels.shape[-1]
    classes, above = _classes(classifiers, sets, settings.classes), superclasses(Path(str(settings.forget)))
    labelled = {
        name: (images, _labels(images, classes, above, getattr(settings, name))) for name, images in sets.items()
    }
    # The images are read at the models' size, so only now can the models be given any.
    models: Panel[Model] = panel.map(lambda model: replace(model, examples=sets["forget"].pixels))
    return models, image_data(labelled, settings.seed, notes, has_references=bool(panel.references))


def _classes(models: Sequence[Classifier], sets: Mapping[str, Images], given: Sequence[str]) -> Sequence[str]:
    """The names of the outputs: as given, or as the models say, or the folders' names in alphabetical order."""
    folders = sorted({name for images in sets.values() for name in images.classes.tolist()})
    classes = given or next((list(model.classes) for model in models if model.classes), folders)
    for model in models:
        probe = copy.deepcopy(model.module).float()
        try:
            outputs = predict(probe, sets["forget"].pixels[:2]).shape[1]
        except (RuntimeError, ValueError, TypeError, AttributeError, IndexError) as error:
            side = sets["forget"].pixels.shape[-1]
            raise InputError(
                "{} does not classify RGB images of {} pixels a side ({}). Give --image-size.",
                model.source,
                side,
                as_ours(type(error).__name__),
            ) from error
        if outputs != len(classes) or (model.classes and not given and list(model.classes) != list(classes)):
            raise InputError(
                "{} has {} outputs, which are not the {} classes {}. Every model needs the same outputs, a forgotten "
                "class's too. If they have, name them with --classes.",
                model.source,
                outputs,
                len(classes),
                listing(classes),
            )
    return classes


def _labels(images: Images, classes: Sequence[str], above: Mapping[str, str], source: str) -> Ints:
    """A class that the models do not have stands for its superclass."""
    numbers = {name: number for number, name in enumerate(classes)}
    numbers = {name: numbers[larger] for name, larger in above.items() if larger in numbers} | numbers
    if unknown := sorted(set(images.classes.tolist()) - numbers.keys()):
        raise InputError(
            "{} has the class '{}', but the models' are {}. Rename the folder, or map it to one of those in a "
            "superclasses.csv beside it.",
            source,
            unknown[0],
            listing(classes),
        )
    return np.array([numbers[name] for name in images.classes.tolist()])


def image_data(sets: Labelled, seed: int, notes: Notes, *, has_references: bool) -> Data:
    """Copies of an image count once. The retain images are a sample."""
    first = {
        name: {key: at for at, key in reversed(list(enumerate(images.hashes)))} for name, (images, _) in sets.items()
    }
    if shared := sorted(first["forget"][key] for key in first["forget"].keys() & first.get("retain", {}).keys()):
        notes.block(
            "forget-in-retain",
            say(
                "{} of the forget images are retain images too, such as {}.",
                len(shared),
                sets["forget"][0].names[shared[0]],
            ),
            "Take each image that is in both forget and retain out of one of them.",
        )
    trained_on = first["forget"].keys() | first.get("retain", {}).keys()
    if repeated := trained_on & first.get("holdout", {}).keys():
        notes.warn(
            "holdout-overlap", "{} holdout images are forget or retain images too, and are left out.", len(repeated)
        )
    data = {}
    for name, (images, labels) in sets.items():
        keys = [
            key for key in first[name] if key not in {"retain": first["forget"], "holdout": trained_on}.get(name, ())
        ]
        if name == "retain":
            keys = sorted(keys, key=lambda key: derive_seed(seed, key))[:_RETAIN_SAMPLE]
        # Without references, other images of a class say nothing of a model that never saw that class.
        if keys and (has_references or name != "holdout"):
            chosen = np.sort([first[name][key] for key in keys])
            # The retained classes are all that there are, not a sample, so damage is measured over images.
            subjects = np.full(len(chosen), name) if name == "retain" else images.classes[chosen]
            data[name] = _probe_set(images[chosen], subjects, labels[chosen])
    by_name = {name: images for name, (images, _) in sets.items()}
    return Data({}, data["forget"], data.get("holdout"), data.get("retain"), images=by_name)


def _probe_set(images: Images, subjects: np.ndarray, labels: Ints) -> ProbeSet:
    names, subject_of_image = np.unique(subjects, return_inverse=True)
    columns = zip(subjects.tolist(), images.hashes, labels.tolist(), images.pixels, strict=True)
    items = tuple(Item(subject, key, (str(label),), image=pixels) for subject, key, label, pixels in columns)
    return ProbeSet(items, Layout(tuple(names.tolist()), subject_of_image, *[np.arange(len(items))] * 2))
