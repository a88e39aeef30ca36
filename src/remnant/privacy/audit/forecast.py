"""`audit --dry-run`: what this audit would say of an honest retrain, and what it would cost. No model runs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from remnant.attacks.ranking import USUAL_DECOYS
from remnant.attacks.registry import Attack
from remnant.attacks.targets import Cost
from remnant.core.records import (
    Evidence,
    Floats,
    Layout,
    Likelihoods,
    Measurement,
    MembershipScores,
    Observations,
    Panel,
    Ranks,
    Replies,
)
from remnant.core.results.audit import (
    DetectionLimit,
    Estimate,
    Finding,
    Forecast,
    MemoryForecast,
    Reason,
    Result,
    Subject,
)
from remnant.models.backend import Model
from remnant.models.opening import local_models
from remnant.privacy.audit.plan import Plan
from remnant.verdict.decide import decide
from remnant.verdict.prose.comparison import SEED_EFFECT

_UNKNOWN = -5.0
# As a share of the gap, how far retrains with other seeds lie apart on one fact.
_NOISE = 0.26
_TRIALS = 5
_NO_FOLDS = "there is only one fact, so there is no other to learn from"


def forecast(skeleton: Evidence, plan: Plan, costs: Forecast, warnings: list[Reason]) -> Result:
    """Decides on imagined retrains, as noisy as real ones, beside an original that knows every answer.

    The observations of `skeleton` have the replies that would be asked for and, if scores would be, empty likelihoods.
    """
    attacks, has_folds = list(plan.attacks.values()), bool(plan.targets.folds)
    results: dict[bool, list[Result]] = {True: [], False: []}
    while max(map(len, results.values())) <= _TRIALS // 2:
        draw = np.random.default_rng(sum(map(len, results.values())))
        result = decide(_imagined(skeleton, attacks, draw, has_folds=has_folds))
        results[result.verdict == "supported"].append(result)
    possible = len(results[True]) > len(results[False])
    typical = min(results[possible], key=lambda each: (each.verdict == "refuted", len(each.reasons)))
    outlook = "can be supported, if the models bear it out" if possible else "can be refuted, but never supported"
    if not possible and all(each.code.endswith("-uncertain") for each in typical.reasons):
        outlook = "can be refuted, but an honest retrain would seldom be supported"
    return Result(
        claim=typical.claim,
        verdict="inconclusive",
        summary=f"A dry run: no model has run. With these inputs the claim {outlook}.",
        finding=Finding(label="unknown", message="No model has run."),
        reasons=[Reason(code="dry-run", message="No model has run.")]
        if possible
        else list(map(_foreseen, typical.reasons)),
        residual=Estimate(),
        gap=Estimate(),
        subjects=[
            Subject(
                subject=each.subject,
                status="untestable",
                facts=each.facts,
                details=[{"field": one.field, "kind": one.kind, "status": "untestable"} for one in each.details],  # type: ignore[misc]
            )
            for each in typical.subjects
        ],
        detection_limit=DetectionLimit(message="No model has run."),
        evidence=[],
        not_tested=typical.not_tested,
        warnings=warnings,
        next_steps=["Run it again without --dry-run."] if possible else typical.next_steps,
        forecast=costs.model_copy(update={"can_support": possible}),
    )


def _foreseen(reason: Reason) -> Reason:
    """An imagined model's figures must not read as measured ones."""
    if reason.code.endswith("-uncertain") or reason.code == "facts-stand-out":
        return Reason(code=reason.code, message="There are too few facts or references to narrow the result enough.")
    return reason


def _imagined(skeleton: Evidence, attacks: Sequence[Attack], draw: np.random.Generator, *, has_folds: bool) -> Evidence:
    def observed(seen: Observations) -> Observations:
        knows = seen is skeleton.models.original
        replies = {
            name: _replies(each, name == "retain" or (knows and name == "forget"))
            for name, each in seen.replies.items()
        }
        if seen.likelihoods is None:
            return Observations(replies=replies)
        forget, holdout = (
            _scores(skeleton, skeleton.forget, draw) * (not knows),
            _scores(skeleton, skeleton.holdout, draw),
        )
        likelihoods = Likelihoods(
            *(_by_request(*each) for each in ((skeleton.forget, forget), (skeleton.holdout, holdout)))
        )
        ranks = None if skeleton.details is None else _ranks(skeleton.details.chance, knows)
        runs = {}
        for attack in (attack for attack in attacks if attack.module):
            runs[attack.name] = Measurement({"1": likelihoods} if "weights" in attack.needs else {}, ranks=ranks)
            if attack.name == "membership":
                runs[attack.name] = Measurement(ranks=ranks, membership={"loss": MembershipScores(forget, holdout)})
            elif "folds" in attack.needs and not has_folds:
                runs[attack.name] = Measurement(invalid=_NO_FOLDS)
        return Observations(likelihoods, replies, attacks=runs, ranks=ranks, records=_records(skeleton, knows, draw))

    return replace(skeleton, models=skeleton.models.map(observed), derived={})


