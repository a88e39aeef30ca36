"""What an audit will cost with an empty store, from its plan alone."""

from collections import Counter

from remnant.attacks.ranking import USUAL_DECOYS
from remnant.attacks.targets import Cost
from remnant.core.records import Panel
from remnant.core.results.audit import Forecast, MemoryForecast
from remnant.models.backend import Model
from remnant.models.opening import local_models
from remnant.privacy.audit.plan import Plan


def cost(plan: Plan, models: Panel[Model], judge: str) -> Forecast:
    """For an honest candidate."""
    runs = [(role, model) for role, model in models.named() if not model.log]
    totals: Counter[str] = Counter()
    for role, model in runs:
        attacks = plan.attacks_for(role, range(len(plan.targets.details)))
        work = [_before_attacks(plan, model), *(attack.cost(targets) for attack, targets in attacks)]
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


def _before_attacks(plan: Plan, model: Model) -> Cost:
    if not plan.scores:
        return Cost()
    sets = [plan.data.forget, plan.data.holdout, plan.data.retain if "top-tokens" in model.capabilities else None]
    decoys = sum(
        min(USUAL_DECOYS, each.possibilities) * len(each.contexts) for each in plan.targets.details if each.slots
    )
    return Cost(sum(len(each.requests) for each in sets if each) + len(plan.wrong_answers), decoys=decoys)


def audit_memory(plan: Plan, models: Panel[Model]) -> MemoryForecast | None:
    """None unless some language model runs on this machine."""
    local = local_models(model for _, model in models.named())
    if not local:
        return None
    from remnant.models.local import memory

    jobs: list[memory.Job] = ["asking", "editing"] if plan.targets.tuning else ["asking"]
    if (tuning := plan.targets.tuning) and any(attack.tunes for attack in plan.attacks.values()):
        jobs.append("lora" if tuning.lora else "full")
    return memory.forecast(local, jobs, plan.data.forget.requests)
