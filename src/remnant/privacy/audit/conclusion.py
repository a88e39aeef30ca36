"""From an audit's evidence to its sealed result, on disk."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from remnant.core.hashing import Secret
from remnant.core.notes import Notes
from remnant.core.records import Evidence
from remnant.core.results.audit import Result, Transcript
from remnant.core.settings import AuditSettings
from remnant.privacy.audit.anonymity import pseudonyms
from remnant.privacy.audit.changes import changes_since, earlier_result
from remnant.privacy.audit.provenance import seal, subject_hash
from remnant.reporting.audit import write_outputs
from remnant.verdict.decide import decide


def conclude(
    evidence: Evidence,
    settings: AuditSettings,
    notes: Notes,
    provenance: dict[str, Any],
    secret: Secret,
    transcripts: Sequence[Transcript] = (),
) -> Result:
    out, warnings = Path(settings.out).expanduser(), notes.warnings
    provenance = provenance | {
        "anonymous": settings.is_anonymous,
        "subjects": [subject_hash(name, secret) for name in evidence.forget.subjects],
    }
    # Relative to the result, so that a project can be moved whole. On Windows there is no such path across drives.
    with suppress(ValueError):
        provenance["working_folder"] = os.path.relpath(Path.cwd(), out.resolve())
    if settings.is_anonymous:
        names = pseudonyms(settings, evidence.forget.subjects)
        evidence, provenance = names.in_evidence(evidence), names.in_provenance(provenance)
        warnings = names.in_reasons(warnings)
    result = decide(evidence)
    result = result.model_copy(
        update={"warnings": warnings + result.warnings, "transcripts": list(transcripts), "provenance": provenance}
    )
    if earlier := earlier_result(settings, secret):
        result = result.model_copy(update={"changes": changes_since(earlier, result, secret)})
    result = result.model_copy(update={"provenance": provenance | {"seal": seal(result.model_dump(), secret)}})
    write_outputs(result, out)
    return result
