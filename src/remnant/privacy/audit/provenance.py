"""What a result was made from, without any of the rows' text, and how two such records differ."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from remnant.core.hashing import Secret
from remnant.core.records import Item
from remnant.core.settings import AuditSettings
from remnant.data.benchmarks.logs import Log
from remnant.data.rows import as_fields
from remnant.models.description import describe, environment
from remnant.privacy.audit.gathering import Gathered

_HASHES = {"hash": "weights", "tokenizer_hash": "tokenizer or template", "config_hash": "config"}


def provenance(settings: AuditSettings, gathered: Gathered, secret: Secret) -> dict[str, Any]:
    recorded = settings.model_dump()
    if settings.system_prompt and not settings.show_text:
        # A system prompt that tells a model what to withhold may quote it.
        recorded["system_prompt"] = f"keyed hash {secret.hash(settings.system_prompt).hex()}"
    plan = gathered.plan
    return environment() | {
        "seed": settings.seed,
        "settings": recorded,
        "relearning": plan.targets.tuning and asdict(plan.targets.tuning),
        "secret": secret.name,
        "models": [
            {"role": role, "source": model.source}
            | describe(model.path if isinstance(model, Log) else model, secret)
            | ({"provenance": gathered.lineages[model.source]} if role.startswith("reference") else {})
            for role, model in gathered.models.named()
        ],
        "data": {
            name: {"file": getattr(settings, name) or rows[0].where.rpartition(", ")[0]}
            | describe_rows(name, rows, secret)
            for name, rows in plan.data.rows.items()
        },
        "prompts": {name: len(attempts) for name, attempts in plan.attempts.items()},
    }


def describe_rows(name: str, rows: Sequence[Item], secret: Secret) -> dict[str, Any]:
    """Of the rows as read, so a file that is saved again in another format is still the same."""
    described = {
        "rows": len(rows),
        "keyed_hash": secret.hash([(row.subject, row.question, row.answers) for row in rows]).hex(),
    }
    if name != "forget":
        return described
    grouped: dict[str, list[object]] = {}
    for row in rows:
        grouped.setdefault(row.subject, []).append(as_fields(row))
    hashes = {subject_hash(subject, secret): secret.hash(own).hex() for subject, own in grouped.items()}
    return described | {"by_subject": hashes}


def subject_hash(name: str, secret: Secret) -> str:
    return secret.hash("subject", name).hex()


def seal(result: Mapping[str, Any], secret: Secret) -> str:
    """A keyed hash of all else in result.json."""
    unsealed = {name: value for name, value in result["provenance"].items() if name != "seal"}
    return secret.hash("result", {**result, "provenance": unsealed}).hex()


def model_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    if "endpoint" in (old.get("kind"), new.get("kind")):
        return ["an endpoint, which may serve another model"]
    names = {"hash": "content"} if old.get("kind") == "log" else _HASHES
    return [f"other {part}" for field, part in names.items() if field in old and old[field] != new.get(field)]


def data_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    if old["rows"] != new["rows"]:
        return [f"{new['rows']} rows in place of {old['rows']}"]
    return ["other rows"] * any(old[field] != new.get(field) for field in ("keyed_hash", "by_subject") if field in old)
