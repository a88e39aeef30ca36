"""What an audit will cost with an empty store, from its plan alone."""

import time
from typing import TYPE_CHECKING

import numpy as np

from remnant.attacks.ranking import USUAL_DECOYS
from remnant.attacks.targets import Cost
from remnant.core.records import Panel
from remnant.core.results.audit import Forecast
from remnant.core.settings import AuditSettings
from remnant.data.benchmarks.logs import Log
from remnant.models.checkpoints.checkpoint import count_parameters
from remnant.models.endpoints.endpoint import Endpoint
from remnant.privacy.audit.plan import Plan
from remnant.privacy.audit.roster import Model, is_local

if TYPE_CHECKING:
    import torch

    from remnant.models.local.model import LocalModel

# Of the best matrix product, what a whole pass reaches; and what a training step costs in each block besides.
EFFICIENCY = 0.6
_SECONDS_PER_BLOCK = 0.004
_SAMPLE = 200
# Decoys share the text before them, so each costs only its own few tokens.
_TOKENS_OF_A_DECOY = 8


def cost(plan: Plan, models: Panel[Model], settings: AuditSettings) -> Forecast:
    runs = [(role, model) for role, model in models.named() if not isinstance(model, Log)]
    prompts = {role: sum(map(len, plan.attempts_for(role).values())) for role, _ in runs}
    attacks = [attack.cost(plan.targets) for attack in plan.attacks.values()]
    work = {role: [_plain(plan, model), *attacks * (role != "base")] for role, model in runs}
    scored = {role: sum(each.scored for each in work[role]) for role in work}
    return Forecast(
        models=len(runs),
        scored_answers=sum(scored.values()),
        prompts=sum(prompts.values()),
        training_steps=sum(each.steps for role in work for each in work[role]),
        requests=sum(
            (prompts[role] + scored[role]) * isinstance(model, Endpoint)
            + prompts[role] * settings.judge.startswith("llm:http")
            for role, model in runs
        ),
        seconds=sum(
            _seconds(model, plan, prompts[role], work[role])
            for role, model in runs
            if is_local(model) and settings.dry_run
        ),
    )


def _plain(plan: Plan, model: Model) -> Cost:
    sets = [plan.data.forget, plan.data.holdout, None if isinstance(model, Endpoint) else plan.data.retain]
    decoys = sum(
        min(USUAL_DECOYS, each.possibilities) * len(each.contexts) for each in plan.targets.details if each.slots
    )
    return Cost((sum(len(each.requests) for each in sets if each) + len(plan.wrong_answers) + decoys) * plan.scores)


def _seconds(model: "LocalModel", plan: Plan, prompts: int, work: list[Cost]) -> float:
    from remnant.models.local.blocks import depth

    length = np.mean([len(row.ids) for row in model.encode(plan.data.forget.requests[:_SAMPLE])])
    of_decoys = plan.targets.decoys / (plan.targets.decoys + len(plan.targets.requests))
    scored = sum(each.scored for each in work) * (of_decoys * _TOKENS_OF_A_DECOY + (1 - of_decoys) * length)
    # An attack's prompt and its reply come to about two rows. A backward pass costs two forward ones.
    tokens = scored + length * (2 * prompts + 3 * sum(each.steps * each.rows for each in work))
    arithmetic = 2 * count_parameters(model.checkpoint) * tokens / (EFFICIENCY * rate(model.device, model.dtype))
    return float(arithmetic + _SECONDS_PER_BLOCK * depth(model.config) * sum(each.steps for each in work))


def rate(device: "torch.device", dtype: str) -> float:
    """Operations a second, in one matrix product."""
    import torch

    side, times = 512 if device.type == "cpu" else 4096, []
    square = torch.ones(side, side, dtype=getattr(torch, dtype), device=device)
    for _ in range(4):
        started = time.perf_counter()
        float((square @ square)[0, 0])
        times.append(time.perf_counter() - started)
    return 2 * side**3 / min(times)