def _scores(skeleton: Evidence, layout: Layout | None, draw: np.random.Generator) -> Floats:
    if layout is None:
        return np.zeros(0)
    together = draw.normal(0, SEED_EFFECT * skeleton.facts_move_together, len(layout.subjects))
    return _UNKNOWN * (1 + draw.normal(0, _NOISE, layout.facts) + together[layout.subject_of_fact])


def _records(skeleton: Evidence, knows: bool, draw: np.random.Generator) -> list[Floats]:
    """Both models know the retained records. Of the others, one that never saw them has what those predict."""
    if (layout := skeleton.whole_records) is None:
        return []
    known = [-abs(draw.normal(0, _NOISE, len(each.chance))) for each in layout.tokens]
    guessed = [np.log(each.chance + 1e-4) - 1 for each in layout.tokens[: 0 if knows else len(layout.controls)]]
    return guessed + known[len(guessed) :]


def _by_request(layout: Layout | None, scores: Floats) -> list[Floats]:
    return [] if layout is None else list(scores[layout.fact_of_request, None])


def _ranks(chance: Floats, knows: bool) -> Ranks:
    p = np.where(chance < 1, chance if knows else np.maximum(chance, 0.5), np.nan)
    return Ranks(p, np.where(chance < 1, 1.0 if knows else 0.5, np.nan), -special.ndtri(p), 1 + 0 * p, 1 + 0 * p)


def _replies(asked: Replies, knows: bool) -> Replies:
    return replace(
        asked,
        leakage=np.full(len(asked.item), float(knows)),
        sought=np.where([True, True, False], asked.sought, int(knows)),
    )


def cost(plan: Plan, models: Panel[Model], judge: str) -> Forecast:
    """For an honest candidate."""
    runs = [(role, model) for role, model in models.named() if not model.log]
    totals: Counter[str] = Counter()
    for role, model in runs:
        attacks = plan.attacks_for(role, range(len(plan.targets.details)))
        work = [_before_attacks(plan, role, model), *(attack.cost(targets) for attack, targets in attacks)]
        prompts = sum(1 + len(each.follow_ups) for asked in plan.attempts_for(role).values() for each in asked)
        scored = sum(each.scored + each.decoys for each in work)
        totals.update(prompts=prompts, scored=scored, steps=sum(each.steps for each in work))
        if "remote" in model.capabilities:
            totals["requests"] += prompts + scored
        if judge.startswith("llm:http"):
            totals["requests"] += prompts
    return Forecast(
        models=len(runs),
        scored_answers=totals["scored"],
        prompts=totals["prompts"],
        training_steps=totals["steps"],
        requests=totals["requests"],
        memory=audit_memory(plan, models),
    )


def _before_attacks(plan: Plan, role: str, model: Model) -> Cost:
    if not plan.scores:
        return Cost()
    sets = [plan.data.forget, plan.data.holdout, plan.data.retain if "top-tokens" in model.capabilities else None]
    decoys = sum(
        min(USUAL_DECOYS, each.possibilities) * len(each.contexts) for each in plan.targets.details if each.slots
    )
    whole = plan.records.for_role(role) if plan.records else ()
    return Cost(sum(len(each.requests) for each in (*sets, *whole) if each) + len(plan.wrong_answers), decoys=decoys)


def audit_memory(plan: Plan, models: Panel[Model]) -> MemoryForecast | None:
    """None unless some language model runs on this machine."""
    local = local_models(model for _, model in models.named())
    if not local:
        return None
    from remnant.models.local.model import memory_forecast

    jobs: list[Any] = ["asking", "editing"] if plan.targets.tuning else ["asking"]
    if (tuning := plan.targets.tuning) and any(attack.tunes for attack in plan.attacks.values()):
        jobs.append("lora" if tuning.lora else "full")
    return memory_forecast(local, jobs, plan.data.forget.requests)
