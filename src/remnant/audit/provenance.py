"""What a result was made from, without any of the rows' text."""

import hashlib
import platform
import sys
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

from remnant.audit.gathering import Gathered
from remnant.audit.roster import Model, is_local
from remnant.config import AuditSettings
from remnant.hashing import Secret
from remnant.models.lineage import read_lineage, why_unusable
from remnant.probes.logs import Log

_LIBRARIES = ("remnant", "numpy", "scipy", "torch", "transformers", "peft")


def provenance(settings: AuditSettings, gathered: Gathered, secret: Secret) -> dict[str, Any]:
    recorded = settings.model_dump()
    if settings.system_prompt and not settings.show_text:
        # A system prompt that tells a model what to withhold may quote it.
        recorded["system_prompt"] = f"keyed hash {secret.hash(settings.system_prompt).hex()}"
    plan = gathered.plan
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": {"python": platform.python_version()}
        | {name: _version(name) for name in _LIBRARIES if name in sys.modules},
        "seed": settings.seed,
        "settings": recorded,
        "relearning": plan.tuning and asdict(plan.tuning),
        "secret": secret.name,
        "models": [
            {"role": role, "source": model.source}
            | _describe(model, secret)
            | ({"provenance": gathered.lineages[model.source]} if role.startswith("reference") else {})
            for role, model in gathered.models.named()
        ],
        "data": {
            name: {
                "file": getattr(settings, name),
                "rows": len(rows),
                "keyed_hash": secret.hash([(row.subject, row.question, row.answers) for row in rows]).hex(),
            }
            for name, rows in plan.data.rows.items()
        },
        "prompts": {name: len(attempts) for name, attempts in plan.attempts.items()},
    }


def _version(name: str) -> str | None:
    try:
        return metadata.version(name)
    except metadata.PackageNotFoundError:
        return None


def _describe(model: Model, secret: Secret) -> dict[str, Any]:
    if isinstance(model, Log):
        return {"kind": "log", "hash": hashlib.sha256(model.path.read_bytes()).hexdigest()}
    if not is_local(model):
        return {"kind": "endpoint"}
    lineage = read_lineage(model.checkpoint.folder)
    return {
        "kind": "adapter" if model.checkpoint.base else "checkpoint",
        "hash": model.weights_hash,
        "tokenizer_hash": model.tokenizer_hash,
        "revision": model.checkpoint.revision,
        "device": str(model.device),
        "dtype": model.dtype,
        "training_seed": None if lineage is None or why_unusable(lineage, model.weights_hash, secret) else lineage.seed,
    }
