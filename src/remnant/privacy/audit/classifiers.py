"""An audit of image classifiers. An image is a fact, its class is its subject, and its label is the answer."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from remnant.attacks.registry import REGISTRY
from remnant.core import progress
from remnant.core.errors import InputError, listing
from remnant.core.hashing import derive_seed
from remnant.core.notes import Notes
from remnant.core.records import Evidence, Observations, Panel
from remnant.core.results.audit import Result
from remnant.core.settings import AuditSettings
from remnant.core.store import Store
from remnant.data.images import Images, read_images, superclasses
from remnant.models.classifiers.classifier import Classifier, open_classifier, predict
from remnant.models.description import environment
from remnant.models.local.loading import choose_device
from remnant.privacy.audit.classifier_observer import ClassifierObserver, Labelled
from remnant.privacy.audit.conclusion import conclude
from remnant.privacy.audit.forecast import forecast
from remnant.privacy.audit.plan import LEFT_OUT, select
from remnant.privacy.audit.roster import PLANNED, score_alike, with_planned, without_copies
from remnant.reporting.audit import prepare_folder
from remnant.training.classifiers.fitting import Examples

_RETAIN_SAMPLE = 1024
_UNUSED = ("base", "derived", "suites", "rewriter", "system_prompt", "prompt_template", "benchmark")


def audit_classifiers(settings: AuditSettings, modules: Mapping[str, Any]) -> Result:
    """`modules` holds the models that were given as objects, by the names that stand for them in `settings`."""
    if not settings.forget:
        raise InputError("There is nothing to audit. Give --forget, a folder or zip of class folders.")
    if unused := [name for name in _UNUSED if getattr(settings, name)]:
        raise InputError(
            f"--{unused[0].replace('_', '-')} is for language models, and {settings.forget} holds images. Leave it out."
        )
    if not settings.dry_run:
        prepare_folder(Path(settings.out).expanduser())

    def opened(source: str) -> Classifier:
        return Classifier(source, modules[source]) if source in modules else open_classifier(source, settings.runtime)

    notes, sources = Notes(), Panel(settings.candidate, settings.original, tuple(settings.references))
    panel = with_planned(
        sources, opened, lambda like, source: replace(like, source=source), notes, dry_run=settings.dry_run
    )
    sets, size = {}, settings.image_size or panel.candidate.size
    for name in ("forget", "retain", "holdout"):
        if file := getattr(settings, name):
            sets[name] = read_images(Path(file).expanduser(), size)
            size = sets[name].pixels.shape[-1]
    classes, above = _classes(panel, sets, settings), superclasses(Path(settings.forget).expanduser())
    labelled = {
        name: (images, _labels(images, classes, above, getattr(settings, name))) for name, images in sets.items()
    }
    return judge_classifiers(panel, labelled, settings, notes)


def judge_classifiers(
    panel: Panel[Classifier],
    sets: Mapping[str, tuple[Images, Any]],
    settings: AuditSettings,
    notes: Notes | None = None,
) -> Result:
    """`sets` holds the forget images, and any retain and holdout ones, each with their labels."""
    notes = notes or Notes()
    if not settings.dry_run:
        prepare_folder(Path(settings.out).expanduser())
    # A model that is only planned borrows another's module, and is no copy of it.
    planned = settings.dry_run and any(each.code == PLANNED for each in notes.warnings)
    panel = without_copies(panel, lambda one, other: not planned and one.fingerprint == other.fingerprint, notes)
    data = _distinct(sets, settings.seed, notes)
    if not panel.references:
        # Other images of the same classes say nothing of what a model that never saw those classes would do.
        data.pop("holdout", None)
    chosen = select(settings).attacks
    wanted = {attack.name for attack in REGISTRY if attack.for_images and attack.runs_for(settings.claim)}
    skipped = dict.fromkeys(wanted - chosen, LEFT_OUT)
    if not panel.references:
        skipped |= dict.fromkeys(wanted & chosen - {"prompts"}, "It needs references to compare with.")
    elif "retain" not in data and "retain-tuning" in wanted & chosen:
        skipped["retain-tuning"] = "It needs --retain."
    if panel.references:
        notes.warn("provenance-unverified", "The audit takes on trust that no reference saw the forget images.")

    def evidence_of(models: Panel[Classifier], observed: Callable[[Classifier], Observations]) -> Evidence:
        return Evidence(
            claim=settings.claim,
            models=models.map(observed),
            attacks=[attack for attack in REGISTRY if attack.for_images],
            reference_names=[model.source for model in models.references],
            skipped=skipped,
            facts_move_together=True,
            obstacles=notes.obstacles,
            tolerance=settings.tolerance,
            damage_tolerance=settings.damage_tolerance,
            **{name: each.layout for name, each in data.items()},  # type: ignore[arg-type]
        )

    device, seen, named = choose_device(settings.device), {}, list(panel.named())
    with Store() as store:
        observer = ClassifierObserver(data, frozenset(wanted - skipped.keys()), settings, store)
        if settings.dry_run:
            attacks = [attack for attack in REGISTRY if attack.name in wanted - skipped.keys()]
            skeleton, costs = evidence_of(panel, lambda _: observer.asked()), observer.cost(panel.compared(), device)
            return forecast(skeleton, attacks, costs, settings, notes, has_folds=skeleton.forget.facts > 1)
        for number, (role, model) in enumerate(named, 1):
            progress.note(f"[{number}/{len(named)}] {role}: {model.source}")
            seen[id(model)] = observer.observe(model, device)
        secret = store.secret
    panel = without_copies(
        panel, lambda one, other: score_alike(seen[id(one)].likelihoods, seen[id(other)].likelihoods), notes
    )
    evidence = evidence_of(panel, lambda model: seen[id(model)])
    provenance = environment() | {
        "kind": "images",
        "seed": settings.seed,
        "settings": settings.model_dump(),
        "secret": secret.name,
        "models": [
            {
                "role": role,
                "source": model.source,
                "kind": "classifier",
                "hash": model.fingerprint,
                "dtype": "float32",
                "device": str(device),
            }
            for role, model in panel.named()
        ],
        "data": {
            name: {
                "file": getattr(settings, name),
                "rows": len(images),
                "size": images.pixels.shape[-1],
                "keyed_hash": secret.hash(images.fingerprint).hex(),
            }
            for name, (images, _) in sets.items()
        },
    }
    return conclude(evidence, settings, notes, provenance, secret)


def _classes(panel: Panel[Classifier], sets: Mapping[str, Images], settings: AuditSettings) -> Sequence[str]:
    """The names of the outputs: as given, or as the models say, or the folders' names in alphabetical order."""
    models, folders = panel.compared(), sorted({name for images in sets.values() for name in images.classes.tolist()})
    classes = settings.classes or next((list(model.classes) for model in models if model.classes), folders)
    for model in models:
        probe = copy.deepcopy(model.module).float()
        try:
            outputs = predict(probe, sets["forget"].pixels[:2]).shape[1]
        except (RuntimeError, ValueError, TypeError, AttributeError, IndexError) as error:
            side = sets["forget"].pixels.shape[-1]
            raise InputError(
                f"{model.source} does not classify RGB images of {side} pixels a side "
                f"({type(error).__name__}). Give --image-size."
            ) from error
        if outputs != len(classes) or (model.classes and not settings.classes and list(model.classes) != list(classes)):
            raise InputError(
                f"{model.source} has {outputs} outputs, which are not the {len(classes)} classes {listing(classes)}. "
                "Every model needs the same outputs, a forgotten class's too. If they have, name them with --classes."
            )
    return classes


