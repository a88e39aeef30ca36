"""The most memory that an audit will take, from its plan alone."""

from remnant.core.records import Panel
from remnant.core.results.audit import MemoryForecast
from remnant.models.backend import Model, has_checkpoint
from remnant.privacy.audit.plan import Plan


def audit_memory(plan: Plan, models: Panel[Model]) -> MemoryForecast | None:
    """None unless some language model runs on this machine."""
    local = [model for _, model in models.named() if has_checkpoint(model)]
    if not local:
        return None
    from remnant.models.local import memory

    jobs: list[memory.Job] = ["asking", "editing"] if plan.targets.tuning else ["asking"]
    if (tuning := plan.targets.tuning) and any(attack.tunes for attack in plan.attacks.values()):
        jobs.append("lora" if tuning.lora else "full")
    return memory.forecast(local, jobs, plan.data.forget.requests)
