"""--since: what differs between an earlier result and this one."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from remnant.core.errors import InputError
from remnant.core.hashing import Secret
from remnant.core.results.audit import Changes, Result, SubjectChange
from remnant.core.settings import RUN_ONLY, AuditSettings, RuntimeSettings
from remnant.privacy.audit.provenance import data_differences, model_differences, subject_hash
from remnant.reporting.audit import RESULT_FILE, load_result

# Models and files are compared by content, not by name.
_NOT_COMPARED = RUN_ONLY | {"candidate", "original", "references", "base", "forget", "retain", "holdout", "derived"}
_NOT_COMPARED |= {"data", "show_text"} | RuntimeSettings.model_fields.keys() - {"system_prompt", "prompt_template"}


def earlier_result(settings: AuditSettings, secret: Secret) -> Result | None:
    if settings.since is None:
        return None
    path, out = Path(settings.since).expanduser(), Path(settings.out).expanduser()
    earlier = load_result(path)
    if path.resolve() in (out.resolve(), out.resolve() / RESULT_FILE):
        raise InputError(f"This audit would replace {path}, which it is to be compared with. Choose another --out.")
    if _is_anonymous(earlier) and earlier.provenance.get("secret") != secret.name:
        raise InputError(
            f"{path} is anonymous and was made under another secret, so its subjects cannot be matched with these. "
            "Set REMNANT_SECRET to that secret, or leave out --since."
        )
    return earlier


def changes_since(earlier: Result, result: Result, secret: Secret) -> Changes:
    """Subjects are matched by the hashes of their names, since numbers move when requests are added."""
    same_secret = earlier.provenance.get("secret") == secret.name
    hashes = earlier.provenance.get("subjects") if same_secret else None
    hashes = hashes or [subject_hash(each.subject, secret) for each in earlier.subjects]
    before = {key: (number, each) for number, (key, each) in enumerate(zip(hashes, earlier.subjects, strict=True), 1)}
    old_rows, new_rows = (_data(each).get("forget", {}).get("by_subject", {}) for each in (earlier, result))
    subjects = []
    for key, now in zip(result.provenance["subjects"], result.subjects, strict=True):
        _, was = before.pop(key, (0, None))
        rows_changed = old_rows.get(key, new_rows.get(key)) != new_rows.get(key)
        if was is None or was.status != now.status or rows_changed:
            subjects.append(
                SubjectChange(
                    subject=now.subject,
                    before=None if was is None else was.status,
                    after=now.status,
                    rows_changed=rows_changed,
                )
            )
    for number, was in before.values():
        # An earlier name must not come back into an anonymous result, nor an earlier number pass for one of today's.
        keep = not _is_anonymous(result) or (_is_anonymous(earlier) and was.subject != f"subject {number}")
        subjects.append(SubjectChange(subject=was.subject if keep else f"earlier subject {number}", before=was.status))
    return Changes(
        created=earlier.provenance.get("created"),
        claim=earlier.claim,
        verdict=earlier.verdict,
        residual=earlier.residual,
        inputs=_inputs(earlier, result, same_secret=same_secret),
        subjects=subjects,
    )


def _inputs(earlier: Result, result: Result, *, same_secret: bool) -> list[str]:
    found = _compared(_models(earlier), _models(result), model_differences)
    unknown = ["hashed under another secret, so it cannot be compared"]
    found += _compared(_data(earlier), _data(result), data_differences if same_secret else lambda *_: unknown)
    old, new = (each.provenance.get("settings", {}) for each in (earlier, result))
    if settings := [name for name in new if name not in _NOT_COMPARED and old.get(name, new[name]) != new[name]]:
        found.append(f"settings: other {', '.join(settings)}")
    return found


def _compared(old: dict[str, Any], new: dict[str, Any], differences: Callable[[Any, Any], list[str]]) -> list[str]:
    found = {
        name: ["added"] if name not in old else ["left out"] if name not in new else differences(old[name], new[name])
        for name in old | new
    }
    return [f"{name}: {', '.join(what)}" for name, what in found.items() if what]


def _models(result: Result) -> dict[str, Any]:
    return {model["role"]: model for model in result.provenance.get("models", [])}


def _data(result: Result) -> dict[str, Any]:
    return result.provenance.get("data", {})


def _is_anonymous(result: Result) -> bool:
    return bool(result.provenance.get("anonymous"))
