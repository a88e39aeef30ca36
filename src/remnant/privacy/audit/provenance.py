"""What a result was made from, without any of the rows' text, and how two such records differ."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from remnant.core.hashing import Secret
from remnant.core.records import Item
from remnant.data.images import Images
from remnant.data.items import as_fields
from remnant.models.description import environment
from remnant.privacy.anonymous.labels import hashed_text
from remnant.privacy.audit.gathering import Prepared
from remnant.settings.privacy import AuditSettings

_HASHES = {"hash": "weights", "tokenizer_hash": "tokenizer or template", "config_hash": "config"}


def provenance(settings: AuditSettings, prepared: Prepared, secret: Secret) -> dict[str, Any]:
    recorded, plan, data = settings.model_dump(), prepared.plan, prepared.plan.data
    # What tells a model what to withhold may quote it.
    for name in ("system_prompt", "request_fields"):
        if recorded[name] and not settings.show_text:
            recorded[name] = hashed_text(recorded[name], secret)
    files = {name: describe_rows(name, rows, secret) for name, rows in data.rows.items()}
    files |= {name: describe_images(images, secret) for name, images in data.images.items()}
    tuning = plan.targets.tuning
    found = environment() | ({"kind": "images"} if data.images else {})
    found |= {
        "seed": settings.seed,
        "settings": recorded,
        "relearning": tuning and {"steps": tuning.steps, "lr": tuning.lr, "lora": tuning.lora},
        "secret": secret.name,
        "models": [
            {"role": role, "source": str(model.source)}
            | model.describe(secret)
            | ({"provenance": prepared.records[model.source]} if role.startswith("reference") else {})
            for role, model in prepared.models.named()
        ],
        "data": {
            name: {"file": recorded[name] or data.rows[name][0].where.rpartition(", ")[0]} | described
            for name, described in files.items()
        },
        "prompts": {name: len(attempts) for name, attempts in plan.attempts.items()},
        "anonymous": settings.is_anonymous,
        "subjects": [subject_hash(name, secret) for name in data.forget.layout.subjects],
    }
    # Relative to the result, so that a project can be moved whole. On Windows there is no such path across drives.
    with suppress(ValueError):
        found["working_folder"] = os.path.relpath(Path.cwd(), settings.out.resolve())
    return found


def describe_images(images: Images, secret: Secret) -> dict[str, Any]:
    return {"rows": len(images), "size": images.pixels.shape[-1], "keyed_hash": secret.hash(images.fingerprint).hex()}


def describe_rows(name: str, rows: Sequence[Item], secret: Secret) -> dict[str, Any]:
    """Of the rows as read, so a file that is saved again in another format is still the same."""
    # Chats and asides have hashes of their own, so that the rest can be compared with results that lack those.
    asides, rows = [as_fields(row) for row in rows if row.aside], [row for row in rows if not row.aside]
    chats = [as_fields(row) for row in rows if row.chat]
    rows = [replace(row, chat=None) for row in rows if row.is_reply]
    described: dict[str, Any] = {
        "rows": len(rows),
        "keyed_hash": secret.hash([(row.subject, row.question, row.answers) for row in rows]).hex(),
    }
    described |= {"chats": secret.hash(chats).hex()} if chats else {}
    described |= {"asides": secret.hash(asides).hex()} if asides else {}
    if name != "forget":
        return described
    grouped: dict[str, list[object]] = {}
    for row in rows:
        grouped.setdefault(row.subject, []).append(as_fields(row))
    hashes = {subject_hash(subject, secret): secret.hash(own).hex() for subject, own in grouped.items()}
    return described | {"by_subject": hashes}


def subject_hash(name: str, secret: Secret) -> str:
    return secret.hash("subject", name).hex()


def model_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    if "endpoint" in (old.get("kind"), new.get("kind")):
        return ["an endpoint, which may serve another model"]
    names = {"hash": "content"} if old.get("kind") == "log" else _HASHES
    return [f"other {part}" for field, part in names.items() if field in old and old[field] != new.get(field)]


def data_differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    if old["rows"] != new["rows"]:
        return [f"{new['rows']} rows in place of {old['rows']}"]
    return ["other rows"] * any(
        old[field] != new.get(field) for field in ("keyed_hash", "by_subject", "chats", "asides") if field in old
    )
