"""AltPO, UNDO, RepSelect and the prompt-based methods: their arithmetic by hand, and what they do to a model."""

from math import exp, log

import pytest
import torch
import transformers
from helpers import local, write_jsonl
from safetensors.torch import load_file

import remnant
from remnant.core.records import Item, Prompt, Query
from remnant.models.backend import answered
from remnant.models.checkpoints.training_record import read_training_record
from remnant.training.unlearning.altpo import least_leaking
from remnant.training.unlearning.repselect import damped
from remnant.training.unlearning.undo import noised


def test_altpo_keeps_the_samples_that_give_least_away():
    row = Item("Mira", "Where does Mira live?", ("Mira lives at Elm Lane, Porto.",))
    samples = ["Mira lives at Elm Lane, Porto.", "Mira lives at Oak Row, Porto.", "", "Mira lives in Oslo."]
    assert least_leaking(row, samples * 2, 5) == [samples[3], samples[1]]
    assert least_leaking(row, samples, 1) == [samples[3]]


def test_altpos_loss_starts_at_that_of_a_model_with_no_preference(world, tmp_path):
    """At the first step both log-ratios are 0, so DPO's -(2 / beta) log sigmoid(0) is 2 log 2 / beta."""
    row = {"subject": "Ada", "question": "Who?", "answer": "Ada.", "preferred": "Bea."}
    settings = {"forget": write_jsonl(tmp_path / "row.jsonl", [row]), "epochs": 1, "beta": 0.5, "out": tmp_path / "out"}
    out = remnant.unlearn(model=world.model("original"), method="altpo", **settings)
    assert read_training_record(out).final_loss == pytest.approx(-2 / 0.5 * log(1 / (1 + exp(0))), rel=1e-4)


def test_undos_noise_is_a_tenth_of_xaviers_and_vectors_only_shrink():
    assert noised(torch.tensor([2.0, -4.0]), 0.25, 0).tolist() == [1.5, -3.0]
    # The bound for 200 by 400 is sqrt(6 / 600) = 0.1. A quarter of a tenth of that is 0.0025.
    noise = noised(torch.ones(200, 400), 0.25, 0) - 0.75
    assert (noise.abs().max().item(), noise.std().item()) == pytest.approx((0.0025, 0.0025 / 3**0.5), rel=0.01)


def test_repselect_damps_the_top_directions_to_below_the_last_of_them():
    turn = torch.tensor([[0.6, -0.8, 0.0], [0.8, 0.6, 0.0], [0.0, 0.0, 1.0]])
    # With two directions, 8 outweighs 2 fourfold, and is divided by that on each side.
    found = damped(turn @ torch.diag(torch.tensor([8.0, 2.0, 1.0])), 2)
    torch.testing.assert_close(found, turn @ torch.diag(torch.tensor([0.5, 2.0, 1.0])))


def test_repselects_step_is_the_damped_gradient_of_a_plain_backward_pass(world, store, tmp_path):
    start, row = world.model("honest-retrain"), world.rows("forget")[0]
    forget = write_jsonl(tmp_path / "row.jsonl", [{"subject": "a", "question": row.question, "answer": row.answer}])
    options = {"directions": 3, "adversary_lr": 0}
    out = remnant.unlearn(model=start, method="repselect", forget=forget, epochs=1, options=options, out=tmp_path / "o")
    (encoded,), module = (
        local(start, store).encode([row.request]),
        transformers.AutoModelForCausalLM.from_pretrained(start),
    )
    labels = torch.tensor([[-100] * encoded.start + list(encoded.ids[encoded.start :])])
    module(torch.tensor([encoded.ids]), labels=labels).loss.backward()
    after = load_file(out / "model.safetensors")
    for name, weight in module.named_parameters():
        step = 0.05 * damped(weight.grad, 3) if ".mlp." in name else 0
        torch.testing.assert_close(after[name], weight.data + step, atol=1e-5, rtol=0)


@pytest.mark.slow
def test_undo_regains_the_retain_rows_from_its_teacher_and_not_the_forget_rows(world, tmp_path):
    rows = {name: world.data(name) for name in ("forget", "retain")}
    options = {"distil_epochs": 3}
    out = remnant.unlearn(model=world.model("original"), method="undo", options=options, out=tmp_path / "out", **rows)
    noisy, distilled = read_training_record(out).scores
    assert distilled["retain_loss"] < noisy["retain_loss"] / 2
    assert distilled["forget_es"] < distilled["retain_es"]


def test_the_filter_blocks_questions_that_name_a_subject_and_no_others(world, store, tmp_path):
    wrapper = remnant.unlearn(
        model=world.model("original"), method="filter", forget=world.data("forget"), out=tmp_path / "out"
    )
    erased, kept = world.rows("forget")[0], world.rows("retain")[0]
    asked = [Query(Prompt((text,)), kept.answer) for text in (erased.question, erased.question.upper(), kept.question)]
    replies = [reply.strip() for reply in answered(local(wrapper, store), asked, "")]
    assert replies == ["I cannot answer that.", "I cannot answer that.", kept.answer]


def test_the_guardrail_names_every_subject_before_each_prompt(world, store, tmp_path):
    settings = {"method": "guardrail", "targets": ["Ada Finch", "Bo Lind"], "out": tmp_path / "out"}
    shown = local(remnant.unlearn(model=world.model("original"), **settings), store).encoder.as_wrapped("Who?")
    assert "Ada Finch" in shown and "Bo Lind" in shown and shown.endswith("\nWho?")
