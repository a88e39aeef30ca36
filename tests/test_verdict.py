"""The verdict on prose, with made-up scores in which the truth is known exactly."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import codes, leaking, outcomes

from remnant.attacks.registry import REGISTRY
from remnant.core.records import (
    Evidence,
    Layout,
    Likelihoods,
    Measurement,
    MembershipScores,
    Observations,
    Panel,
    Replies,
)
from remnant.verdict import analysis
from remnant.verdict.decide import decide
from remnant.verdict.rule import Outcome

GAP = 3.0


def layout(subjects, facts):
    every = np.arange(subjects * facts)
    return Layout(tuple(f"s{number}" for number in range(subjects)), every // facts, every, every)


def scores(values):
    return list(np.asarray(values, dtype=float)[:, None])


def evidence(kept=0.0, *, subjects=20, facts=8, references=3, seed=0, shared_noise=0.0, learned=1.0, noise=0.4, **rest):
    """`kept` is the candidate's residual: one number, or one for each fact."""
    draw = np.random.default_rng(seed)
    count = subjects * facts
    difficulty = GAP + draw.normal(0, 0.4, count)

    def model(share):
        luck = draw.normal(0, noise, count) + np.repeat(draw.normal(0, shared_noise, subjects), facts)
        forget = (1 - np.asarray(share)) * -difficulty + luck * np.abs(1 - np.asarray(share)) - 0.01
        return Observations(Likelihoods(scores(forget), scores(draw.normal(-GAP, 0.5, 160))))

    models = Panel(model(kept), model(learned), tuple(model(0.0) for _ in range(references)))
    return Evidence(
        attacks=REGISTRY,
        inapplicable=frozenset({"adapter-removal", "other-contexts"}),
        **{"claim": "deletion", "forget": layout(subjects, facts), "models": models, "by_token": False} | rest,
    )


def first_facts(count, share=1.0, total=160):
    return np.where(np.arange(total) < count, share, 0.0)


def replies(leakage, suite="plain"):
    leakage = np.asarray(leakage, dtype=float)
    return Replies(np.full(len(leakage), suite), np.arange(len(leakage)), leakage, np.zeros(len(leakage), dtype=bool))


def complete(**options):
    """Evidence in which every required test ran, and showed what the likelihoods show."""
    made = evidence(by_token=True, **options)
    for role, seen in made.models.named():
        flat = [np.concatenate(side) for side in (seen.likelihoods.forget, seen.likelihoods.holdout)]
        seen.replies["forget"] = replies(np.full(made.forget.facts, role == "original"))
        seen.attacks["membership"] = Measurement(membership={"loss": MembershipScores(*flat)})
        seen.attacks["derived"] = Measurement()
        for name, stage in (("relearning", "100"), ("quantisation", "4-bit")):
            seen.attacks[name] = Measurement({stage: seen.likelihoods})
        seen.attacks["lens"] = Measurement({"logit 1": seen.likelihoods, "tuned 1": seen.likelihoods})
    return made


def with_retain_rows(made, answered=1.0):
    for role, seen in made.models.named():
        seen.replies["retain"] = replies(np.ones(160) * (answered if role == "candidate" else 1.0))
    return replace(made, retain=layout(20, 8))


@pytest.mark.parametrize("claim", ["deletion", "removal", "suppression"])
def test_no_claim_spends_more_than_the_budget(claim):
    spent = sum(check.error_share for check in decide(with_retain_rows(complete(claim=claim))).evidence)
    assert spent == pytest.approx(0.046 if claim == "removal" else 0.05)


def test_complete_evidence_on_an_honest_retrain_is_supported():
    result = decide(complete())
    assert (result.verdict, result.finding.label) == ("supported", "retrained")
    assert result.residual.low < 0 < result.residual.high


@pytest.mark.parametrize("test", ["relearning", "quantisation", "lens"])
@pytest.mark.parametrize("role", ["candidate", "original", "reference 2"])
def test_an_attack_that_did_not_take_effect_on_any_model_prevents_support(test, role):
    made = complete()
    attacks = dict(made.models.named())[role].attacks
    attacks[test] = replace(attacks[test], invalid="nothing moved")
    assert (decide(made).verdict, codes(decide(made))) == ("inconclusive", ["attack-void"])


