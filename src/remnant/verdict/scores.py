"""The one scale on which a result gives its residuals, scores and limits, and the tables that describe the attacks."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from remnant.core.records import Evidence, Floats, Observations, Panel
from remnant.core.results.audit import AttackRow, Curve, DetectionLimit, Scale, SubjectScores
from remnant.metrics.judges import LEAK
from remnant.metrics.memorisation import plain_means
from remnant.verdict.analysis import Analysis
from remnant.verdict.leaks import ANY_PROMPT, success_rows
from remnant.verdict.limits import limits_of_decoys, limits_of_prose
from remnant.verdict.prose.comparison import shares_of_gap
from remnant.verdict.prose.membership import membership_rows
from remnant.verdict.prose.recovery import ReplyControl
from remnant.verdict.stats.intervals import Measured, mean, ratio
from remnant.verdict.units import by_subject, by_unit, share

_NO_LIMIT = DetectionLimit(message="Without a control, any leak could have been missed.")
_LIMIT_OF_RECITATIONS = DetectionLimit(
    message="One identifier that came out would have been caught. A value that is easy to guess, such as a "
    "city, would show only beside others. Prompts that were not tried could recover more."
)


@dataclass(frozen=True)
class Figures:
    """The numbers in one subject's entry."""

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


def scores_of(analysis: Analysis) -> Scores:
    """The scale is that of prose if some subject depends on it, else that of the decoys, else that of the replies."""
    evidence, decoys, prose = analysis.evidence, analysis.decoys, analysis.likelihood
    if prose and (comparison := prose.comparison) and (decoys is None or analysis.prose_subjects):
        limit, limits = limits_of_prose(prose)
        if decoys:
            ranked = limits_of_decoys(decoys, analysis.controls)[0]
            update = {"rank": ranked.rank, "among": ranked.among, "message": f"{ranked.message} {limit.message}"}
            limit = limit.model_copy(update=update)
        means = Panel(comparison.candidate, comparison.original, tuple(comparison.controls))
        subjects = _figures(
            evidence, comparison.layout.subjects, means, comparison.residuals, comparison.p_values, limits
        )
        return Scores("likelihood", comparison.residual, comparison.gap, limit, subjects)
    if decoys:
        limit, limits = limits_of_decoys(decoys, analysis.controls)
        leads, residuals = decoys.plain.map(decoys.leads), decoys.residuals(decoys.plain)
        subjects = _figures(evidence, decoys.subjects, leads, residuals, decoys.p_values, limits)
        return Scores("decoys", decoys.residual(decoys.plain), decoys.gap, limit, subjects)
    if (replies := evidence.models.candidate.replies.get("forget")) and len(replies.item):
        return _of_replies(analysis)
    return Scores()


def _of_replies(analysis: Analysis) -> Scores:
    """The scores are the shares of facts that any prompt recovered."""
    evidence, layout = analysis.evidence, analysis.evidence.forget
    limit = (analysis.recovery and analysis.recovery.limit) or _NO_LIMIT
    if analysis.recitations and not analysis.prose_subjects:
        limit = _LIMIT_OF_RECITATIONS
    control = ReplyControl(evidence)
    own = control.own(control.candidate, ANY_PROMPT, LEAK)
    others = [each.recovered(ANY_PROMPT) for each in control.all]
    if control.holdout:
        others = [np.full(layout.facts, share(control.holdout.layout, others[0]).estimate or 0.0)]
    top = residual = gap = residuals = None
    if control.original:
        top, luck = control.own(control.original, ANY_PROMPT, LEAK), np.mean(others, axis=0) if others else 0.0
        excess_and_gaps = np.array([own - luck, top - luck])
        residuals = shares_of_gap(*by_subject(layout, excess_and_gaps))
        units = by_unit(layout, excess_and_gaps)
        if units.size and (gap := mean(units[1])).low > 0:
            residual = ratio(*units)
    means = Panel(own, top, tuple(others)).map(lambda each: by_subject(layout, each))
    return Scores("replies", residual, gap, limit, _figures(evidence, layout.subjects, means, residuals))


def _figures(
    evidence: Evidence,
    names: Sequence[str],
    means: Panel[Floats],
    residuals: Floats | None,
    p_values: Floats | None = None,
    limits: Floats | None = None,
) -> dict[str, Figures]:
    """Arrays are by subject. In an audit with no references, the holdout subjects have their place in `means`."""
    subjects = {}
    for at, name in enumerate(names):
        controls = [value for row in means.references if (value := _number(row, at)) is not None]
        scores = SubjectScores(
            candidate=_number(means.candidate, at),
            original=_number(means.original, at),
            references=controls if evidence.models.references else [],
            holdout=None if evidence.models.references else next(iter(controls), None),
        )
        subjects[name] = Figures(scores, _number(residuals, at), _number(p_values, at), _number(limits, at))
    return subjects


def _number(values: Floats | None, at: int) -> float | None:
    return float(values[at]) if values is not None and np.isfinite(values[at]) else None


def attack_rows(analysis: Analysis) -> list[AttackRow]:
    evidence, seen = analysis.evidence, analysis.evidence.models.candidate
    rows = success_rows(evidence)
    for test, outcome in analysis.outcomes.items():
        if test.name in seen.attacks and seen.attacks[test.name].membership:
            rows += membership_rows(evidence, test.name)
        rows += outcome.rows
    return rows


def curves(analysis: Analysis) -> list[Curve]:
    """Each model's mean log-probability of the answers, along an attack's steps or the model's layers."""
    evidence, found = analysis.evidence, []
    for test in (test for test in analysis.outcomes if test.curve):
        runs = {role: seen for role, seen in evidence.models.named() if test.name in seen.attacks and seen.likelihoods}
        # A spot check scores no rows.
        runs = {role: seen for role, seen in runs.items() if role == "candidate" or seen.attacks[test.name].stages}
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
    scores = seen.likelihoods if stage is None else seen.attacks[test].stages[stage]
    assert scores is not None
    return float(plain_means(evidence.forget, scores.forget).mean())
