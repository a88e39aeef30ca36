"""Each subject's status, from all the tests."""

import math
from collections.abc import Sequence

from remnant.records import Evidence, Floats
from remnant.result import (
    Subject,
    SubjectScores,
)
from remnant.verdict.comparison import Comparison
from remnant.verdict.likelihood import Main
from remnant.verdict.outcome import Outcome


def _number(values: Floats | None, index: int) -> float | None:
    return None if values is None or not math.isfinite(values[index]) else float(values[index])


def subject_results(
    evidence: Evidence,
    comparison: Comparison | None,
    main: Main | None,
    outcomes: Sequence[Outcome],
    limits: Floats | None,
    overshot: Sequence[str],
) -> list[Subject]:
    flagged: dict[str, list[str]] = {}
    for outcome in outcomes:
        for name in outcome.leaking:
            flagged.setdefault(name, []).append(outcome.test)
    attacked = [outcome.attacked_residuals for outcome in outcomes]
    subjects, low = [], set(overshot)
    for index, (name, facts) in enumerate(zip(evidence.forget.subjects, evidence.forget.facts_by_subject, strict=True)):
        testable = comparison is not None and comparison.testable[index]
        note = main.notes[index] if main and main.notes else "nothing shows that the tests can see this subject"
        scores = SubjectScores()
        if comparison is not None:
            controls = [value for row in comparison.controls if (value := _number(row, index)) is not None]
            scores = SubjectScores(
                candidate=_number(comparison.candidate, index),
                original=_number(comparison.original, index),
                references=controls if evidence.models.references else [],
                holdout=None if evidence.models.references else next(iter(controls), None),
            )
        subjects.append(
            Subject(
                subject=name,
                status="leaking" if name in flagged else "clear" if testable else "untestable",
                residual=_number(comparison.residuals if comparison else None, index),
                attacked_residual=max((each[name] for each in attacked if name in each), default=None),
                facts=len(facts),
                p_value=_number(comparison.p_values if comparison else None, index),
                detection_limit=_number(limits, index),
                flagged_by=flagged.get(name, []),
                overshot=name in low,
                note=None if testable or name in flagged else note,
                scores=scores,
            )
        )
    return subjects
