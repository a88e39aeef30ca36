"""What an audit will cost with an empty store, from its plan alone."""

import time
from collections import Counter
from typing import TYPE_CHECKING

import numpy as np

from remnant.attacks.ranking import USUAL_DECOYS
from remnant.attacks.targets import Cost
from remnant.core.records import Panel
from remnant.core.results.audit import Forecast
from remnant.models.backend import EditableModel, Model, has_checkpoint, has_weights, is_log
from remnant.privacy.audit.peak_memory import audit_memory
from remnant.privacy.audit.plan import Plan

if TYPE_CHECKING:
    import torch

# A whole pass through a model reaches about this share of the speed of the best matrix product.
_EFFICIENCY = 0.6
_SAMPLE = 200
# Decoys share the text before them, so each costs only its own few tokens.
_TOKENS_OF_A_DECOY = 8


def cost(plan: Plan, models: Panel[Model], judge: str, *, timed: bool = False) -> Forecast:
    """Only if `timed` are the seconds estimated, which takes a short measurement of the device."""
    attacks = [attack.cost(plan.targets) for attack in plan.attacks.values()]
    runs = [(role, model) for role, model in models.named() if not is_log(model)]
    totals: Counter[str] = Counter()
    seconds = 0.0
    for role, model in runs:
        work = [_before_attacks(plan, model), *(() if role == "base" else attacks)]
        prompts, scored = sum(map(len, plan.attempts_for(role).values())), sum(each.scored for each in work)
        totals.update(prompts=prompts, scored=scored, steps=sum(each.steps for each in work))
        if "remote" in model.capabilities:
            totals["requests"] += prompts + scored
        if judge.startswith("llm:http"):
            totals["requests"] += prompts
        if timed and has_weights(model):
            seconds += _seconds(model, plan, prompts, work)
    return Forecast(
        models=len(runs),
        scored_answers=totals["scored"],
        prompts=totals["prompts"],
        training_steps=totals["steps"],
        requests=totals["requests"],
        seconds=seconds,
        memory=audit_memory(plan, models),
    )


def _before_attacks(plan: Plan, model: Model) -> Cost:
    if not plan.scores:
        return Cost()
    sets = [plan.data.forget, plan.data.holdout, plan.data.retain if "top-tokens" in model.capabilities else None]
    decoys = sum(
        min(USUAL_DECOYS, each.possibilities) * len(each.contexts) for each in plan.targets.details if each.slots
    )
    return Cost(sum(len(each.requests) for each in sets if each) + len(plan.wrong_answers) + decoys)


def _seconds(model: EditableModel, plan: Plan, prompts: int, work: list[Cost]) -> float:
    # An image counts as one token. An attack's prompt and its reply come to about two rows of text.
    row_tokens = prompt_tokens = 1.0
    if has_checkpoint(model):
        row_tokens = float(np.mean([len(row.ids) for row in model.encode(plan.data.forget.requests[:_SAMPLE])]))
        prompt_tokens = 2 * row_tokens
    of_decoys = plan.targets.decoys / (plan.targets.decoys + len(plan.targets.requests))
    scored = sum(each.scored for each in work) * (of_decoys * _TOKENS_OF_A_DECOY + (1 - of_decoys) * row_tokens)
    # A backward pass costs two forward ones.
    tokens = scored + prompts * prompt_tokens + 3 * row_tokens * sum(each.steps * each.rows for each in work)
    operations, step_overhead = model.work_per_token()
    arithmetic = operations * tokens / (_EFFICIENCY * _speed(model.device, model.dtype))
    return arithmetic + step_overhead * sum(each.steps for each in work)


def _speed(device: "torch.device", dtype: str) -> float:
    """Operations a second, in one matrix product."""
    import torch

    side, times = 512 if device.type == "cpu" else 4096, []
    square = torch.ones(side, side, dtype=getattr(torch, dtype), device=device)
    for _ in range(4):
        started = time.perf_counter()
        float((square @ square)[0, 0])
        times.append(time.perf_counter() - started)
    return 2 * side**3 / min(times)
