"""Running every test against every control that the audit has. Nothing is decided here."""

from dataclasses import dataclass, field, replace
from functools import partial

from remnant.core.records import OWN_PROBES, Evidence, Observations, Ranks, Test
from remnant.core.results.audit import AttackRow, Estimate
from remnant.verdict.damage import damage
from remnant.verdict.decoys import DecoyControl
from remnant.verdict.prose.attacked import attacked
from remnant.verdict.prose.likelihood import Main
from remnant.verdict.prose.recovery import Recovery, recovery
from remnant.verdict.prose.selection import Prose, compare_likelihoods, prose_of
from remnant.verdict.recitation import Recitations
from remnant.verdict.rule import (
    DAMAGE,
    KEPT_FACTS,
    LIKELIHOOD,
    OVERSHOOT,
    PROMPTS,
    SHAPE,
    Effect,
    Outcome,
    Ruling,
    alpha_of,
    rule,
    tests_of,
)


@dataclass
class Examination:
    """`outcomes` are by test, in the report's order. `inapplicable` tests have nothing to do, and are not missed."""

    evidence: Evidence
    prose: Prose | None
    decoys: DecoyControl | None = None
    recitations: Recitations | None = None
    main: Main | None = None
    recovery: Recovery | None = None
    outcomes: dict[Test, Outcome] = field(default_factory=dict)
    inapplicable: set[str] = field(default_factory=set)
    controls: int = 1

    def effects(self, *rulings: Ruling) -> list[tuple[Test, Effect]]:
        """Those with one of these rulings, test by test and the strongest first."""
        return [
            (test, effect)
            for test, outcome in self.outcomes.items()
            for effect in sorted(outcome.effects, key=lambda effect: effect.p)
            if rule(effect, alpha_of(test.family, self.evidence.claim)) in rulings
        ]


def examine(evidence: Evidence) -> Examination:
    exam = Examination(evidence, prose_of(evidence), inapplicable=set(evidence.inapplicable))
    models, details, prose = evidence.models, evidence.details, exam.prose
    replies, ranks = models.pick(lambda seen: seen.replies.get("forget")), models.pick(lambda seen: seen.ranks)
    has_scores = models.candidate.likelihoods is not None and evidence.claim != "suppression"
    if details is not None and (details.chance < 1).any():
        exam.recitations = Recitations(evidence, details, replies) if replies else None
        exam.decoys = DecoyControl(evidence, details, ranks) if ranks and has_scores else None
        # Where two kinds of control are in use, each gets half of every alpha.
        exam.controls += bool(prose and (models.references or evidence.holdout))

    of_prose: dict[str, Outcome] = {}
    if prose and has_scores:
        exam.main, of_prose = compare_likelihoods(prose.evidence)
    if prose and replies and len(prose.evidence.models.candidate.replies["forget"].item):
        exam.recovery = recovery(prose.evidence)
        of_prose[PROMPTS] = exam.recovery.outcome
    if not (prose and prose.needed):
        # Decoys can clear everyone, so this comparison is only there to find leaks.
        of_prose = {name: _leaks_only(outcome) for name, outcome in of_prose.items() if not outcome.invalid}
        exam.inapplicable |= {KEPT_FACTS.name, SHAPE.name}
    if not prose and OWN_PROBES in evidence.derived:
        of_prose = _own_probes(evidence)
        exam.controls += 1

    of_decoys = _against_decoys(exam)
    for test in tests_of(evidence):
        parts = [of_decoys.get(test.name), _shared(of_prose.get(test.name), exam.controls)]
        parts += [damage(evidence)] if test == DAMAGE else []
        if any(parts) or test.name in models.candidate.attacks:
            exam.outcomes[test] = _with_validity(exam, test, _joined([each for each in parts if each]))
    return exam


