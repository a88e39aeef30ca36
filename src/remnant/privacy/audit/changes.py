"""--since: what differs between an earlier result and this one."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from remnant.core.errors import InputError
from remnant.core.hashing import Secret
from remnant.core.results.audit import Changes, Result, Subject, SubjectChange
from remnant.privacy.anonymous.labels import is_same_setting
from remnant.privacy.audit.provenance import data_differences, model_differences, subject_hash
from remnant.reporting.audit import AUDIT, load_result
from remnant.settings.privacy import RUN_ONLY
from remnant.settings.shared import RuntimeSettings

Provenance = dict[str, Any]

# Models and files are compared by content, not by name.
_NOT_COMPARED = RUN_ONLY | {"candidate", "original", "references", "base", "forget", "retain", "holdout", "derived"}
_NOT_COMPARED |= {"data", "show_text"} | RuntimeSettings.model_fields.keys() - {"system_prompt", "prompt_template"}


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
