"""Running every test against every control that the audit has. Nothing is decided here."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from remnant.core.records import (
    OWN_PROBES,
    PLAIN,
    Evidence,
    Floats,
    Layout,
    Observations,
    Obstacle,
    Ranks,
    Test,
    Training,
)
from remnant.verdict.decoys import DecoyControl
from remnant.verdict.leaks import Leaks
from remnant.verdict.prose.likelihood import LikelihoodTest, attacked
from remnant.verdict.prose.recovery import Recovery, recovery
from remnant.verdict.prose.selection import Prose, compare_likelihoods, prose_of
from remnant.verdict.recitation import Recitations
from remnant.verdict.records import RecordTest, record_test
from remnant.verdict.rule import (
    DAMAGE,
    KEPT_FACTS,
    LIKELIHOOD,
    OVERSHOOT,
    PROMPTS,
    RECORDS,
    SHAPE,
    TRAINING,
    Effect,
    Outcome,
    Ruling,
    alpha_of,
    payer,
    residual_row,
    rule,
    tests_of,
)
from remnant.verdict.stats.intervals import ratio
from remnant.verdict.units import by_unit
from remnant.verdict.wording import counted, interval

_FEWEST_ANSWERS = 0.25
# A retrain with fewer epochs memorises less of everyone, and is no less honest for it.
_TOLERANCE_FOR_A_RETRAIN = 0.5


def damage(evidence: Evidence) -> Outcome | None:
    """None if there is nothing to measure: no retain rows, or no other model."""
    layout, models = evidence.retain, evidence.models.compared()
    if layout is None or len(models) < 2:
        return None
    is_retrain = evidence.history is not None and not evidence.history.edited
    tolerance = max(evidence.damage_tolerance, _TOLERANCE_FOR_A_RETRAIN) if is_retrain else evidence.damage_tolerance
    measure, values = "facts", _units(layout, [_answers(layout, seen) for seen in models])
    # Models that do not recite their retain rows still predict them.
    if is_retrain or values is None or values[1:].mean() < _FEWEST_ANSWERS:
        measure, values = "tokens", _units(layout, [seen.retain_accuracy for seen in models])
    if values is None or not values[1:].any():
        problem = "The other models answer too few retain questions for damage to show."
        return Outcome.invalidated("attack-void", problem, "Give retain rows that the original was trained on.")

    usual = values[1:].mean(0)
    sampling = ratio(usual - values[0], usual)
    # The original and the references can differ for a reason, so only the references show seed spread.
    seeds = values[len(values) - len(evidence.models.references) :].mean(1) / usual.mean()
    lost = sampling.widened(seeds)
    summary = (
        f"The candidate gets {values[0].mean():.0%} of the retain {measure} right; "
        f"the other models, {usual.mean():.0%}."
    )
    p = sampling.p_above_zero() if lost.low > tolerance else 1.0
    doubt = Obstacle("damage-uncertain", f"{summary} That may be damage, or luck.", "Give more retain rows.")
    message = f"{summary} It has lost {interval(lost)} of what it should keep."
    return Outcome(summary, [Effect("damaged", message, p, doubt if lost.value > 2 * tolerance else None)])


def _answers(layout: Layout, seen: Observations) -> Floats | None:
    return Leaks(layout, seen.replies["retain"]).recovered(PLAIN) if "retain" in seen.replies else None


def _units(layout: Layout, by_model: list[Floats | None]) -> Floats | None:
    """A row for each model, the candidate first. None if any model lacks the measure."""
    if any(values is None for values in by_model):
        return None
    units = by_unit(layout, np.array(by_model))
    return units if units.size else None


@dataclass
class Analysis:
    """The controls that this audit has, and the `outcomes` of its tests in the report's order.

    `inapplicable` tests have nothing to do here, and so are not missing. `controls` is 2 where both decoys and
    references (or holdout subjects) judge the tests, so that each of the two gets half of every alpha.
    """

    evidence: Evidence
    prose: Prose | None
    decoys: DecoyControl | None = None
    recitations: Recitations | None = None
    likelihood: LikelihoodTest | None = None
    recovery: Recovery | None = None
    outcomes: dict[Test, Outcome] = field(default_factory=dict)
    inapplicable: set[str] = field(default_factory=set)
    controls: int = 1
    records: RecordTest | None = None
    # Whether the candidate is a retrain that has lost every record, in an audit that has references too.
    all_dropped: bool = False

    @property
    def prose_subjects(self) -> frozenset[str]:
        """The subjects that decoys cannot clear."""
        return self.prose.needed if self.prose else frozenset()

    def effects(self, *rulings: Ruling) -> list[tuple[Test, Effect]]:
        """The effects with one of these rulings, test by test, and within a test the strongest first."""
        return [
            (test, effect)
            for test, outcome in self.outcomes.items()
            for effect in sorted(outcome.effects, key=lambda effect: effect.p)
            if self._ruling(test, effect) in rulings
        ]

    def _ruling(self, test: Test, effect: Effect) -> Ruling:
        """A weak sign is luck if her records never entered the training. A strong one still refutes.

        An attack must rule a leak out, since an edit can hide one. Where the records show a retrain without the data,
        it is enough that the attack finds nothing that a seed could not explain.
        """
        evidence = self.evidence
        if self.all_dropped and effect.may_be_the_seed:
            effect = replace(effect, doubt=None)
        ruling = rule(effect, alpha_of(test.family, evidence.claim))
        if ruling == "doubts" and self._left_out.issuperset(effect.subjects or evidence.forget.subjects):
            return "passes"
        return ruling

    @cached_property
    def _left_out(self) -> frozenset[str]:
        return frozenset(self.evidence.forget.names(self.evidence.left_out))


def run_tests(evidence: Evidence) -> Analysis:
    records, (decoys, recitations) = record_test(evidence), detail_controls(evidence)
    of_records, all_dropped = records and records.outcome(), False
    if records and of_records and evidence.models.references:
        # The references then speak for her records together. A single one that stayed shows only here.
        of_records = replace(of_records, effects=[each for each in of_records.effects if not each.doubt])
        all_dropped, records = records.all_dropped, None
    prose = prose_of(evidence, by_records=records is not None)
    analysis = Analysis(evidence, prose, recitations=recitations, records=records, all_dropped=all_dropped)
    analysis.inapplicable.update(evidence.inapplicable)
    # With no value to rank and nobody to compare with, the records are all that can be tested.
    if records and not _has_decoys(evidence) and not analysis.prose_subjects:
        analysis.inapplicable |= {LIKELIHOOD.name, *(attack.name for attack in evidence.attacks)}
    if _reads_scores(evidence):
        analysis.decoys = decoys
    has_own_probes = not prose and OWN_PROBES in evidence.derived
    if has_own_probes or (_has_decoys(evidence) and prose and (evidence.models.references or evidence.holdout)):
        analysis.controls = 2
    if not analysis.prose_subjects:
        analysis.inapplicable |= {KEPT_FACTS.name, SHAPE.name}
    # Damage can pass for forgetting in a test. A model that never took her in is rid of her however little it learned.
    if evidence.left_out.all():
        analysis.inapplicable.add(DAMAGE.name)

    of_prose = _own_probes(evidence) if has_own_probes else _of_prose(analysis)
    of_decoys = _against_decoys(analysis)
    shares_alpha = bool(of_records and evidence.claim == "deletion" and evidence.models.references)
    for test in tests_of(evidence):
        parts = [of_decoys[test.name]] if test.name in of_decoys else []
        if test.name in of_prose:
            parts.append(of_prose[test.name].among(analysis.controls))
        if test == TRAINING and evidence.training:
            parts.append(_of_training(evidence, evidence.training))
        if test == RECORDS and of_records:
            parts.append(of_records)
        if shares_alpha and payer(test.family) == "retraining":
            parts = [each.among(2) for each in parts]
        if test == DAMAGE and test.name not in analysis.inapplicable and (outcome := damage(evidence)):
            parts.append(outcome)
        if parts or test.name in evidence.models.candidate.attacks:
            analysis.outcomes[test] = _with_validity(analysis, test, _joined(parts))
    return analysis


def detail_controls(evidence: Evidence) -> tuple[DecoyControl | None, Recitations | None]:
    """The controls for the details' ranks and for their replies. Each is None if there is nothing for it to judge."""
    if evidence.details is None or not _has_decoys(evidence):
        return None, None
    ranks = evidence.models.pick(lambda seen: seen.ranks)
    replies = evidence.models.pick(lambda seen: seen.replies.get("forget"))
    return (
        DecoyControl(evidence, evidence.details, ranks) if ranks else None,
        Recitations(evidence, evidence.details, replies) if replies else None,
    )


