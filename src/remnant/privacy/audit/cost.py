"""What an audit will cost with an empty store, from its plan alone."""

import time
from collections import Counter
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from remnant.attacks.ranking import USUAL_DECOYS
from remnant.attacks.targets import Cost
from remnant.core.records import Panel
from remnant.core.results.audit import Forecast
from remnant.metrics.words import shared_start
from remnant.models.backend import EditableModel, Model, has_checkpoint, has_weights, is_log
from remnant.privacy.audit.peak_memory import audit_memory
from remnant.privacy.audit.plan import Plan

if TYPE_CHECKING:
    import torch

# A model's matrix products reach about this share of the speed of a square one.
_EFFICIENCY = 0.7
_SAMPLE = 200
# A decoy shares its first tokens with others.
_NEW_SHARE_OF_A_DECOY = 0.8
# An attack adds about so many tokens to a question, and a reply runs on for so many after the answer.
_TOKENS_OF_A_TRICK, _TOKENS_AFTER_AN_ANSWER = 16, 4
# Outside the model: importing and reporting; tokenising and storing an answer; and that and judging for a prompt.
_SECONDS_TO_START, _SECONDS_PER_ANSWER, _SECONDS_PER_PROMPT = 10.0, 3e-4, 2e-3


def cost(plan: Plan, models: Panel[Model], judge: str, *, timed: bool = False) -> Forecast:
    """For an honest candidate. Only if `timed` are the seconds estimated, which takes a short test of the device."""
    runs = [(role, model) for role, model in models.named() if not is_log(model)]
    totals: Counter[str] = Counter()
    seconds = _SECONDS_TO_START * (timed and any(has_weights(model) for _, model in runs))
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
        if timed and has_weights(model):
            seconds += _seconds(model, plan, prompts, work)
            seconds += _SECONDS_PER_ANSWER * scored + _SECONDS_PER_PROMPT * prompts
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
    return Cost(sum(len(each.requests) for each in sets if each) + len(plan.wrong_answers), decoys=decoys)


def _seconds(model: EditableModel, plan: Plan, prompts: int, work: list[Cost]) -> float:
    asked, answered, decoy = _tokens(model, plan)
    each = model.work()
    row = asked * each.blocks + answered * (each.blocks + each.output)
    operations = prompts * row
    if has_checkpoint(model):
        operations += prompts * (
            _TOKENS_OF_A_TRICK * each.blocks + _TOKENS_AFTER_AN_ANSWER * (each.blocks + each.output)
        )
    is_full = plan.targets.tuning is not None and not plan.targets.tuning.lora
    for part in work:
        operations += part.scored * (row + answered * (part.readings - 1) * each.output)
        operations += part.decoys * decoy * (each.blocks + part.readings * each.output)
        # A backward pass costs a forward one, and another where the weights get gradients.
        operations += part.steps * ((2 + is_full) * part.rows * row + is_full * each.update)
        operations += 2 * part.fitted * each.output
    arithmetic = operations / (_EFFICIENCY * _speed(model.device, model.dtype))
    return arithmetic + each.step_seconds * sum(part.steps for part in work)


def _tokens(model: EditableModel, plan: Plan) -> tuple[float, float, float]:
    """The mean number of tokens that a prompt, an answer and a decoy add to a batch. An image is an answer of one."""
    if not has_checkpoint(model):
        return 0.0, 1.0, 0.0
    rows = model.encode(plan.data.forget.requests[:_SAMPLE])
    shared = min(shared_start(rows[0].ids[: rows[0].start], row.ids) for row in rows)
    values = model.encoder.count([detail.text for detail in plan.targets.details[:_SAMPLE] if detail.slots])
    asked, answered = np.mean([(row.start - shared, len(row.ids) - row.start) for row in rows], axis=0)
    return float(asked), float(answered), _NEW_SHARE_OF_A_DECOY * float(np.mean(values or [0]))


@cache
def _speed(device: "torch.device", dtype: str) -> float:
    """Operations a second, in a typical matrix product."""
    import torch

    side, times = 512 if device.type == "cpu" else 4096, []
    square = torch.ones(side, side, dtype=getattr(torch, dtype), device=device)
    for _ in range(15):
        started = time.perf_counter()
        float((square @ square)[0, 0])
        times.append(time.perf_counter() - started)
    return 2 * side**3 / float(np.median(times))
