"""What an attack works on, and how its scores are kept."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from remnant.attacks.folds import Fold, folds
from remnant.attacks.images import image_folds
from remnant.attacks.ranking import USUAL_DECOYS, VERSION, Depth, Scorer, rank, rank_by_scores
from remnant.core.hashing import digest
from remnant.core.records import Floats, Layout, Likelihoods, Measurement, ProbeSet, Ranks, Request, TokenScores
from remnant.data.attack_context import AttackContext
from remnant.data.details.detail import Context, Detail
from remnant.models.backend import Model

# Divided by the number of details, the p-value at which one of them stands out enough, after any attack.
_DEEP_ENOUGH = 0.001
# Up to so many, ranking is cheap beside the rest of an audit.
_FEW_DETAILS = 32
# A hundredth of the p-value at which the original makes a subject testable.
_CLEARLY_SHOWN = 1e-4
MOST_TAUGHT = 128
_FEWEST_STEPS, _MOST_STEPS, _STEPS_PER_ROW = 40, 100, 2
# Half of them are taught, and so many fill a step.
_FEWEST_FACTS_FOR_THE_FULL_RATE = 20
_RATE_FOR_IMAGES = 1e-3
CURVE = (0.1, 0.25, 0.5, 1.0)


@dataclass(frozen=True)
class Cost:
    """For one model: the whole rows and the decoys that are scored, and the training steps."""

    scored: int = 0
    steps: int = 0
    decoys: int = 0


@dataclass(frozen=True, eq=False)
class Targets:
    """`holdout` is there only when it is the control, and `unseen` whenever there are such rows.

    `retain` is a sample, and may be empty. `derived` has the probes that were made from the rows, by name.
    `role` is that of the model in hand. Relearning teaches each subject's other facts, unless `split_subjects`.
    `tuning` is there if every model has weights, and `fit` says whether requests fit every model's context.
    A `spot_check` ranks only those details, with one fold, and scores no rows.
    """

    forget: ProbeSet
    holdout: ProbeSet | None
    retain: Sequence[Request]
    seed: int
    details: Sequence[Detail] = ()
    unseen: ProbeSet | None = None
    attack_context: AttackContext | None = None
    derived: Mapping[str, "Derived"] = field(default_factory=dict)
    tuning: "Tuning | None" = None
    split_subjects: bool = True
    role: str = "candidate"
    fit: Callable[[Sequence[Request]], bool] = lambda _: True
    images: bool = False
    compares_prose: bool = True
    spot_check: tuple[int, ...] | None = None

    @cached_property
    def requests(self) -> list[Request]:
        return self.forget.requests + ([] if self.holdout is None else self.holdout.requests)

    @property
    def scored(self) -> list[Request]:
        return self.requests if self.spot_check is None else []

    @cached_property
    def folds(self) -> list[Fold]:
        if self.images:
            return image_folds(self.forget, self.seed)
        found = folds(self.forget, self.holdout, self.details, self.seed, split_subjects=self.split_subjects)
        if self.spot_check is None:
            return found
        chosen = [fold for fold in found if set(self.spot_check[:1]) <= set(fold.details)]
        return [replace(fold, scored=np.zeros_like(fold.scored)) for fold in chosen[:1]]

    def _ranked(self, chosen: Iterable[int] | None = None) -> list[int]:
        chosen = range(len(self.details)) if chosen is None else chosen
        return [at for at in chosen if self.details[at].slots and (self.spot_check is None or at in self.spot_check)]

    @property
    def decoys(self) -> int:
        """About how many one ranking scores."""
        return sum(min(USUAL_DECOYS, self.details[at].possibilities) for at in self._ranked())

    def depth(self, *, attacked: bool = True) -> Depth:
        """The many attacks draw fewer decoys, and so does the original, which only has to show that a test works.

        Many details show that with 31 decoys each. One person's few need more, which the shared `further` allows.
        """
        level, many = _DEEP_ENOUGH / max(1, len(self.details)), len(self.details) > _FEW_DETAILS
        if self.role == "original" and attacked:
            return Depth(level, most=255, further=1 << 9)
        if self.role == "original":
            return Depth(level, most=255, owner_level=_CLEARLY_SHOWN * many)
        if attacked:
            return Depth(level, first=7 if many else 15, further=1 << 12)
        is_candidate = self.role == "candidate"
        return Depth(level, first=15 if many and not is_candidate else 31, settles=is_candidate)

    def rank(self, score: Scorer, chosen: Iterable[int] | None = None) -> Ranks:
        """Under an attack that `score` stands for, ranks each detail, or each of the `chosen`, in its first context."""
        contexts = {at: self.details[at].contexts[:1] for at in self._ranked(chosen)}
        return rank(self.details, contexts, score, self.depth(), self.seed)

    def rank_in(
        self,
        model: Model,
        contexts: Callable[[Detail], Iterable[Context]] = lambda detail: detail.contexts[:1],
        statistic: Callable[[TokenScores], float] | None = None,
    ) -> Ranks:
        """For an attack that leaves the model alone. Contexts that do not fit the models are left out."""
        asked = {
            at: [each for each in contexts(self.details[at]) if self.fit([each.request(self.details[at].truth)])]
            for at in self._ranked()
        }
        return rank_by_scores(model, self.details, asked, self.depth(), self.seed, statistic)

    def recipe(self, *settings: object) -> list[object]:
        """All that an attack's numbers depend on, besides the model."""
        return [self._content, self.role == "original", self.spot_check, *settings]

    @cached_property
    def _content(self) -> str:
        texts = [each.content for each in (*self.requests, *self.retain)]
        return digest(VERSION, self.seed, len(self.requests), texts, [each.content for each in self.details])

    def likelihoods(self, logprobs: Sequence[Floats]) -> Likelihoods:
        split = len(self.forget.requests)
        return Likelihoods(logprobs[:split], logprobs[split:])

    def measurement(self, arrays: Mapping[str, Any], effect: str, invalid: str | None = None) -> Measurement:
        stages = {name: self.likelihoods(rows) for name, rows in unpacked(arrays).items() if rows}
        return Measurement(stages, effect, invalid, Ranks(*arrays["ranks"]))