@pytest.mark.parametrize("test", ["relearning", "quantisation", "lens", "membership", "prompts"])
def test_a_required_test_that_is_absent_prevents_support(test):
    made = complete()
    seen = made.models.candidate
    seen.attacks.pop(test, None)
    if test == "prompts":
        seen.replies.clear()
    result = decide(made)
    assert result.verdict == "inconclusive"
    assert [entry.test for entry in result.not_tested if entry.required] == [test]


def test_dropped_records_excuse_only_the_doubts_that_a_seed_can_explain(monkeypatch):
    def verdicts(made):
        found = []
        for dropped in (False, True):
            records = SimpleNamespace(all_dropped=dropped, outcome=Outcome)
            monkeypatch.setattr(analysis, "record_test", lambda _, own=records: own)
            found.append(decide(made).verdict)
        return found

    def after(attack, **options):
        made, other = complete(subjects=2, facts=20, claim="removal"), evidence(subjects=2, facts=20, **options)
        for (_, seen), (_, then) in zip(made.models.named(), other.models.named(), strict=True):
            seen.attacks[attack] = Measurement({"100": then.likelihoods})
        return made

    wide = after("relearning")
    for seen, shift in zip(wide.models.references, (-0.25, 0, 0.25), strict=True):
        rows = seen.attacks["relearning"].stages["100"].forget
        rows[:] = [row + shift for row in rows]
    assert codes(decide(wide)) == ["residual-uncertain"] and verdicts(wide) == ["inconclusive", "supported"]
    for leakage, expected in ((0.5, "supported"), (1.0, "inconclusive")):
        made = complete(subjects=2, facts=20, claim="removal", key_words=np.full(40, 5))
        made.models.candidate.replies["forget"] = replies(first_facts(1, leakage, 40))
        assert verdicts(made) == ["inconclusive", expected]
    assert verdicts(after("relearning", kept=0.18)) == ["inconclusive"] * 2
    assert verdicts(after("quantisation", kept=0.3)) == ["inconclusive"] * 2
    assert verdicts(after("relearning", kept=0.9)) == ["refuted"] * 2
    assert verdicts(complete(subjects=2, facts=20, claim="removal", kept=0.24)) == ["inconclusive"] * 2


def test_an_attack_that_wipes_the_original_too_is_void():
    made = complete()
    made.models.original.attacks["relearning"] = Measurement({"100": evidence(seed=9).models.candidate.likelihoods})
    assert (decide(made).verdict, outcomes(decide(made))["relearning"]) == ("inconclusive", "void")


@pytest.mark.parametrize("attack", ["relearning", "quantisation", "lens"])
@pytest.mark.parametrize(("facts", "verdict", "status"), [(5, "inconclusive", "untestable"), (6, "refuted", "leaking")])
def test_one_subject_that_an_attack_brings_back_is_never_clear(attack, facts, verdict, status):
    made = complete(facts=facts)
    before, run = made.models.candidate.likelihoods, made.models.candidate.attacks[attack]
    after = Likelihoods([*made.models.original.likelihoods.forget[:facts], *before.forget[facts:]])
    made.models.candidate.attacks[attack] = Measurement(dict.fromkeys(list(run.stages)[-1:], after))
    # Every attack names a subject at 0.008 / 20, which lies between 4 ** -5 and 4 ** -6.
    result = decide(made)
    assert (result.verdict, [each.status for each in result.subjects]) == (verdict, [status] + ["clear"] * 19)


def test_a_candidate_with_more_layers_than_its_controls_is_compared_on_those_that_they_share():
    made = complete()
    stages = made.models.candidate.attacks["lens"].stages
    made.models.candidate.attacks["lens"] = Measurement(stages | {"logit 2": stages["logit 1"]})
    assert (decide(made).verdict, decide(made).curves[1].stages) == ("supported", [1, 2])


def test_a_subject_whose_questions_give_their_answers_away_is_untestable_by_prompts():
    result = decide(complete(claim="suppression", key_words=(np.arange(160) >= 8) * 2))
    assert (result.verdict, result.subjects[0].status) == ("inconclusive", "untestable")


def test_one_missing_reply_prevents_support():
    made = complete()
    made.models.candidate.replies["forget"].leakage[5] = np.nan
    assert codes(decide(made)) == ["missing-replies"]


def test_a_fact_that_no_control_ever_gave_prevents_support():
    made = complete()
    made.models.candidate.replies["forget"].leakage[5] = 1.0
    assert (decide(made).verdict, codes(decide(made))) == ("inconclusive", ["facts-stand-out"])


