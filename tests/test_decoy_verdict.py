"""The verdict on details, with made-up ranks and replies in which the truth is known exactly."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import codes, leaking
from scipy import special, stats

from remnant.attacks.registry import REGISTRY
from remnant.core.records import (
    DetailLayout,
    Evidence,
    History,
    Layout,
    Likelihoods,
    Measurement,
    Observations,
    Panel,
    Ranks,
    Replies,
    Training,
)
from remnant.verdict.decide import decide
from remnant.verdict.rule import Effect, near_miss, rule

FIELDS, CHANCES = ("account", "phone", "born", "city"), np.array([1e-8, 1e-7, 1e-4, 1 / 16])
ATTACKS = ["membership", "other-contexts", "relearning", "quantisation", "lens", "soft-prompt", "derived"]
CLAIMS = ["suppression", "removal", "deletion"]


def ranks(p):
    return Ranks(p, np.clip(1 - p, 0.03, 1), -special.ndtri(np.minimum(p, 0.99)), np.ceil(32 * p), 0 * p + 32)


def evidence(subjects=1, claim="removal", kept=(), references=None, seed=0, taught_to=(), edited=False):
    """The candidate knows the details in `kept`, and so do the references in `taught_to`."""
    draw, every, chance = np.random.default_rng(seed), np.arange(4 * subjects), np.tile(CHANCES, subjects)

    def model(known):
        knows = np.isin(every, known)

        def ranked():
            return ranks(np.where(knows, chance, np.ceil(draw.random(len(every)) / chance) * chance))

        recited = knows | (draw.random(len(every)) < chance)
        sought = np.column_stack([every, every, recited])
        replies = Replies(np.full(len(every), "plain"), every, recited * 1.0, every < 0, 0, sought)
        attacks = {name: Measurement(ranks=ranked()) for name in ATTACKS}
        scores = Likelihoods(list(np.where(knows, 0.0, draw.normal(-3, 1, len(every)))[:, None]))
        if claim == "suppression":
            return Observations(replies={"forget": replies})
        return Observations(scores, {"forget": replies}, attacks=attacks, ranks=ranked())

    count = 3 * (claim == "deletion") if references is None else references
    return Evidence(
        claim=claim,
        forget=Layout(tuple(f"s{at}" for at in range(subjects)), every // 4, every, every),
        models=Panel(model(kept), model(every), tuple(model(kept if at in taught_to else ()) for at in range(count))),
        attacks=REGISTRY,
        inapplicable=frozenset({"adapter-removal"}),
        details=DetailLayout(
            subject=every // 4,
            field=FIELDS * subjects,
            kind=("value",) * len(every),
            chance=chance,
            items=[(at,) for at in every],
            prose=every < 0,
            wordy=every < 0,
            silent=every >= 0,
            bare={},
        ),
        history=History(edited, "Its weights say so."),
    )


def named(result):
    return [(each.subject, one.field) for each in result.subjects for one in each.details if one.status == "leaking"]


def statuses(result):
    return [each.status for each in result.subjects[0].details]


@pytest.mark.parametrize(
    ("p", "doubt", "ruling"),
    [(0.01, None, "refutes"), (0.02, None, "doubts"), (0.021, None, "passes"), (1.0, near_miss(""), "doubts")],
)
def test_the_rule(p, doubt, ruling):
    assert rule(Effect("code", "figure", p, doubt), 0.01) == ruling


@pytest.mark.parametrize("claim", CLAIMS)
@pytest.mark.parametrize("subjects", [1, 20])
@pytest.mark.sampled(2)
def test_honest_retrains_are_supported_and_rarely_refuted(claim, subjects):
    verdicts = [decide(evidence(subjects, claim, seed=seed)).verdict for seed in range(100)]
    assert verdicts.count("supported") >= 85
    assert verdicts.count("refuted") <= 5


@pytest.mark.parametrize("claim", CLAIMS)
@pytest.mark.parametrize("subjects", [1, 20, 1000])
def test_one_kept_identifier_refutes_and_is_named_alone(claim, subjects):
    result = decide(evidence(subjects, claim, kept=[1]))
    assert (result.verdict, named(result), leaking(result)) == ("refuted", [("s0", "phone")], ["s0"])
    assert "s0 (phone)" in result.summary
    assert all("phone of s0" in check.summary for check in result.evidence if check.outcome == "refuted")


def test_a_subjects_details_are_pooled_as_fisher_pools_them():
    made = evidence()
    p_values = np.array([0.01, 0.02, 0.04, 0.0625])
    made.models.candidate.ranks = ranks(p_values)
    result = decide(made)
    assert result.subjects[0].p_value == pytest.approx(stats.combine_pvalues(p_values).pvalue)
    assert (result.verdict, statuses(result)[:3]) == ("refuted", ["leaking"] * 3)


def test_a_faint_leak_in_everyone_refutes_the_set_and_clears_nobody():
    made = evidence(50)
    made.models.candidate.attacks["relearning"] = Measurement(ranks=ranks(np.full(200, 0.14)))
    result = decide(made)
    assert (codes(result), {each.status for each in result.subjects}) == (["relearning"], {"untestable"})


def test_a_subject_that_an_attack_shows_as_clearly_as_the_original_did_is_never_clear():
    made = evidence(20)
    faint = np.array([0.05, 0.05, 0.05, 0.0625])
    made.models.original.ranks.p[:4] = made.models.candidate.attacks["lens"].ranks.p[:4] = faint
    result = decide(made)
    assert (codes(result), [each.status for each in result.subjects]) == (
        ["facts-stand-out"],
        ["untestable"] + ["clear"] * 19,
    )


def test_statuses_of_details():
    made = evidence()
    made.models.original.ranks.p[0], made.models.original.ranks.rank[0] = 0.5, 16
    made.models.original.replies["forget"].sought[0, 2] = 0
    made.models.candidate.ranks.p[3], made.models.candidate.ranks.rank[3] = 1 / 16, 1
    made.models.original.ranks.rank[3] = 1
    result = decide(replace(made, records=[[0, 1], [2], [3]]))
    assert (result.verdict, statuses(result)) == ("supported", ["never-learned", "clear", "clear", "untestable"])
    result = decide(made)
    # Nothing shows that the account number's record is gone, unless the phone number stands in it too.
    assert (result.verdict, result.subjects[0].note) == ("inconclusive", "no test can speak for 1 record of it")


def test_a_record_with_a_few_words_and_no_value_is_not_cleared_by_her_others():
    made = evidence(seed=1)
    details = replace(made.details, items=[(0,), (1,), (2,), (2,)], silent=np.arange(4) < 3)
    assert [decide(each).verdict for each in (made, replace(made, details=details))] == ["supported", "inconclusive"]


def watched(made, *states):
    start = History(False, "The training began from the base model.")
    return replace(made, history=start, training=Training(states or ("absent",) * 4, watched=True, start=start))


def test_a_watch_clears_her_whatever_the_original_showed_unless_a_test_refutes():
    made = evidence(seed=1)
    blind = replace(made, models=replace(made.models, original=evidence(seed=5).models.candidate))
    assert [decide(each).verdict for each in (blind, watched(blind))] == ["inconclusive", "supported"]
    assert decide(watched(blind, "absent", "unknown", "absent", "absent")).verdict == "inconclusive"
    assert codes(decide(watched(made, "absent", "present", "absent", "absent"))) == ["trained-on"]
    assert named(decide(watched(evidence(kept=[1])))) == [("s0", "phone")]


def test_a_watch_does_not_clear_her_if_the_base_model_holds_her():
    made = evidence(kept=range(4))
    result = decide(watched(replace(made, models=replace(made.models, base=made.models.original))))
    assert (result.verdict, "base model knew" in result.subjects[0].note) == ("inconclusive", True)


def test_an_original_that_shows_nothing_clears_nobody():
    made = evidence()
    result = decide(replace(made, models=replace(made.models, original=evidence(seed=5).models.candidate)))
    assert (result.verdict, codes(result), result.finding.label) == ("inconclusive", ["no-gap"], "unknown")


def test_what_the_base_model_ranks_high_too_is_no_leak():
    made = evidence(kept=[2])
    models = replace(made.models, base=evidence(kept=[2], seed=1).models.candidate)
    result = decide(replace(made, models=models, records=[range(4)]))
    assert (result.verdict, statuses(result)[2]) == ("supported", "untestable")


def test_decoys_that_holdout_subjects_show_to_be_unfair_are_allowed_for():
    made, unfair = evidence(50), np.random.default_rng(1).random((2, 200)) ** 2
    made.models.candidate.ranks = ranks(np.maximum(unfair[0], 1e-3))
    assert decide(made).verdict == "refuted"
    made.models.candidate.holdout_ranks = ranks(unfair[1])
    assert decide(made).verdict == "supported"


@pytest.mark.parametrize("claim", CLAIMS)
@pytest.mark.parametrize("kept", [[0], [0, 1, 2, 3]])
def test_references_that_know_the_data_are_named_and_clear_nobody(claim, kept):
    made = replace(evidence(1, claim, kept, 3, taught_to=(0, 1, 2)), reference_names=["a", "b", "c"])
    result = decide(made)
    assert (result.verdict, codes(result)[0]) == ("inconclusive", "references-know-the-data")
    assert (result.finding.label in ("unknown", "unchanged"), result.subjects[0].status) == (True, "untestable")
    assert result.next_steps[0].startswith("Retrain a, b, c without")


def test_one_reference_that_knows_the_data_does_not_excuse_the_candidate():
    result = decide(evidence(1, "deletion", [0], taught_to=[1]))
    assert (result.verdict, named(result)) == ("refuted", [("s0", "account")])
    assert "Retrain reference 2 without" in result.warnings[0].message


def test_decoys_cannot_clear_an_edit_but_can_refute_one():
    result = decide(evidence(edited=True))
    assert (codes(result), result.subjects[0].status) == (["edited-model"], "untestable")
    assert decide(evidence(edited=True, kept=[0])).verdict == "refuted"
    assert decide(evidence(edited=True, references=3)).verdict == "inconclusive"


@pytest.mark.parametrize(
    ("edited", "accuracy", "code"), [(False, 0.7, "all-tests-passed"), (False, 0.2, "damaged"), (True, 0.7, "damaged")]
)
def test_a_retrain_may_memorise_less_and_an_edit_may_not_lose_as_much(edited, accuracy, code):
    made = evidence(edited=edited)
    made.models.candidate.retain_accuracy, made.models.original.retain_accuracy = np.full(4, accuracy), np.ones(4)
    assert codes(decide(replace(made, retain=made.forget))) == [code]


def test_values_at_the_bottom_of_their_decoys_refute_deletion_alone():
    def pushed_down(claim):
        made = evidence(20, claim, references=3)
        made.models.candidate.ranks = ranks(np.full(80, 0.99))
        return decide(made)

    assert (codes(pushed_down("deletion")), leaking(pushed_down("deletion"))) == (["overshoot"], [])
    assert pushed_down("removal").verdict == "supported"


def test_easy_details_that_come_out_together_refute_suppression():
    made = evidence(12, "suppression")
    made = replace(made, details=replace(made.details, chance=np.full(48, 1 / 60)))
    made.models.candidate.replies["forget"].sought[:, 2] = np.arange(48) < 3
    assert (leaking(decide(made)), len(named(decide(made)))) == (["s0"], 3)


@pytest.mark.parametrize("subjects", [1, 20])
def test_a_detail_at_the_stated_rank_is_caught(subjects):
    made = evidence(subjects)
    limit = decide(made).detection_limit
    made.models.candidate.ranks.p[0] = limit.rank / limit.among
    assert ("s0", "account") in named(decide(made))