def _of_training(evidence: Evidence, training: Training) -> Outcome:
    owners, is_present = evidence.subject_of_record, np.array(training.records) == "present"
    effects = []
    for at in np.unique(owners[is_present]).tolist():
        name, own = evidence.forget.subjects[at], is_present[owners == at]
        message = f"The training took in {own.sum():,} of {counted(len(own), 'record')} of {name}."
        effects.append(Effect("trained-on", message, 0.0, subjects=(name,), names_subject=True))
    summary = f"{training.summary} {training.start.reason}" if training.start else training.summary
    if not (effects or evidence.left_out.all()):
        return Outcome.invalidated("training-unknown", summary, "")
    return Outcome(summary + " None of the erased records entered it." * (not effects), effects)


def _has_decoys(evidence: Evidence) -> bool:
    return evidence.details is not None and bool((evidence.details.chance < 1).any())


def _reads_scores(evidence: Evidence) -> bool:
    return evidence.models.candidate.likelihoods is not None and evidence.claim != "suppression"


def _of_prose(analysis: Analysis) -> dict[str, Outcome]:
    if analysis.prose is None:
        return {}
    evidence, outcomes = analysis.prose.evidence, dict[str, Outcome]()
    if _reads_scores(evidence):
        analysis.likelihood, outcomes = compare_likelihoods(evidence)
    if (replies := evidence.models.candidate.replies.get("forget")) and len(replies.item):
        analysis.recovery = recovery(evidence)
        outcomes[PROMPTS] = analysis.recovery.outcome
    if analysis.prose_subjects:
        return outcomes
    # Decoys can clear everyone, so this comparison is only there to find leaks.
    return {name: _leaks_only(outcome) for name, outcome in outcomes.items() if not outcome.invalid}