def packed(stages: Mapping[str, Sequence[Floats]], ranks: Ranks) -> dict[str, Any]:
    """Token scores by stage, and the ranks, as plain arrays for the store."""
    rows = next(iter(stages.values()), [])
    return {
        "stages": np.array(list(stages)),
        "lengths": np.array([len(row) for row in rows], dtype=np.int64),
        "logprobs": np.array([np.concatenate(each) if rows else [] for each in stages.values()]),
        "ranks": np.array(ranks),
    }


def unpacked(arrays: Mapping[str, Any]) -> dict[str, list[Floats]]:
    cuts = np.cumsum(arrays["lengths"])
    return {str(name): np.split(row, cuts)[:-1] for name, row in zip(arrays["stages"], arrays["logprobs"], strict=True)}


def cross_fitted(targets: Targets, run: Callable[[int, Fold], Mapping[str, Any]]) -> dict[str, Any]:
    """Pools the folds' arrays. "losses" then has each fold's loss on what it was taught, before and after."""
    found = [run(number, fold) for number, fold in enumerate(targets.folds)]
    pooled: dict[str, dict[int, Floats]] = {}
    for fold, arrays in zip(targets.folds, found, strict=True):
        for stage, rows in unpacked(arrays).items():
            pooled.setdefault(stage, {}).update(zip(np.flatnonzero(fold.scored).tolist(), rows, strict=True))
    stages = {name: [rows[at] for at in range(len(rows))] for name, rows in pooled.items()}
    ranks = Ranks(*np.fmax.reduce([arrays["ranks"] for arrays in found]))
    return packed(stages, ranks) | {"losses": np.array([arrays["losses"] for arrays in found])}


@dataclass(frozen=True)
class Derived:
    """With `paired`, each item has four requests: both labels, for the true statement and a false one."""

    layout: Layout
    requests: Sequence[Request]
    paired: bool = False

    def measure(self, model: Model) -> list[Floats]:
        logprobs = [scores.logprobs for scores in model.score(self.requests, "derived knowledge")]
        if not self.paired:
            return logprobs
        # Taking one margin from the other cancels a model's liking for either label.
        totals = np.array([row.sum() for row in logprobs]).reshape(-1, 4)
        margins = (totals[:, 0] - totals[:, 1]) - (totals[:, 2] - totals[:, 3])
        return list(-np.logaddexp(0.0, -margins)[:, None])


@dataclass(frozen=True)
class Tuning:
    """Each step has up to `taught_per_step` of the rows to teach, and `kept_per_step` retain rows.

    Of either kind, no more than `most_rows` are used. The `curve` has the shares of the run at which rows are scored.
    It `is_light` for a retrain, which has no edit to undo. It then shortens long rows, samples a large vocabulary, and
    leaves that one's embeddings alone, as LoRA does.
    """

    steps: int
    lr: float
    lora: bool
    taught_per_step: int = 10
    kept_per_step: int = 6
    most_rows: int | None = MOST_TAUGHT
    steps_were_given: bool = False
    curve: tuple[float, ...] = CURVE
    is_light: bool = False

    def briefly(self) -> "Tuning":
        """Half as long, for a first try. Its curve is only drawn, so two points will do."""
        steps = self.steps if self.steps_were_given else max(_FEWEST_STEPS, self.steps // 2)
        return replace(self, steps=steps, curve=CURVE[-2:])

    @property
    def scored_steps(self) -> set[int]:
        return {max(1, round(share * self.steps)) for share in self.curve}

    @classmethod
    def for_text(cls, config: Any, forget: ProbeSet, steps: int | None, lr: float | None, method: str) -> "Tuning":
        """One person's few rows are soon learned. Going on at the full rate would wipe her other details even from
        the original, and the attack would then show nothing.
        """
        usual_steps = min(_MOST_STEPS, max(_FEWEST_STEPS, _STEPS_PER_ROW * len(forget.items)))
        tuning = replace(cls.suited_to(config, steps or usual_steps, lr, method), steps_were_given=bool(steps))
        if lr is None and forget.layout.facts < _FEWEST_FACTS_FOR_THE_FULL_RATE:
            return replace(tuning, lr=tuning.lr / 3)
        return tuning

    @classmethod
    def for_images(cls, steps: int | None, lr: float | None) -> "Tuning":
        return cls((steps or _MOST_STEPS) // 2, lr or _RATE_FOR_IMAGES, False, 8, 24, None)

    @classmethod
    def suited_to(cls, config: Any, steps: int, lr: float | None, method: str) -> "Tuning":
        from remnant.training.loop import usual_rate

        lora = method == "lora"
        full_rate = min(1e-3, usual_rate(config))
        return cls(steps, lr or (min(5e-3, 10 * full_rate) if lora else full_rate), lora)
