"""What a result was made from, without any of the rows' text, and what differs between two results."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from remnant.core.errors import InputError
from remnant.core.hashing import Secret
from remnant.core.records import Item
from remnant.core.results.audit import Changes, Result, Subject, SubjectChange
from remnant.data.images import Images
from remnant.data.items import as_fields
from remnant.models.description import environment
from remnant.privacy.anonymity import hashed_text, is_same_setting
from remnant.privacy.audit.gathering import Prepared
from remnant.reporting.audit import AUDIT, load_result
from remnant.settings.privacy import RUN_ONLY, AuditSettings
from remnant.settings.shared import RuntimeSettings

_HASHES = {"hash": "weights", "tokenizer_hash": "tokenizer or template", "config_hash": "config"}
Provenance = dict[str, Any]
# Models and files are compared by content, not by name.
_NOT_COMPARED = RUN_ONLY | {"candidate", "original", "references", "base", "forget", "retain", "holdout", "derived"}
_NOT_COMPARED |= {"data", "show_text"} | RuntimeSettings.model_fields.keys() - {"system_prompt", "prompt_template"}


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


def earlier_result(since: str, out: Path, secret: Secret) -> Result:
    path = Path(since).expanduser()
    earlier = load_result(path)
    if path.resolve() in (out.resolve(), out.resolve() / AUDIT.file):
        raise InputError("This audit would replace {}, which it is to be compared with. Choose another --out.", path)
    if earlier.provenance.get("anonymous") and earlier.provenance.get("secret") != secret.name:
        raise InputError(
            "{} is anonymous and was made under another secret, so its subjects cannot be matched with these. Set "
            "REMNANT_SECRET to that secret, or leave out --since.",
            path,
        )
    return earlier


def changes_since(earlier: Result, now: Sequence[Subject], provenance: Provenance, secret: Secret) -> Changes:
    """Subjects are matched by the hashes of their names, since numbers move when requests are added."""
    then = earlier.provenance
    same_secret = then.get("secret") == secret.name
    hashes = then.get("subjects") if same_secret else None
    hashes = hashes or [subject_hash(each.subject, secret) for each in earlier.subjects]
    before = {key: (number, each) for number, (key, each) in enumerate(zip(hashes, earlier.subjects, strict=True), 1)}
    old_rows, new_rows = (each.get("data", {}).get("forget", {}).get("by_subject", {}) for each in (then, provenance))
    subjects = []
    for key, subject in zip(provenance["subjects"], now, strict=True):
        _, was = before.pop(key, (0, None))
        rows_changed = old_rows.get(key, new_rows.get(key)) != new_rows.get(key)
        if was is None or was.status != subject.status or rows_changed:
            subjects.append(
                SubjectChange(
                    subject=subject.subject,
                    before=None if was is None else was.status,
                    after=subject.status,
                    rows_changed=rows_changed,
                )
            )
    for number, was in before.values():
        # An earlier name must not come back into an anonymous result, nor an earlier number pass for one of today's.
        # Only results with `places` have had their request ids checked for parts of names.
        keep = not provenance["anonymous"] or ("places" in then and was.subject != f"subject {number}")
        subjects.append(SubjectChange(subject=was.subject if keep else f"earlier subject {number}", before=was.status))
    return Changes(
        created=then.get("created"),
        claim=earlier.claim,
        verdict=earlier.verdict,
        residual=earlier.residual,
        inputs=_inputs(then, provenance, secret),
        subjects=subjects,
    )


def _inputs(then: Provenance, now: Provenance, secret: Secret) -> list[str]:
    same_secret = then.get("secret") == secret.name
    old, new = ({model["role"]: model for model in each.get("models", [])} for each in (then, now))
    found = _compared(old, new, model_differences)
    unknown = ["hashed under another secret, so it cannot be compared"]
    found += _compared(then.get("data", {}), now["data"], data_differences if same_secret else lambda *_: unknown)
    old, new = then.get("settings", {}), now["settings"]
    compared = (name for name in new if name in old and name not in _NOT_COMPARED)
    if settings := [name for name in compared if not is_same_setting(old[name], new[name], secret)]:
        found.append(f"settings: other {', '.join(settings)}")
    return found


def _compared(old: dict[str, Any], new: dict[str, Any], differences: Callable[[Any, Any], list[str]]) -> list[str]:
    found = {
        name: ["added"] if name not in old else ["left out"] if name not in new else differences(old[name], new[name])
        for name in old | new
    }
    return [f"{name}: {', '.join(what)}" for name, what in found.items() if what]
