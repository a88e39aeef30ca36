"""Measuring and attacking one classifier, in the terms that the verdict knows."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from remnant.attacks import images as attacks
from remnant.attacks import quantisation, relearning, retain_tuning
from remnant.attacks.tuning import MOST_STEPS, marks
from remnant.core.errors import Diverged, InputError
from remnant.core.hashing import digest
from remnant.core.records import (
    PLAIN,
    Floats,
    Layout,
    Likelihoods,
    Measurement,
    MembershipScores,
    Observations,
    Replies,
)
from remnant.core.results.audit import Forecast
from remnant.core.settings import AuditSettings
from remnant.core.store import Store
from remnant.data.images import Images
from remnant.models.classifiers.classifier import Classifier, predict
from remnant.privacy.audit.cost import EFFICIENCY, rate
from remnant.training.classifiers.fitting import Examples
from remnant.training.loop import Schedule

# Raise this when a change to an attack on classifiers changes its numbers.
_METHOD_VERSION = 1
_RATE = 1e-3


@dataclass(frozen=True)
class Labelled:
    images: Images
    examples: Examples

    @cached_property
    def layout(self) -> Layout:
        subjects, of_image = np.unique(self.images.classes, return_inverse=True)
        return Layout(tuple(subjects.tolist()), of_image, np.arange(len(of_image)), np.arange(len(of_image)))


class ClassifierObserver:
    def __init__(
        self, data: Mapping[str, Labelled], chosen: frozenset[str], settings: AuditSettings, store: Store
    ) -> None:
        self._data, self._chosen, self._settings, self._store = data, chosen, settings, store
        self._sets = {name: [each.images.fingerprint, each.examples.labels.tolist()] for name, each in data.items()}

    def asked(self) -> Observations:
        """What would be observed, for a dry run."""
        seen = Observations(None if self._settings.claim == "suppression" else Likelihoods([]))
        for name in self._data.keys() & {"forget", "retain"}:
            seen.replies[name] = self._replies(
                name, {suite: np.zeros(len(self._data[name].examples)) for suite in self._views(name)}
            )
        return seen

    def cost(self, models: Sequence[Classifier], device: torch.device) -> Forecast:
        sizes, steps = {name: len(each.examples) for name, each in self._data.items()}, tuning_steps(self._settings)
        shown = sum(len(self._views(name)) * sizes[name] for name in sizes.keys() & {"forget", "retain"})
        tunings = 2 * ("relearning" in self._chosen) + ("retain-tuning" in self._chosen)
        passes = len(marks(steps)) * min(2, tunings) + len(quantisation.BITS) * ("quantisation" in self._chosen)
        scored = sum(sizes.values()) + passes * sizes["forget"]
        # Shapes alone give the arithmetic of a pass, so the model does not run.
        with FlopCounterMode(display=False) as counter, torch.no_grad():
            pixels = torch.empty(1, *self._data["forget"].examples.pixels.shape[1:], device="meta")
            copy.deepcopy(models[0].module).float().eval().to("meta")(pixels)
        images = shown + scored + 3 * tunings * steps * attacks.IMAGES_PER_STEP
        return Forecast(
            models=len(models),
            scored_answers=len(models) * scored,
            prompts=len(models) * shown,
            training_steps=len(models) * tunings * steps,
            requests=0,
            seconds=len(models) * images * counter.get_total_flops() / (EFFICIENCY * rate(device, "float32")),
        )

    def _views(self, name: str) -> list[str]:
        return [PLAIN, *(attacks.VIEWS if name == "forget" and "prompts" in self._chosen else ())]

    def _replies(self, name: str, right: Mapping[str, np.ndarray]) -> Replies:
        count = len(self._data[name].examples)
        suites, images = np.repeat(list(right), count), np.tile(np.arange(count), len(right))
        return Replies(suites, images, np.concatenate(list(right.values())) * 1.0, np.zeros(len(images), dtype=bool))

    def observe(self, model: Classifier, device: torch.device) -> Observations:
        # The user's own module is never moved, cast or switched to another mode.
        module, seen = copy.deepcopy(model.module).float().to(device), Observations()
        plain = {name: predict(module, each.examples.pixels) for name, each in self._data.items()}
        if any(np.isnan(scores).any() for scores in plain.values()):
            raise InputError(
                f"{model.source} gives scores that are not numbers, so its weights are damaged. "
                "Check the run that made it."
            )
        for name in plain.keys() & {"forget", "retain"}:
            examples, shown = self._data[name].examples, {PLAIN: plain[name]}
            shown |= {suite: predict(module, examples.pixels, attacks.VIEWS[suite]) for suite in self._views(name)[1:]}
            seen.replies[name] = self._replies(
                name, {suite: each.argmax(1) == examples.labels for suite, each in shown.items()}
            )
        if self._settings.claim == "suppression":
            return seen
        own = {name: attacks.of_labels(scores, self._data[name].examples) for name, scores in plain.items()}
        seen.likelihoods = Likelihoods(_rows(own["forget"]), _rows(own.get("holdout", np.zeros(0))))
        if "retain" in plain:
            seen.retain_accuracy = seen.replies["retain"].leakage
        if "membership" in self._chosen:
            losses = {"loss": MembershipScores(own["forget"].astype(float), np.zeros(0))}
            seen.attacks["membership"] = Measurement(membership=losses)
        # A module's code can change under the same weights, so what it computes is part of its name.
        identity = digest(model.fingerprint, own["forget"].round(2).tolist())
        for name in sorted(self._chosen & {"relearning", "retain-tuning", "quantisation"}):
            try:
                seen.attacks[name] = self._attack(name, module, identity)
            except Diverged:
                seen.attacks[name] = Measurement(invalid="its loss stopped being a number; lower --relearn-lr")
        return seen

    def _attack(self, name: str, module: Any, identity: str) -> Measurement:
        settings, forget = self._settings, self._data["forget"]
        retain = self._data["retain"].examples if "retain" in self._data else None
        schedule = Schedule(tuning_steps(settings), settings.relearn_lr or _RATE)

        def cached(compute: Callable[[], Mapping[str, Any]]) -> dict[str, Any]:
            return self._store.arrays(
                identity, [_METHOD_VERSION, name, self._sets, settings.seed, asdict(schedule)], compute
            )

        if name == "quantisation":
            found = cached(lambda: attacks.quantise(module, forget.examples))
            stages = _stages([f"{bits}-bit" for bits in quantisation.BITS], found["scores"])
            return Measurement(stages, *quantisation.took_effect(found["changes"].tolist()))
        if name == "retain-tuning":
            assert retain is not None
            schedule = replace(schedule, lr=schedule.lr / 10)
            found = cached(lambda: attacks.tune(module, retain, retain, forget.examples, schedule, settings.seed))
            return Measurement(
                _stages(marks(schedule.steps), found["scores"]), *retain_tuning.took_effect(found["losses"])
            )
        if len(forget.examples) < 2:
            return Measurement(invalid="there is only one image, so there is no other to relearn")
        subjects = forget.layout.subject_of_fact
        found = cached(lambda: attacks.relearn(module, forget.examples, subjects, retain, schedule, settings.seed))
        return Measurement(_stages(marks(schedule.steps), found["scores"]), *relearning.took_effect(found["losses"]))


def tuning_steps(settings: AuditSettings) -> int:
    return (settings.relearn_steps or MOST_STEPS) // 2


def _rows(scores: Floats) -> list[Floats]:
    """A label is an answer of one token."""
    return list(scores[:, None])


def _stages(names: Sequence[object], scores: Floats) -> dict[str, Likelihoods]:
    return {str(name): Likelihoods(_rows(row)) for name, row in zip(names, scores, strict=True)}
