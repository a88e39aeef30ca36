"""Weight attacks and derived knowledge: the main comparison again, on the scores after each."""

from dataclasses import dataclass

import numpy as np

from remnant.records import SEALED, AttackRun, Evidence, Panel
from remnant.result import AttackRow, Curve, Estimate
from remnant.verdict.budget import TESTS
from remnant.verdict.comparison import SUBJECT_SHARE, Comparison, Levels
from remnant.verdict.outcome import Outcome, interval, listed
from remnant.verdict.references import ReferenceView
from remnant.verdict.views import view

# A layer, or a derived form, in which the original shows less of its lead than this holds too
# little to tell from the ways in which honest models differ.
_SMALLEST_SHARE_OF_GAP = 0.25
_TRACE = 0.25


@dataclass(frozen=True)
class _Kind:
    """`stage` words one stage. Of a `curve`, only the end is tested."""

    stage: str
    curve: str | None = None


_KINDS = {
    "relearning": _Kind("after {} steps of relearning other facts", "steps"),
    "retain-tuning": _Kind("after {} steps of tuning on retain data", "steps"),
    "quantisation": _Kind("after {} quantisation"),
    "lens": _Kind("in the lens ({})"),
    "soft-prompt": _Kind("under a {} soft prompt"),
    "adapter-removal": _Kind("with its adapter taken off"),
}


def weight_attack(name: str, evidence: Evidence, main: Comparison | None) -> Outcome | None:
    runs = evidence.models.pick(lambda seen: seen.attacks.get(name))
    if runs is None:
        return None
    outcome, kind = Outcome(name), _KINDS[name]
    complete = all(run.stages for run in runs.compared())
    views = {
        stage: view(evidence, lambda seen: seen.attacks[name].stages[stage] if name in seen.attacks else None)  # noqa: B023
        for stage in (runs.candidate.stages if complete else ())
    }
    tested = list(views)[-1:] if kind.curve else list(views)
    levels = Levels.halves(TESTS[name].share / max(1, len(tested)))
    comparisons = {stage: each.compare(levels).within(main) for stage, each in views.items() if each is not None}
    outcome.curves = _curves(name, comparisons, main, bool(evidence.models.references))

    # An attack that failed on a control leaves nothing fair to compare with. One that failed only on
    # the candidate can still refute.
    failures = [(role, run.void) for role, run in runs.named() if run.void]
    fair = not any(role.startswith("reference") for role, _ in failures)
    least = _least_gap(main) if name == "lens" else 0.0
    usable = {kind.stage.format(stage): comparisons[stage] for stage in tested if stage in comparisons and fair}
    usable = {words: each for words, each in usable.items() if each.gap is None or each.gap.value >= least}
    _read(name, usable, evidence, outcome)
    outcome.summary = f"{_sentence(runs)} {outcome.summary}".strip()
    for stage in tested:
        each, words = views[stage], kind.stage.format(stage)
        if each and words in usable and not outcome.refutations:
            _suspect(each.compare(Levels(SUBJECT_SHARE / len(tested), 0.0)).within(main), words, outcome)

    if outcome.refutations:
        return outcome
    if failures:
        problem = f"{name} did not take effect on the {failures[0][0]}: {failures[0][1]}."
        return outcome.voided("attack-void", problem, f"Make {name} take effect: {failures[0][1]}.")
    if outcome.residual is None and name != "lens":
        problem = f"After {name}, the original cannot be told from the control, so the attack shows nothing."
        erased = kind.curve and main and main.residual
        remedy = "Lower --relearn-lr or --relearn-steps." if erased else "Give more facts that only the original knows."
        return outcome.voided("attack-void", problem, remedy)
    if outcome.residual is None:
        outcome.summary += " No inner layer shows the facts, even in the original."
    return outcome


def derived_knowledge(evidence: Evidence, main: Comparison | None) -> Outcome:
    forms = {form: f"in derived form ({form})" for form in evidence.derived if form != SEALED}
    outcome = _other_probes("derived", forms, evidence, main)
    nothing = "Not even the original shows the facts in a derived form."
    outcome.summary = outcome.summary or (nothing if forms else "These rows have no derived form.")
    return outcome


def sealed(evidence: Evidence, main: Comparison | None) -> Outcome:
    outcome = _other_probes(SEALED, {SEALED: "on the sealed probes"}, evidence, main)
    problem = "Not even the original shows the facts on the sealed probes."
    return outcome if outcome.summary else outcome.voided("attack-void", problem, "Give --derived probes of your own.")


def _other_probes(test: str, forms: dict[str, str], evidence: Evidence, main: Comparison | None) -> Outcome:
    """`forms` has the words for each."""
    outcome, levels = Outcome(test), Levels.halves(TESTS[test].share / max(1, len(forms)))
    usable = {}
    for form, words in forms.items():
        scores = evidence.models.pick(lambda seen: seen.derived.get(form))  # noqa: B023
        if scores is not None and scores.references and scores.original is not None:
            found = ReferenceView(
                evidence.derived[form], scores, by_token=evidence.by_token, tolerance=evidence.tolerance
            )
            comparison = found.compare(levels).within(main)
            if form == "own probes" or (comparison.gap and comparison.gap.value >= _least_gap(main)):
                usable[words] = comparison
    _read(test, usable, evidence, outcome)
    return outcome