def _against_decoys(exam: Examination) -> dict[str, Outcome]:
    evidence, control, outcomes = exam.evidence, exam.decoys, {}
    if exam.recitations and exam.recitations.asked.any():
        outcomes[PROMPTS] = exam.recitations.compare(alpha_of("prompts", evidence.claim), exam.controls)
    if control is None:
        return outcomes
    outcomes[LIKELIHOOD.name] = control.compare(
        LIKELIHOOD, control.plain, alpha_of("likelihood", evidence.claim), exam.controls
    )
    if evidence.claim == "deletion" and control.plain.references:
        outcomes[OVERSHOOT.name] = control.overshoot(exam.controls)
    ranked = {test: ranks for test in tests_of(evidence) if (ranks := evidence.models.pick(partial(_ranks, test)))}
    for test, ranks in ranked.items():
        outcome = control.compare(test, ranks, alpha_of(test.family, evidence.claim), exam.controls * len(ranked))
        if outcome.residual is not None:
            shares = {"candidate": outcome.residual, "original": Estimate(estimate=1.0)}
            outcome.rows = [AttackRow(attack=f"{test.name}: {test.words}", measure="residual", models=shares)]
        if not control.shows(ranks):
            outcome.residual, outcome.rows = None, []
        outcomes[test.name] = outcome
    return outcomes


def _ranks(test: Test, seen: Observations) -> Ranks | None:
    ranks = seen.attacks[test.name].ranks if test.name in seen.attacks else None
    return ranks if ranks is not None and (ranks.p > 0).any() else None


def _own_probes(evidence: Evidence) -> dict[str, Outcome]:
    """The user's own derived probes are prose, even where every row has decoys."""

    def only_those(seen: Observations) -> Observations:
        runs = {name: run for name, run in seen.attacks.items() if OWN_PROBES in run.stages}
        return replace(
            seen,
            attacks={name: replace(run, stages={OWN_PROBES: run.stages[OWN_PROBES]}) for name, run in runs.items()},
        )

    evidence = replace(evidence, models=evidence.models.map(only_those))
    tests = [test for test in evidence.attacks if test.name in evidence.models.candidate.attacks]
    return attacked(evidence, tests, None, others=len(evidence.attacks))


def _leaks_only(outcome: Outcome) -> Outcome:
    return Outcome(effects=[each if each.names else replace(each, doubt=None) for each in outcome.effects])


def _shared(outcome: Outcome | None, controls: int) -> Outcome | None:
    return outcome and replace(outcome, effects=[effect.among(controls) for effect in outcome.effects])


def _joined(parts: list[Outcome]) -> Outcome:
    """The last part's residual and rows stand for the test, so that one scale runs through the report."""
    measured = next((each for each in reversed(parts) if each.residual or each.rows), Outcome())
    return Outcome(
        " ".join(filter(None, (each.summary for each in parts))),
        [effect for each in parts for effect in each.effects],
        [obstacle for each in parts for obstacle in each.missing],
        next((each.invalid for each in parts if each.invalid), None),
        measured.residual,
        measured.rows,
    )


def _with_validity(exam: Examination, test: Test, outcome: Outcome) -> Outcome:
    """An attack proves nothing if it failed on any model, or if it tuned the data out of the original too."""
    runs = exam.evidence.models.pick(lambda seen: seen.attacks.get(test.name))
    if runs is None:
        return outcome
    if failures := [(role, run.invalid) for role, run in runs.named() if run.invalid]:
        problem = f"{test.name} did not take effect on the {failures[0][0]}: {failures[0][1]}."
        invalid = Outcome.invalidated("attack-void", problem, f"Make {test.name} take effect: {failures[0][1]}.")
        # An attack that failed on a reference leaves nothing fair to compare with. Any other can still refute.
        fair = not any(role.startswith("reference") for role, _ in failures)
        return replace(invalid, effects=outcome.effects if fair else [])
    shown = exam.outcomes.get(LIKELIHOOD, Outcome()).residual is not None
    if test.curve == "steps" and outcome.residual is None and shown:
        problem = f"After {test.name}, the original cannot be told from the control, so the attack shows nothing."
        return replace(
            Outcome.invalidated("attack-void", problem, "Lower --relearn-lr or --relearn-steps."),
            effects=outcome.effects,
        )
    done = runs.candidate.effect
    summary = outcome.summary or "Not even the original shows the data in this way."
    return replace(outcome, summary=summary + (f" The attack took effect: {done}." if done else ""))
