"""The one scale on which a result gives its residuals, scores and limits, and the tables that describe the attacks."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from remnant.core.records import Evidence, Floats, Likelihoods, Observations
from remnant.core.results.audit import AttackRow, Curve, DetectionLimit, Scale, SubjectScores
from remnant.metrics.signal import plain_means
from remnant.verdict.examination import Examination
from remnant.verdict.leaks import success_rows
from remnant.verdict.limits import limits_of_decoys, limits_of_prose
from remnant.verdict.prose.comparison import Comparison
from remnant.verdict.prose.membership import membership_rows
from remnant.verdict.prose.recovery import shares_recovered
from remnant.verdict.stats.intervals import Measured

_NO_LIMIT = DetectionLimit(message="Without a control, any leak could have been missed.")


@dataclass(frozen=True)
class Figures:
    """Of one subject."""

    scores: SubjectScores = field(default_factory=SubjectScores)
    residual: float | None = None
    p_value: float | None = None
    detection_limit: float | None = None


@dataclass(frozen=True)
class Scores:
    scale: Scale | None = None
    residual: Measured | None = None
    gap: Measured | None = None
    limit: DetectionLimit = _NO_LIMIT
    subjects: dict[str, Figures] = field(default_factory=dict)


def scores_of(exam: Examination) -> Scores:
    """Prose's scale where some subject depends on it, else the decoys', else that of the replies."""
    evidence, control, main = exam.evidence, exam.decoys, exam.main
    if main and main.comparison and (control is None or (exam.prose and exam.prose.needed)):
        limit, limits = limits_of_prose(main)
        if control is not None:
            ranked = limits_of_decoys(control, exam.controls)[0]
            update = {"rank": ranked.rank, "among": ranked.among, "message": f"{ranked.message} {limit.message}"}
            limit = limit.model_copy(update=update)
        return _of_comparison("likelihood", evidence, main.comparison, limit, limits)
    if control is not None:
        limit, limits = limits_of_decoys(control, exam.controls)
        leads, residuals = control.plain.map(control.leads), control.residuals(control.plain)
        subjects = {
            name: Figures(
                SubjectScores(
                    candidate=_number(leads.candidate, at),
                    original=_number(leads.original, at),
                    references=_numbers(leads.references, at),
                ),
                _number(residuals, at),
                _number(control.p_values, at),
                _number(limits, at),
            )
            for at, name in enumerate(control.subjects)
        }
        return Scores("decoys", control.residual(control.plain), control.gap, limit, subjects)
    if not len(getattr(evidence.models.candidate.replies.get("forget"), "item", ())):
        return Scores()
    limit = (exam.recovery and exam.recovery.limit) or _NO_LIMIT
    if exam.recitations and not (exam.prose and exam.prose.needed):
        limit = DetectionLimit(
            message="One identifier that came out would have been caught. A value that is easy to guess, such as a "
            "city, would show only beside others. Prompts that were not tried could recover more."
        )
    return _of_comparison("replies", evidence, shares_recovered(evidence), limit, None)


def _of_comparison(
    scale: Scale, evidence: Evidence, comparison: Comparison, limit: DetectionLimit, limits: Floats | None
) -> Scores:
    subjects = {}
    for at, name in enumerate(comparison.layout.subjects):
        controls = _numbers(comparison.controls, at)
        scores = SubjectScores(
            candidate=_number(comparison.candidate, at),
            original=_number(comparison.original, at),
            references=controls if evidence.models.references else [],
            holdout=None if evidence.models.references else next(iter(controls), None),
        )
        subjects[name] = Figures(
            scores, *(_number(each, at) for each in (comparison.residuals, comparison.p_values, limits))
        )
    return Scores(scale, comparison.residual, comparison.gap, limit, subjects)


def _number(values: Floats | None, at: int) -> float | None:
    return float(values[at]) if values is not None and np.isfinite(values[at]) else None


def _numbers(rows: Iterable[Floats], at: int) -> list[float]:
    return [value for row in rows if (value := _number(row, at)) is not None]


def attack_rows(exam: Examination) -> list[AttackRow]:
    evidence, seen = exam.evidence, exam.evidence.models.candidate
    rows = success_rows(evidence) if "forget" in seen.replies else []
    for test, outcome in exam.outcomes.items():
        if test.name in seen.attacks and seen.attacks[test.name].membership:
            rows += membership_rows(evidence, test.name)
        rows += outcome.rows
    return rows


def curves(exam: Examination) -> list[Curve]:
    """Each model's mean log-probability of the answers, along an attack's steps or the model's layers."""
    evidence, found = exam.evidence, []
    for test in (test for test in exam.outcomes if test.curve):
        runs = {role: seen for role, seen in evidence.models.named() if test.name in seen.attacks and seen.likelihoods}
        stages = [
            stage
            for stage in runs["candidate"].attacks[test.name].stages
            if all(stage in seen.attacks[test.name].stages for seen in runs.values())
        ]
        kinds: dict[str, dict[int, str | None]] = {}
        for stage in stages:
            kind, _, place = stage.rpartition(" ")
            kinds.setdefault(f"{kind} {test.name}".strip(), {})[int(place)] = stage
        for name, places in kinds.items():
            # The model as it is stands before the first step, and after the last inner layer.
            places = {0: None, **places} if test.curve == "steps" else {**places, max(places) + 1: None}
            means = {
                role: [_mean(evidence, seen, test.name, stage) for stage in places.values()]
                for role, seen in runs.items()
            }
            found.append(Curve(name=name, axis=test.curve or "", stages=list(places), models=means))
    return found


def _mean(evidence: Evidence, seen: Observations, test: str, stage: str | None) -> float:
    scores: Likelihoods | None = seen.likelihoods if stage is None else seen.attacks[test].stages[stage]
    assert scores is not None
    return float(plain_means(evidence.forget, scores.forget).mean())
