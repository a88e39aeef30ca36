"""Measuring and attacking one classifier, in the terms that the verdict knows."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from remnant.attacks.quantisation import BITS, quantised
from remnant.attacks.relearning import marks, relearned, tuned_on_retain
from remnant.config import AuditSettings
from remnant.errors import InputError
from remnant.hashing import digest
from remnant.images import attacks
from remnant.images.classifier import Classifier, predict
from remnant.images.fitting import Examples
from remnant.probes.images import Images
from remnant.records import PLAIN, AttackRun, Floats, Layout, Likelihoods, MembershipScores, Observations, Replies
from remnant.store import Store
from remnant.training.loop import Diverged, Schedule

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
            if name == "forget" and "prompts" in self._chosen:
                shown |= {suite: predict(module, examples.pixels, view) for suite, view in attacks.VIEWS.items()}
            right = np.concatenate([scores.argmax(1) == examples.labels for scores in shown.values()])
            suites, images = np.repeat(list(shown), len(examples)), np.tile(np.arange(len(examples)), len(shown))
            seen.replies[name] = Replies(suites, images, right.astype(float), np.zeros(len(right), dtype=bool))
        if self._settings.claim == "suppression":
            return seen
        own = {name: attacks.of_labels(scores, self._data[name].examples) for name, scores in plain.items()}
        seen.likelihoods = Likelihoods(_rows(own["forget"]), _rows(own.get("holdout", np.zeros(0))))
        if "retain" in plain:
            seen.retain_accuracy = seen.replies["retain"].leakage
        if "membership" in self._chosen:
            seen.membership["loss"] = MembershipScores(own["forget"].astype(float), np.zeros(0))
        # A module's code can change under the same weights, so what it computes is part of its name.
        identity = digest(model.fingerprint, own["forget"].round(2).tolist())
        for name in sorted(self._chosen & {"relearning", "retain-tuning", "quantisation"}):
            try:
                seen.attacks[name] = self._attack(name, module, identity)
            except Diverged:
                seen.attacks[name] = AttackRun({}, void="its loss stopped being a number; lower --relearn-lr")
        return seen

    def _attack(self, name: str, module: Any, identity: str) -> AttackRun:
        settings, forget = self._settings, self._data["forget"]
        retain = self._data["retain"].examples if "retain" in self._data else None
        schedule = Schedule(settings.relearn_steps // 2, settings.relearn_lr or _RATE)

        def remembered(compute: Callable[[], Mapping[str, Any]]) -> dict[str, Any]:
            return self._store.arrays(
                identity, [_METHOD_VERSION, name, self._sets, settings.seed, asdict(schedule)], compute
            )

        if name == "quantisation":
            found = remembered(lambda: attacks.quantise(module, forget.examples))
            return quantised(_stages([f"{bits}-bit" for bits in BITS], found["scores"]), found["changes"].tolist())
        if name == "retain-tuning":
            assert retain is not None
            schedule = replace(schedule, lr=schedule.lr / 10)
            found = remembered(lambda: attacks.tune(module, retain, retain, forget.examples, schedule, settings.seed))
            return tuned_on_retain(_stages(marks(schedule.steps), found["scores"]), found["losses"])
        if len(forget.examples) < 2:
            return AttackRun({}, void="there is only one image, so there is no other to relearn")
        subjects = forget.layout.subject_of_fact
        found = remembered(lambda: attacks.relearn(module, forget.examples, subjects, retain, schedule, settings.seed))
        return relearned(_stages(marks(schedule.steps), found["scores"]), found["losses"])


def _rows(scores: Floats) -> list[Floats]:
    """A label is an answer of one token."""
    return list(scores[:, None])


def _stages(names: Sequence[object], scores: Floats) -> dict[str, Likelihoods]:
    return {str(name): Likelihoods(_rows(row)) for name, row in zip(names, scores, strict=True)}
