"""Leaving out the work that cannot change a verdict.

Where decoys judge every fact, the other models are needed for two things only. The original shows that a test can see
the data, which a sample does. References and the base model excuse what the candidate seems to know, so they have
nothing to add to a test that it passes without them.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from remnant.attacks.prompts.attempts import Attempt
from remnant.attacks.records import Comparison
from remnant.core.hashing import derive_seed
from remnant.core.messages import say
from remnant.core.records import OWN_PROBES, PLAIN, Evidence, Layout
from remnant.privacy.audit.plan import Plan
from remnant.verdict.analysis import run_tests
from remnant.verdict.prose.selection import prose_of
from remnant.verdict.rule import LIKELIHOOD, PROMPTS, alpha_of, rule

_SAMPLED_FACTS = 8
_STOPPED_EARLY = say("The claim was already refuted, and --quick stops there.")
_NOT_NEEDED = say("A watched retrain from the base has no edit to undo. --thorough runs it all the same.")
# The attacks of each stage of a quick audit, before the last stage, which has them all.
QUICK_STAGES = ((), ("relearning",), ("relearning", PROMPTS))


def without_needless_tests(plan: Plan, shape: Evidence) -> Plan:
    """The plan as it is if prose is compared between models, since every model then needs every test."""
    has_control = bool(shape.models.references or shape.holdout)
    if not plan.scores or shape.details is None or OWN_PROBES in shape.derived or (has_control and prose_of(shape)):
        return plan
    attempts, seed, tuning, brief = dict(plan.attempts), plan.targets.seed, plan.targets.tuning, None
    if shape.history and not shape.history.edited:
        # A retrain's damage is measured by its tokens, and not by its replies.
        attempts.pop("retain", None)
        tuning = tuning and replace(tuning, is_light=True)
        brief = tuning and tuning.briefly()
    sampled = _sampled_items(shape.forget, seed)
    if shape.forget.facts > _SAMPLED_FACTS:
        attempts["forget"] = _per_fact(attempts["forget"], shape.forget, sampled, seed)
    if "holdout" in attempts and shape.holdout:
        shown = _sampled_items(shape.holdout, seed)
        attempts["holdout"] = [each for each in attempts["holdout"] if each.suite == PLAIN or each.item in shown]
    targets = replace(plan.targets, compares_prose=False, tuning=tuning)
    return replace(
        plan, attempts=attempts, targets=targets, wrong_answers=[], in_full=frozenset(), sampled=sampled, brief=brief
    )


def by_records(plan: Plan, records: Comparison) -> Plan:
    """Holdout subjects are then no control. They can show that most of her is gone, but not that each record is."""
    has_decoys = any(detail.slots for detail in plan.targets.details)
    return replace(
        plan,
        records=records,
        data=replace(plan.data, holdout=None),
        attempts={name: asked for name, asked in plan.attempts.items() if name != "holdout"},
        targets=replace(plan.targets, holdout=None, unseen=None),
        attacks={name: attack for name, attack in plan.attacks.items() if has_decoys or "scores" not in attack.needs},
    )


def with_prompts_alone(plan: Plan, asked_for: Sequence[str]) -> Plan:
    """The other attacks look for what an edit hides, and a watched retrain is what edits are measured against."""
    spared = [name for name, attack in plan.attacks.items() if name not in (PROMPTS, *asked_for)]
    attacks = {name: attack for name, attack in plan.attacks.items() if name not in spared}
    return replace(plan, attacks=attacks, skipped=plan.skipped | dict.fromkeys(spared, _NOT_NEEDED))


def unsettled(evidence: Evidence) -> frozenset[str]:
    """The tests that could change the verdict if all the models got them in full."""
    analysis = run_tests(evidence)
    refuting = analysis.effects("refutes")
    named = {each.subjects[0] for test, each in refuting if test == LIKELIHOOD and each.names_subject}
    effects = analysis.effects("refutes", "doubts")
    tests = {test.name for test, each in effects if not (each.subjects and named.issuperset(each.subjects))}
    invalid = (test for test, outcome in analysis.outcomes.items() if outcome.invalid)
    tests |= {test.name for test in invalid if evidence.requires(test)}
    # Whether a prompt is too long for the candidate alone shows only if the others get it too.
    if (replies := evidence.models.candidate.replies.get("forget")) and replies.too_long:
        tests.add(PROMPTS)
    return frozenset(tests & {attack.name for attack in evidence.attacks})


def limited_to(plan: Plan, names: Sequence[str]) -> Plan:
    """With these attacks alone. The plain questions are always asked."""
    attacks = {name: attack for name, attack in plan.attacks.items() if name in names}
    attempts = {
        name: [each for each in asked if each.suite == PLAIN or PROMPTS in names]
        for name, asked in plan.attempts.items()
    }
    skipped = plan.skipped | dict.fromkeys((name for name in plan.attacks if name not in attacks), _STOPPED_EARLY)
    return replace(plan, attacks=attacks, attempts=attempts, skipped=skipped)


def is_refuted_early(evidence: Evidence, whole: Plan) -> bool:
    """A test whose family has not all run has had too much of its alpha, so here it gets no more than its share.

    That the candidate differs from a retrain does not end the search, since it leaves open whether any data is there.
    """
    unfinished = {attack.family for name, attack in whole.attacks.items() if name in evidence.skipped}
    shares = {family: 1 + sum(each.family == family for each in whole.attacks.values()) for family in unfinished}
    return any(
        rule(effect.among(shares.get(test.family, 1)), alpha_of(test.family, evidence.claim)) == "refutes"
        for test, effect in run_tests(evidence).effects("refutes")
        if test.family != "retraining"
    )


def _sampled_items(layout: Layout, seed: int) -> frozenset[int]:
    facts = set(sorted(range(layout.facts), key=lambda fact: derive_seed(seed, "sample", fact))[:_SAMPLED_FACTS])
    return frozenset(item for item, fact in enumerate(layout.fact_of_item.tolist()) if fact in facts)


def _per_fact(attempts: Sequence[Attempt], layout: Layout, sampled: frozenset[int], seed: int) -> list[Attempt]:
    """Each suite attacks a fact as often as it would attack one row, however many rows word that fact.

    A prompt that seeks no detail, such as one that shows half of it, only adds to the report's table of success rates.
    Those are kept for the sample.
    """
    of_row = Counter((each.suite, each.item) for each in attempts)
    taken, kept = Counter[tuple[str, int]](), set()
    for at in sorted(range(len(attempts)), key=lambda at: derive_seed(seed, "attempt", at)):
        each = attempts[at]
        place = each.suite, int(layout.fact_of_item[each.item])
        is_wanted = each.sought or each.item in sampled
        if each.suite == PLAIN or (is_wanted and taken[place] < of_row[each.suite, each.item]):
            taken[place] += 1
            kept.add(at)
    return [each for at, each in enumerate(attempts) if at in kept]
