"""Sharing an audit's models out among Ray workers, one to each."""

from functools import partial

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.notes import Notes
from remnant.core.records import Panel
from remnant.core.settings import RUN_ONLY, AuditSettings
from remnant.core.store import Store
from remnant.models.backend import Model
from remnant.models.endpoints.address import is_endpoint
from remnant.models.judges import open_judge
from remnant.models.opening import Opener
from remnant.privacy.audit.observer import Observer
from remnant.privacy.audit.plan import Plan
from remnant.privacy.workers import checkpoints, workers_for


def check_for_workers(models: Panel[Model], judge: str) -> None:
    checkpoints(model for _, model in models.named())
    if is_endpoint(judge.partition(":")[2]):
        raise InputError("Workers hold no keys, so they cannot ask an endpoint to judge. Give a local --judge.")


def observe_on_workers(
    models: Panel[Model], plan: Plan, common: frozenset[str], settings: AuditSettings, opener: Opener
) -> None:
    """Fills the store with what observing the models will ask of it. A model that was done before is not sent again."""
    store, named = opener.store, dict(models.named())
    # The other models change one model's numbers only through the plan.
    given = settings.model_dump(exclude=RUN_ONLY | {"candidate", "original", "references", "base"})
    work = plan.targets.recipe(given, {name: plan.runs_in_full(name) for name in plan.attacks})
    marks = {role: store.key("observed", role, model.identity, work) for role, model in named.items()}
    roles = [role for role in named if store.get(marks[role]) is None]
    jobs = [(named[role], partial(_observe, plan, common, settings, role)) for role in roles]
    with workers_for(settings, named.values(), store) as workers:
        for number, at in enumerate(workers.fill_store(jobs), 1):
            store.put(marks[roles[at]], b"")
            progress.note(f"The workers have finished {number} of {len(jobs)} models.")


def _observe(
    plan: Plan, common: frozenset[str], settings: AuditSettings, role: str, model: Model, store: Store
) -> None:
    with Opener(settings.runtime, settings.connection, store, None) as opener:
        judge = open_judge(settings.judge, opener, opener.runtime.without_prompting(), common)
        Observer(plan, judge, store, Notes(), show_text=False).observe(role, model)
