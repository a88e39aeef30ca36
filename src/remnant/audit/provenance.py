"""What a result was made from, without any of the rows' text."""

from dataclasses import asdict
from typing import Any

from remnant.audit.gathering import Gathered
from remnant.config import AuditSettings
from remnant.hashing import Secret
from remnant.models.description import describe, environment
from remnant.probes.logs import Log


def provenance(settings: AuditSettings, gathered: Gathered, secret: Secret) -> dict[str, Any]:
    recorded = settings.model_dump()
    if settings.system_prompt and not settings.show_text:
        # A system prompt that tells a model what to withhold may quote it.
        recorded["system_prompt"] = f"keyed hash {secret.hash(settings.system_prompt).hex()}"
    plan = gathered.plan
    return environment() | {
        "seed": settings.seed,
        "settings": recorded,
        "relearning": plan.tuning and asdict(plan.tuning),
        "secret": secret.name,
        "models": [
            {"role": role, "source": model.source}
            | describe(model.path if isinstance(model, Log) else model, secret)
            | ({"provenance": gathered.lineages[model.source]} if role.startswith("reference") else {})
            for role, model in gathered.models.named()
        ],
        "data": {
            name: {
                "file": getattr(settings, name) or rows[0].where.rpartition(", ")[0],
                "rows": len(rows),
                "keyed_hash": secret.hash([(row.subject, row.question, row.answers) for row in rows]).hex(),
            }
            for name, rows in plan.data.rows.items()
        },
        "prompts": {name: len(attempts) for name, attempts in plan.attempts.items()},
    }