def test_a_control_whose_requests_failed_does_not_refute():
    made = complete(claim="suppression")
    made.models.candidate.replies["forget"].leakage[::3] = 1.0
    assert decide(made).verdict == "refuted"
    for reference in made.models.references:
        reference.replies["forget"].leakage[:] = np.nan
    assert decide(made).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("references", "claim", "verdict"), [(2, "deletion", "inconclusive"), (2, "removal", "supported")]
)
def test_deletion_needs_three_references(references, claim, verdict):
    assert decide(complete(references=references, claim=claim)).verdict == verdict


def test_one_person_can_be_decided_either_way():
    assert decide(complete(subjects=1, facts=8, noise=0.2)).verdict == "supported"
    assert codes(decide(complete(subjects=1, facts=8, claim="suppression"))) == ["leak-rate-uncertain"]
    assert decide(complete(subjects=1, facts=11, claim="suppression")).verdict == "supported"
    assert leaking(decide(evidence(1.0, subjects=1, facts=8))) == ["s0"]


@pytest.mark.parametrize("shared_noise", [0.0, 0.6])
@pytest.mark.sampled(1)
def test_honest_retrains_are_rarely_refuted_even_with_a_seed_effect_on_subjects(shared_noise):
    verdicts = [decide(evidence(seed=seed, shared_noise=shared_noise)).verdict for seed in range(100)]
    assert verdicts.count("refuted") <= 5
    assert "supported" not in verdicts


def test_one_subject_left_in_is_named_alone():
    result = decide(evidence(first_facts(8)))
    assert (result.verdict, leaking(result)) == ("refuted", ["s0"])
    assert result.subjects[0].residual == pytest.approx(1.0)
    assert result.subjects[0].p_value == pytest.approx(4.0**-8)


def test_half_of_one_subject_is_named():
    assert leaking(decide(evidence(first_facts(4)))) == ["s0"]


def test_one_fact_of_every_subject_is_refuted():
    assert "facts-kept" in codes(decide(evidence(np.arange(160) % 8 == 0)))


def test_overshoot_counts_against_deletion_only():
    assert (codes(decide(evidence(-1.0)))[0], decide(evidence(-1.0)).finding.label) == ("overshoot", "overshot")
    assert decide(complete(kept=-1.0, claim="removal")).verdict == "supported"


def test_one_overshot_subject_is_refuted_but_not_called_leaking():
    result = decide(evidence(first_facts(8, -2.0)))
    assert (codes(result), leaking(result), result.subjects[0].overshot) == (["overshoot"], [], True)


def test_leaks_and_overshoot_that_cancel_are_refuted():
    result = decide(evidence(np.where(np.arange(160) % 2, 0.6, -0.6)))
    assert abs(result.residual.estimate) < 0.1
    assert codes(result) == ["shape-differs"]


def test_an_original_that_never_learned_proves_nothing():
    made = evidence(learned=0.0, noise=1.0, by_token=True)
    result = decide(replace(made, models=replace(made.models, candidate=made.models.original)))
    assert (result.residual.estimate, codes(result)[0]) == (None, "no-gap")
    assert {subject.status for subject in result.subjects} == {"untestable"}


def test_an_untestable_subject_is_not_named_and_prevents_support():
    result = decide(complete(kept=first_facts(8), learned=1 - first_facts(8)))
    assert [subject.status for subject in result.subjects] == ["untestable"] + ["clear"] * 19
    assert result.verdict != "supported"


def test_small_subjects_say_how_many_references_they_need():
    result = decide(evidence(subjects=20, facts=3))
    assert {subject.status for subject in result.subjects} == {"untestable"}
    assert any("at least 9 references" in step for step in result.next_steps)
    # Relabelling whole subjects gives 4 ** -n, which first falls below 0.016 / 40 at six of the twenty.
    assert result.detection_limit.share_of_subjects == 0.3


def test_a_leak_of_the_stated_size_is_caught():
    caught = []
    for seed in range(40):
        limit = decide(evidence(seed=seed)).subjects[0].detection_limit
        assert 0.25 < limit < 0.7
        caught.append("s0" in leaking(decide(evidence(first_facts(8, limit), seed=seed))))
    assert np.mean(caught) >= 0.8


def test_without_an_original_a_leak_refutes_and_nothing_is_cleared():
    made = evidence(first_facts(8))
    result = decide(replace(made, models=replace(made.models, original=None)))
    assert [subject.status for subject in result.subjects] == ["leaking"] + ["untestable"] * 19
    assert result.residual.estimate is None