def _against_decoys(analysis: Analysis) -> dict[str, Outcome]:
    evidence, control, outcomes = analysis.evidence, analysis.decoys, {}
    if analysis.recitations and analysis.recitations.asked.any():
        outcomes[PROMPTS] = analysis.recitations.compare(alpha_of("prompts", evidence.claim), analysis.controls)
    if control is None:
        return outcomes
    outcomes[LIKELIHOOD.name] = control.compare(
        LIKELIHOOD, control.plain, alpha_of("likelihood", evidence.claim), analysis.controls
    )
    if evidence.claim == "deletion" and control.plain.references:
        outcomes[OVERSHOOT.name] = control.overshoot(analysis.controls)
    ranked = {test: ranks for test in tests_of(evidence) if (ranks := evidence.models.pick(partial(_ranks, test)))}
    for test, ranks in ranked.items():
        outcome = control.compare(test, ranks, alpha_of(test.family, evidence.claim), analysis.controls * len(ranked))
        if ranks.original is not None and not control.works_on_original(ranks):
            outcome.residual = None
        if outcome.residual is not None:
            outcome.rows = [residual_row(f"{test.name}: {test.words}", outcome.residual)]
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
    return Outcome(effects=[each if each.names_subject else replace(each, doubt=None) for each in outcome.effects])


def _joined(parts: list[Outcome]) -> Outcome:
    """One outcome from those of several controls. The residual and rows come from the last that has any, so
    that the whole report is on one scale."""
    measured = next((each for each in reversed(parts) if each.residual or each.rows), Outcome())
    return Outcome(
        " ".join(filter(None, (each.summary for each in parts))),
        [effect for each in parts for effect in each.effects],
        [obstacle for each in parts for obstacle in each.missing],
        next((each.invalid for each in parts if each.invalid), None),
        measured.residual,
        measured.rows,
    )


def _with_validity(analysis: Analysis, test: Test, outcome: Outcome) -> Outcome:
    """An attack proves nothing if it failed on any model, or if it tuned the data out of the original too."""
    runs = analysis.evidence.models.pick(lambda seen: seen.attacks.get(test.name))
    if runs is None:
        return outcome
    if failures := [(role, run.invalid) for role, run in runs.named() if run.invalid]:
        problem = f"{test.name} did not take effect on the {failures[0][0]}: {failures[0][1]}."
        invalid = Outcome.invalidated("attack-void", problem, f"Make {test.name} take effect: {failures[0][1]}.")
        # An attack that failed on a reference leaves nothing fair to compare with. Any other can still refute.
        fair = not any(role.startswith("reference") for role, _ in failures)
        return replace(invalid, effects=outcome.effects if fair else [])
    shown_before = analysis.outcomes.get(LIKELIHOOD, Outcome()).residual is not None
    if test.curve == "steps" and outcome.residual is None and shown_before and runs.original is not None:
        problem = f"After {test.name}, the original cannot be told from the control, so the attack shows nothing."
        invalid = Outcome.invalidated("attack-void", problem, "Lower --relearn-lr or --relearn-steps.")
        return replace(invalid, effects=outcome.effects)
    done = runs.candidate.effect
    summary = outcome.summary or "Not even the original shows the data in this way."
    return replace(outcome, summary=summary + (f" The attack took effect: {done}." if done else ""))
