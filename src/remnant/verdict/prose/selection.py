"""Choosing the facts that decoys cannot clear, and running every test of likelihoods on them."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from remnant.core.records import (
    FEWEST_REFERENCES_FOR_DELETION,
    Bools,
    Evidence,
    Layout,
    Likelihoods,
    Measurement,
    MembershipScores,
    Observations,
    Replies,
)
from remnant.verdict.prose import distribution as confidence
from remnant.verdict.prose.distribution import kept_facts, overshoot, shape
from remnant.verdict.prose.likelihood import LikelihoodTest, attacked, likelihood
from remnant.verdict.prose.membership import membership
from remnant.verdict.prose.references import ReferenceControl
from remnant.verdict.rule import KEPT_FACTS, LIKELIHOOD, OVERSHOOT, SHAPE, Outcome, alpha_of, rule, tests_of


@dataclass(frozen=True)
class Prose:
    """`evidence` is about the compared facts alone. The subjects in `needed` cannot be cleared without them."""

    evidence: Evidence
    needed: frozenset[str]


def prose_of(evidence: Evidence, *, by_records: bool = False) -> Prose | None:
    """None if decoys can judge everything. An edit can hide a value from its decoys, so all its facts are compared.

    Nobody needs this comparison if the models are compared `by_records`.
    """
    layout, details = evidence.forget, evidence.details
    is_edit = evidence.history is not None and evidence.history.edited
    if details is None or (is_edit and (evidence.models.references or evidence.holdout)):
        return Prose(evidence, frozenset(layout.subjects))
    count = len(layout.subjects)
    # A subject needs this comparison if she has any prose, or no value with decoys, unless a watch has cleared her.
    needed = np.bincount(layout.subject_of_fact, details.prose, count) > 0
    needed |= np.bincount(details.subject, details.chance < 1, count) == 0
    compared = details.wordy | details.prose | needed[layout.subject_of_fact]
    needed &= ~(evidence.left_out | by_records)
    return Prose(_only(evidence, compared), frozenset(layout.names(needed))) if compared.any() else None


def compare_likelihoods(evidence: Evidence) -> tuple[LikelihoodTest, dict[str, Outcome]]:
    """Every test that reads scores. Each effect's p-value is for its whole family."""
    main, outcomes = _compare(evidence)
    families = {test.name: test.family for test in tests_of(evidence)}
    alphas = {name: alpha_of(families[name], evidence.claim) for name in outcomes}
    refuted = any(rule(each, alphas[name]) == "refutes" for name in outcomes for each in outcomes[name].effects)
    if refuted and (other := confidence.sharpened(evidence)):
        # The candidate is less confident than the references, so see what still refutes once that is allowed for.
        again = _compare(other)[1]
        for name, outcome in outcomes.items():
            outcome.effects = confidence.allowed_for(outcome.effects, again.get(name, Outcome()).effects, alphas[name])
    return main, outcomes


def _compare(evidence: Evidence) -> tuple[LikelihoodTest, dict[str, Outcome]]:
    main = likelihood(evidence)
    outcomes, control, seen = {LIKELIHOOD.name: main.outcome}, main.control, evidence.models.candidate
    if control is None or main.comparison is None:
        return main, outcomes
    ran = [test for test in evidence.attacks if test.name in seen.attacks and test.runs_for(evidence.claim)]
    staged = [test for test in ran if not seen.attacks[test.name].membership]
    outcomes |= attacked(evidence, staged, main.comparison, others=2)
    # Each of these has as much of its family's alpha as one attack's test of the whole set.
    beside_attacks, retraining = {}, {}
    if main.comparison.gap is None or main.comparison.residual is not None:
        beside_attacks = {test.name: membership(evidence, test.name) for test in ran if test not in staged}
    if isinstance(control, ReferenceControl) and control.learned:
        beside_attacks[KEPT_FACTS.name] = kept_facts(control, facts_move_together=evidence.facts_move_together)
        if evidence.claim == "deletion":
            retraining[OVERSHOOT.name] = overshoot(control)
            if len(evidence.models.references) >= FEWEST_REFERENCES_FOR_DELETION:
                retraining[SHAPE.name] = shape(control)
    outcomes |= {name: each.among(2 * (len(staged) + 2)) for name, each in beside_attacks.items()}
    return main, outcomes | {name: each.among(2) for name, each in retraining.items()}


def _only(evidence: Evidence, facts: Bools) -> Evidence:
    """The evidence that an audit of just these facts would have had."""
    if facts.all():
        return evidence
    layout = evidence.forget
    items = facts[layout.fact_of_item]
    of_derived = {name: _kept(each, facts) for name, each in evidence.derived.items()}

    def rows(scores: Likelihoods, stage: str = "") -> Likelihoods:
        whole, kept = (evidence.derived[stage], of_derived[stage]) if stage in of_derived else (layout, facts)
        return Likelihoods(list(compress(scores.forget, kept[whole.fact_of_request])), scores.holdout)

    def measurement(run: Measurement) -> Measurement:
        stages = {stage: each for stage, whole in run.stages.items() if (each := rows(whole, stage)).forget}
        scores = {name: MembershipScores(each.forget[facts], each.holdout) for name, each in run.membership.items()}
        return replace(run, stages=stages, membership=scores)

    def replies(whole: Replies) -> Replies:
        kept, numbers = items[whole.item], np.cumsum(items) - 1
        return Replies(whole.suite[kept], numbers[whole.item[kept]], whole.leakage[kept], whole.refusal[kept])

    def observations(seen: Observations) -> Observations:
        return replace(
            seen,
            likelihoods=seen.likelihoods and rows(seen.likelihoods),
            replies={name: replies(each) if name == "forget" else each for name, each in seen.replies.items()},
            attacks={name: measurement(run) for name, run in seen.attacks.items()},
        )

    return replace(
        evidence,
        forget=_part_of(layout, facts),
        models=evidence.models.map(observations),
        derived={name: _part_of(evidence.derived[name], kept) for name, kept in of_derived.items() if kept.any()},
        key_words=None if evidence.key_words is None else evidence.key_words[items],
        records=(),
        training=None,
    )


def _kept(derived: Layout, facts: Bools) -> Bools:
    return np.ones(derived.facts, dtype=bool) if derived.source is None else facts[derived.source]


def _part_of(layout: Layout, facts: Bools) -> Layout:
    items = facts[layout.fact_of_item]
    subjects, subject_of_fact = np.unique(layout.subject_of_fact[facts], return_inverse=True)
    return Layout(
        tuple(layout.subjects[at] for at in subjects),
        subject_of_fact,
        (np.cumsum(facts) - 1)[layout.fact_of_item[items]],
        (np.cumsum(items) - 1)[layout.item_of_request[items[layout.item_of_request]]],
    )
