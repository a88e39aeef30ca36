"""What an audit will cost with an empty store, from its plan alone."""

import time
from typing import TYPE_CHECKING

import numpy as np

from remnant.audit.observer import MOST_GRADIENTS_PER_SET
from remnant.audit.plan import Plan
from remnant.audit.roster import Model, is_local
from remnant.config import AuditSettings
from remnant.models.checkpoint import count_parameters
from remnant.models.endpoint import Endpoint
from remnant.probes.logs import Log
from remnant.records import Panel
from remnant.result import Forecast

if TYPE_CHECKING:
    from remnant.models.local import LocalModel

# Of the best matrix product, what a whole pass reaches; and what a training step costs in each block besides.
_EFFICIENCY = 0.6
_SECONDS_PER_BLOCK = 0.004
_PASSES_OVER_THE_ROWS = {"quantisation": 2, "lens": 3, "relearning": 5, "retain-tuning": 5, "soft-prompt": 2}
_SAMPLE = 200


def cost(plan: Plan, models: Panel[Model], settings: AuditSettings) -> Forecast:
    runs = [(role, model) for role, model in models.named() if not isinstance(model, Log)]
    prompts = {role: sum(map(len, plan.attempts_for(role).values())) for role, _ in runs}
    attacked = [role for role, model in runs if is_local(model) and role != "base"]
    steps = _training(plan, settings)
    return Forecast(
        models=len(runs),
        scored_answers=_scored(plan) * len(runs),
        prompts=sum(prompts.values()),
        training_steps=sum(count for count, _ in steps) * len(attacked),
        requests=sum(
            (prompts[role] + _scored(plan, of_endpoint=True)) * isinstance(model, Endpoint)
            + prompts[role] * settings.judge.startswith("llm:http")
            for role, model in runs
        ),
        seconds=sum(
            _seconds(model, plan, prompts[role], steps if role in attacked else [])
            for role, model in runs
            if is_local(model) and settings.dry_run
        ),
    )


def _scored(plan: Plan, *, of_endpoint: bool = False) -> int:
    sets = [plan.data.forget, plan.data.holdout, None if of_endpoint else plan.data.retain, *plan.derived.values()]
    return (sum(len(each.requests) for each in sets if each) + len(plan.decoys)) * plan.scores


def _training(plan: Plan, settings: AuditSettings) -> list[tuple[int, int]]:
    """Steps, and the rows in each."""
    if plan.tuning is None and "membership" not in plan.attacks:
        return []
    sets = [each for each in (plan.data.forget, plan.data.holdout) if each]
    found = {"membership": (sum(min(MOST_GRADIENTS_PER_SET, len(each.requests)) for each in sets), 1)}
    if plan.tuning is not None:
        from remnant.attacks import relearning, soft_prompt

        found |= {
            "relearning": (2 * settings.relearn_steps, relearning.TAUGHT_PER_STEP + relearning.KEPT_PER_STEP),
            "retain-tuning": (settings.relearn_steps // 2, relearning.TAUGHT_PER_STEP),
            "soft-prompt": (2 * soft_prompt.STEPS, soft_prompt.ROWS),
        }
    return [work for name, work in found.items() if name in plan.attacks]


def _seconds(model: "LocalModel", plan: Plan, prompts: int, steps: list[tuple[int, int]]) -> float:
    from remnant.models.blocks import depth

    requests = plan.data.forget.requests
    length = np.mean([len(row.ids) for row in model.encode(requests[:_SAMPLE])])
    passes = sum(count for name, count in _PASSES_OVER_THE_ROWS.items() if name in plan.attacks and steps)
    # An attack's prompt and its reply come to about two rows. A backward pass costs two forward ones.
    rows = _scored(plan) + passes * len(requests) + 2 * prompts + 3 * sum(count * size for count, size in steps)
    arithmetic = 2 * count_parameters(model.checkpoint) * rows * length / (_EFFICIENCY * _rate(model))
    return float(arithmetic + _SECONDS_PER_BLOCK * depth(model.config) * sum(count for count, _ in steps))


def _rate(model: "LocalModel") -> float:
    import torch

    side, times = 512 if model.device.type == "cpu" else 4096, []
    square = torch.ones(side, side, dtype=getattr(torch, model.dtype), device=model.device)
    for _ in range(4):
        started = time.perf_counter()
        float((square @ square)[0, 0])
        times.append(time.perf_counter() - started)
    return 2 * side**3 / min(times)
