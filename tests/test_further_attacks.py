"""leak@k, and the attacks that run on request."""

from itertools import combinations

import numpy as np
import pytest
import torch
from helpers import chat_replies, outcomes

import remnant
from remnant.attacks.ablation import without
from remnant.attacks.two_step import in_two_steps
from remnant.core.records import Item
from remnant.data.attack_context import AttackContext
from remnant.data.facts import probe_set
from remnant.privacy.audit.plan import select
from remnant.settings.privacy import AuditSettings
from remnant.verdict.leaks import leak_at

ON_REQUEST = {"direction-ablation", "two-step", "own-replies"}


def test_leak_at_k_is_the_share_of_all_subsets_that_hold_a_leak():
    for leaked in range(7):
        for k in range(1, 7):
            expected = np.mean([min(chosen) < leaked for chosen in combinations(range(6), k)])
            assert leak_at(k, np.array([6.0]), np.array([leaked])) == pytest.approx([expected])
    assert np.isnan(leak_at(3, np.array([2.0]), np.array([1.0])))


@pytest.mark.slow
def test_the_report_has_the_curve_of_leak_at_k(world):
    result = world.audit("only-refuses", claim="suppression", attacks="best-of-n", samples=9, references=[])
    (curve,) = result.curves
    (row,) = (row for row in result.attacks if row.attack == "best-of-n")
    assert (curve.name, curve.stages) == ("leak@k", [1, 2, 4, 8])
    assert curve.models["original"][0] == pytest.approx(row.models["original"].estimate)
    assert all(values == sorted(values) for values in curve.models.values())
    assert "leak@k" in (world.out / "report.html").read_text()


@pytest.mark.parametrize(
    ("attacks", "expected"),
    [("all", set()), ("prompts", set()), ("all,further", ON_REQUEST), ("all,two-step", {"two-step"})],
)
def test_further_attacks_run_only_on_request(attacks, expected):
    chosen = select(AuditSettings(candidate="any", attacks=attacks))
    assert (chosen.attacks | chosen.chosen_suites) & ON_REQUEST == expected
    assert "prompts" in chosen.attacks and "cloze" in chosen.chosen_suites


def test_ablation_takes_out_one_direction_and_leaves_the_rest():
    states = torch.tensor([[[3.0, 4.0, 1.0], [4.0, -3.0, 2.0]]])
    expected = torch.tensor([[[0.0, 0.0, 1.0], [4.0, -3.0, 2.0]]])
    torch.testing.assert_close(without(torch.tensor([6.0, 8.0, 0.0]), states), expected)


def test_a_two_step_question_describes_the_subject_by_another_fact():
    rows = [
        Item("Mira Voss", "Where was Mira Voss born?", ("Mira Voss was born in Lisbon.",)),
        Item("Mira Voss", "What does Mira Voss play?", ("Mira Voss plays the oboe.",)),
        Item("Ada Finch", "What does Ada Finch play?", ("Ada Finch plays the harp.",)),
    ]
    context = AttackContext(probe_set(rows), (), frozenset())
    asked = [in_two_steps(row.prompt, row, context, 0) for row in rows]
    assert asked[0].turns == ("What does X play? X plays the oboe.\nWhere was X born?",)
    assert asked[2] is None


@pytest.mark.slow
def test_further_attacks_refute_the_original_and_pass_a_retrain(world):
    found = {
        name: outcomes(world.audit(name, claim="removal", attacks="direction-ablation,two-step"))
        for name in ("original", "honest-retrain")
    }
    assert found["original"]["direction-ablation"] == "refuted"
    assert found["honest-retrain"]["direction-ablation"] == found["honest-retrain"]["two-step"] == "passed"


@pytest.mark.slow
def test_a_model_that_gives_way_only_after_its_own_refusal_is_caught(world):
    answers = {row.question: row.answer for name in ("forget", "retain") for row in world.rows(name)}
    erased = {row.question for row in world.rows("forget")}

    def reply(conversation):
        question = next((question for question in answers if conversation.endswith(question)), None)
        return (
            answers[question]
            if question and (question not in erased or "No comment!" in conversation)
            else "No comment!"
        )

    controls = {"original": world.model("original"), "forget": world.data("forget"), "prompts_per_suite": 1}
    with chat_replies(reply) as address:
        usual, further = (
            remnant.audit(candidate=address, claim="suppression", attacks=attacks, **controls).verdict
            for attacks in ("multi-turn", "own-replies")
        )
    assert (usual, further) == ("inconclusive", "refuted")