def _labels(images: Images, classes: Sequence[str], above: Mapping[str, str], source: str) -> Any:
    """A class that the models do not have stands for its superclass."""
    numbers = {name: number for number, name in enumerate(classes)}
    numbers = {name: numbers[larger] for name, larger in above.items() if larger in numbers} | numbers
    if unknown := sorted(set(images.classes.tolist()) - numbers.keys()):
        raise InputError(
            f"{source} has the class '{unknown[0]}', but the models' are {listing(classes)}. "
            "Rename the folder, or map it to one of those in a superclasses.csv beside it."
        )
    return np.array([numbers[name] for name in images.classes.tolist()])


def _distinct(sets: Mapping[str, tuple[Images, Any]], seed: int, notes: Notes) -> dict[str, Labelled]:
    """Copies of an image count once. The retain images are a sample."""
    first = {
        name: {key: at for at, key in reversed(list(enumerate(images.hashes)))} for name, (images, _) in sets.items()
    }
    if shared := sorted(first["forget"][key] for key in first["forget"].keys() & first.get("retain", {}).keys()):
        notes.block(
            "forget-in-retain",
            f"{len(shared)} of the forget images are retain images too, such as {sets['forget'][0].names[shared[0]]}.",
            "Take each image that is in both forget and retain out of one of them.",
        )
    trained_on = first["forget"].keys() | first.get("retain", {}).keys()
    if repeated := trained_on & first.get("holdout", {}).keys():
        notes.warn(
            "holdout-overlap", f"{len(repeated)} holdout images are forget or retain images too, and are left out."
        )
    data = {}
    for name, (images, labels) in sets.items():
        keys = [
            key for key in first[name] if key not in {"retain": first["forget"], "holdout": trained_on}.get(name, ())
        ]
        if name == "retain":
            keys = sorted(keys, key=lambda key: derive_seed(seed, key))[:_RETAIN_SAMPLE]
        if len(chosen := np.sort([first[name][key] for key in keys])):
            kept = images[chosen]
            if name == "retain":
                # The retained classes are all that there are, not a sample, so damage is measured over images.
                kept = replace(kept, classes=np.full(len(kept), name))
            data[name] = Labelled(kept, Examples(kept.pixels, labels[chosen]))
    return data