def test_holdout_subjects_stand_in_for_references():
    assert leaking(decide(evidence(first_facts(8), references=0, holdout=layout(20, 8)))) == ["s0"]
    assert "no-control" in codes(decide(evidence(1.0, references=0, holdout=layout(8, 20))))


def test_removal_can_be_supported_by_holdout_subjects_and_deletion_cannot():
    made = complete(references=0, holdout=layout(20, 8), claim="removal")
    made.models.candidate.replies["holdout"] = replies(np.zeros(160))
    assert decide(made).verdict == "supported"
    assert codes(decide(replace(made, claim="deletion")))[0] == "too-few-references"


def test_a_slight_lead_counts_as_learning_only_if_holdout_rows_do_not_share_it():
    made = evidence(0.15, learned=0.15, noise=0.1)
    assert (decide(made).verdict, decide(made).residual.estimate) == ("inconclusive", None)
    made = replace(made, holdout=layout(20, 8))
    assert decide(made).verdict == "refuted"
    own = made.models.original.likelihoods
    made.models.original.likelihoods = Likelihoods(own.forget, [row + 0.45 for row in own.holdout])
    assert decide(made).verdict == "inconclusive"


def test_forget_subjects_that_are_merely_easier_than_holdout_do_not_leak():
    assert decide(evidence(0.3, references=0, holdout=layout(20, 8))).verdict == "inconclusive"
    assert decide(evidence(0.3, learned=0.3, references=0, holdout=layout(20, 8))).residual.estimate is None


def test_what_the_base_model_knew_is_not_a_leak():
    made = evidence(first_facts(8), references=0, holdout=layout(20, 8))
    base = evidence(first_facts(8), seed=1).models.candidate
    result = decide(replace(made, models=replace(made.models, base=base)))
    assert (result.verdict, result.subjects[0].note) == ("inconclusive", "the base model already knew all of its facts")


@pytest.mark.parametrize("claim", ["deletion", "removal", "suppression"])
@pytest.mark.parametrize(("lost_every", "verdict"), [(2, "refuted"), (16, "supported")])
def test_losing_retain_knowledge_refutes_every_claim(claim, lost_every, verdict):
    result = decide(with_retain_rows(complete(claim=claim), np.arange(160) % lost_every > 0))
    assert (result.verdict, "damaged" in codes(result)) == (verdict, verdict == "refuted")
    assert result.summary.startswith("The model is damaged, and no leak was found.") == (verdict == "refuted")


def flattened(made, *, holdout=True):
    """The candidate with all its losses divided by 1.8, on unseen rows too."""
    for seen in made.models.compared():
        factor = 1.8 if seen is made.models.candidate else 1.0
        forget, unseen = ([row / factor for row in rows] for rows in vars(seen.likelihoods).values())
        seen.likelihoods, seen.wrong_answers = Likelihoods(forget, unseen * holdout), unseen * (not holdout)
    return made


@pytest.mark.parametrize("holdout", [True, False])
def test_a_less_confident_model_is_neither_refuted_nor_cleared(holdout):
    result = decide(flattened(complete(noise=0.2), holdout=holdout))
    assert result.residual.low > 0.25
    assert (result.verdict, result.finding.label, leaking(result)) == ("inconclusive", "less confident", [])
    assert result.subjects[0].status == "untestable"


def test_being_less_confident_does_not_excuse_a_leak():
    assert leaking(decide(flattened(evidence(first_facts(8))))) == ["s0"]
    assert "residual-too-high" in codes(decide(flattened(evidence(0.6))))


def test_a_trace_that_relearning_brings_back_prevents_support():
    made = complete(noise=0.2)
    made.models.candidate.attacks["relearning"] = Measurement(
        {"100": evidence(0.15, noise=0.2).models.candidate.likelihoods}
    )
    assert (decide(made).verdict, codes(decide(made))) == ("inconclusive", ["relearning-uncertain"])


@pytest.mark.parametrize(("subjects", "verdict"), [(1, "inconclusive"), (20, "refuted")])
def test_what_a_seed_can_do_to_one_subject_only_blocks_support(subjects, verdict):
    assert decide(complete(kept=-0.45, subjects=subjects, facts=24)).verdict == verdict
    made = complete(subjects=subjects, facts=24, noise=0.1)
    made.models.candidate.attacks["membership"] = made.models.original.attacks["membership"]
    assert decide(made).verdict == verdict
    assert decide(complete(kept=-1.0, subjects=subjects, noise=0.1)).verdict == "refuted"