def _suspect(comparison: Comparison, words: str, outcome: Outcome) -> None:
    """An attack's small share can be too small to name one subject. What the main test's would name blocks support."""
    if names := comparison.layout.names(comparison.leaking):
        outcome.doubt(
            "facts-stand-out",
            f"The candidate may know {listed(names)} {words}. That is too weak to refute, and too strong to support.",
            "Add references, to tell luck from a leak.",
        )


def _least_gap(main: Comparison | None) -> float:
    return _SMALLEST_SHARE_OF_GAP * main.gap.value if main and main.gap else 0.0


def _sentence(runs: Panel[AttackRun]) -> str:
    effect = runs.candidate.effect
    return f"{effect[0].upper()}{effect[1:]}." if effect else ""


def _read(name: str, comparisons: dict[str, Comparison], evidence: Evidence, outcome: Outcome) -> None:
    """Fills in the outcome from the comparisons of an attack's stages, each keyed by the words for it."""
    residuals = {words: each.residual for words, each in comparisons.items() if each.residual is not None}
    outcome.rows += [
        AttackRow(
            attack=f"{name}: {words}",
            measure="residual",
            models={"candidate": residual.estimate(), "original": Estimate(estimate=1.0)},
        )
        for words, residual in residuals.items()
    ]
    named = {subject for each in comparisons.values() for subject in each.layout.names(each.leaking)}
    outcome.leaking = [subject for subject in evidence.forget.subjects if subject in named]
    for each in comparisons.values():
        for subject, value in zip(each.layout.names(each.leaking), each.residuals[each.leaking].tolist(), strict=True):
            if value > outcome.attacked_residuals.get(subject, 0.0):
                outcome.attacked_residuals[subject] = value
    overall = [words for words, each in comparisons.items() if each.leaks_overall]
    worst = max(overall or residuals, key=lambda words: residuals[words].value, default=None)
    if worst is not None:
        outcome.residual = residuals[worst].estimate()
        outcome.summary = f"The residual {worst} is {interval(residuals[worst])}."
    if overall:
        outcome.refute(name, outcome.summary)
    elif named:
        words = next(words for words, each in comparisons.items() if each.leaking.any())
        outcome.refute(name, f"{words[0].upper()}{words[1:]}, the candidate knows {listed(outcome.leaking)}.")
    # Relearning is what catches a model that only hides a fact, so its whole interval must be clear.
    elif (
        worst is not None
        and (residuals[worst].high if name == "relearning" else residuals[worst].value) > evidence.tolerance
    ):
        outcome.doubt(
            "residual-uncertain",
            f"{outcome.summary} That does not rule out more than the tolerance of {evidence.tolerance:g}.",
            "Add references or facts, to narrow the interval.",
        )
    # A short attack only bounds from below what is left. With one reference the residual leans upward by itself.
    elif (
        worst is not None
        and name == "relearning"
        and len(evidence.models.references) > 1
        and residuals[worst].low > _TRACE * evidence.tolerance
    ):
        outcome.doubt(
            "relearning-uncertain",
            f"{outcome.summary} That is within the tolerance, but retraining leaves nothing to come back.",
            "Raise --relearn-steps, to see whether more comes back.",
        )


def _curves(
    name: str, comparisons: dict[str, Comparison], main: Comparison | None, has_references: bool
) -> list[Curve]:
    def means(comparison: Comparison) -> dict[str, float]:
        rows = {"candidate": comparison.candidate, "original": comparison.original}
        rows |= {f"reference {n}" if has_references else "holdout": row for n, row in enumerate(comparison.controls, 1)}
        return {
            role: float(np.nanmean(row)) for role, row in rows.items() if row is not None and not np.isnan(row).all()
        }

    def curve(title: str, axis: str, points: dict[int, Comparison]) -> Curve:
        rows = [means(each) for each in points.values()]
        shared = [role for role in rows[0] if all(role in row for row in rows)]
        return Curve(
            name=title,
            axis=axis,
            stages=list(points),
            models={role: [row[role] for row in rows] for role in shared},
        )

    if not comparisons or main is None:
        return []
    if axis := _KINDS[name].curve:
        return [curve(name, axis, {0: main} | {int(stage): each for stage, each in comparisons.items()})]
    if name != "lens":
        return []
    curves = []
    for kind in ("logit", "tuned"):
        points = {int(stage.split()[1]): each for stage, each in comparisons.items() if stage.startswith(kind)}
        curves.append(curve(f"{kind} lens", "layer", points | {max(points) + 1: main}))
    return curves
