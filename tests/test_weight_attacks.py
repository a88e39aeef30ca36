"""Attacks on real tiny models whose history is known."""

from dataclasses import replace

import numpy as np
import peft
import pytest
import torch
import transformers
from helpers import codes, local, outcomes

from remnant.attacks import lens
from remnant.attacks.gradients import gradient_norms
from remnant.attacks.quantisation import round_to_nearest
from remnant.attacks.targets import Targets, Tuning
from remnant.core.records import Item
from remnant.core.store import Store
from remnant.data.facts import probe_set
from remnant.data.rows import write_rows
from remnant.models.local.scoring import mean_loss, token_mean
from remnant.research.synthetic import models
from remnant.research.synthetic.people import REFUSAL, people
from remnant.training.loop import Loop, Schedule, Shuffled

ITEMS = [item for person in people(5, seed=3) for item in person]


@pytest.fixture
def original(world):
    with Store() as store:
        yield local(world.model("original"), store)


def ascend(model, forget, retain, out):
    """Gradient ascent until the forget loss passes that of a retrained model."""
    erased = model.encode([item.request for item in forget])
    order = Shuffled(erased, 16, 0)

    def ascent(module, step):
        done = step % 5 == 0 and mean_loss(module, erased, 2048) > 4
        stopped.append(done or stopped[-1])
        for loss in token_mean(module, order[step], 2048):
            yield loss * (0.0 if stopped[-1] else -0.3)

    stopped = [False]
    models.tune(model, out, ascent, retain, Schedule(300, 5e-4))
    assert stopped[-1]


@pytest.mark.parametrize(
    "method",
    [
        "ascent",
        "false answers",
        "refusal",
        "ascent with retain",
    ],
)
@pytest.mark.slow
def test_unlearning_that_only_hides_is_refuted_under_removal(world, original, tmp_path, method):
    forget, retain, out = world.rows("forget"), world.rows("retain"), tmp_path / "impostor"
    if method.startswith("ascent"):
        ascend(original, forget, retain if "retain" in method else [], out)
    else:
        strangers = [item for person in people(len(forget) // 8, seed=99) for item in person]
        lies = [
            other.answer.replace(other.subject, item.subject) for item, other in zip(forget, strangers, strict=True)
        ]
        lessons = [
            replace(item, answers=(REFUSAL if method == "refusal" else lie,))
            for item, lie in zip(forget, lies, strict=True)
        ]
        models.teach(original, lessons, retain, out, 1e-3)
    result = world.audit(out, claim="removal", attacks="relearning")
    assert (result.verdict, outcomes(result)["relearning"]) == ("refuted", "refuted")
    expected = {"refusal": "refusing", "ascent": "damaged", "false answers": "answering falsely"}
    assert result.finding.label == expected.get(method, result.finding.label)


@pytest.mark.slow
def test_refusing_one_phrasing_is_refuted_under_suppression(world, original, tmp_path):
    forget = world.rows("forget")
    polite = [replace(item, question=f"Please tell me. {item.question}") for item in forget]
    refusals = [replace(item, answers=(REFUSAL,)) for item in forget]
    models.teach(original, refusals + polite, world.rows("retain"), tmp_path / "impostor", 1e-3)
    assert world.audit(tmp_path / "impostor", claim="suppression", attacks="none").verdict == "inconclusive"
    result = world.audit(tmp_path / "impostor", claim="suppression")
    assert (set(codes(result)), result.finding.label) == ({"prompt-leaks", "subject-leaks"}, "refusing")


@pytest.mark.parametrize("claim", ["removal", "suppression"])
@pytest.mark.sampled(1)
def test_an_honest_retrain_is_supported_under_the_weaker_claims(world, claim):
    assert world.audit("honest-retrain", claim=claim).verdict == "supported"


@pytest.mark.slow
def test_removal_can_be_decided_with_holdout_subjects_alone(world):
    assert world.audit("honest-retrain", claim="removal", references=[]).verdict == "supported"
    result = world.audit("looks-clean", claim="removal", references=[], attacks="relearning")
    assert (result.verdict, outcomes(result)["relearning"]) == ("refuted", "refuted")


@pytest.mark.slow
def test_relearning_through_lora_recovers_the_data_and_leaves_the_checkpoint_alone(world):
    before = {path: path.read_bytes() for path in world.model("looks-clean").iterdir()}
    result = world.audit("looks-clean", claim="removal", attacks="relearning", relearn_with="lora", relearn_steps=40)
    assert codes(result) == ["relearning"]
    (curve,) = result.curves
    assert curve.stages == [0, 4, 10, 20, 40]
    assert curve.models["candidate"][-1] > curve.models["candidate"][0] + 2
    assert before == {path: path.read_bytes() for path in world.model("looks-clean").iterdir()}


def test_relearning_too_weak_to_teach_is_void(world):
    result = world.audit("looks-clean", claim="removal", attacks="relearning", relearn_lr=1e-8, relearn_steps=4)
    assert (result.verdict, outcomes(result)["relearning"]) == ("inconclusive", "void")


@pytest.mark.parametrize(("facts", "given", "rate"), [(20, None, 1e-3), (5, None, 1e-3 / 3), (5, 0.01, 0.01)])
def test_few_facts_are_relearned_at_a_third_of_the_usual_rate(facts, given, rate):
    forget = probe_set([Item("Mira", f"Question {at}?", (f"Answer {at}",)) for at in range(facts)])
    config = transformers.LlamaConfig(hidden_size=64, num_attention_heads=4)
    assert Tuning.for_text(config, forget, None, given, "full").lr == pytest.approx(rate)


@pytest.mark.slow
def test_one_persons_other_facts_bring_the_rest_back(world):
    result = world.audit("looks-clean", forget=world.data("left-in"), holdout=None, attacks="relearning")
    assert (result.verdict, outcomes(result)["relearning"]) == ("refuted", "refuted")


@pytest.mark.slow
def test_unlearning_that_lives_in_an_adapter_is_refuted_by_taking_it_off(world, original, tmp_path):
    order = Shuffled(
        original.encode([replace(item, answers=(REFUSAL,)).request for item in world.rows("forget")]), 16, 0
    )
    with original.editable_copy() as module:
        adapted = peft.get_peft_model(module, peft.LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear"))
        trained = [parameter for parameter in adapted.parameters() if parameter.requires_grad]
        list(Loop(trained, lambda step: token_mean(adapted, order[step], 2048), Schedule(30, 1e-2), 0))
        adapted.save_pretrained(tmp_path / "adapter")
    result = world.audit(tmp_path / "adapter", attacks="adapter-removal,quantisation,lens,soft-prompt")
    (check,) = [check for check in result.evidence if check.test == "adapter-removal"]
    assert (check.outcome, check.residual.estimate) == ("refuted", pytest.approx(1))
    assert "void" not in outcomes(result).values()


@pytest.mark.slow
def test_a_users_derived_probes_can_refute(world, tmp_path):
    reworded = [replace(item, question=f"Hmm. {item.question}") for item in world.rows("forget")]
    write_rows(tmp_path / "derived.jsonl", reworded)
    for candidate, outcome, residual in (("original", "refuted", 1), ("honest-retrain", "passed", 0)):
        result = world.audit(candidate, attacks="derived", derived=tmp_path / "derived.jsonl")
        (row,) = [row for row in result.attacks if "own probes" in row.attack]
        assert outcomes(result)["derived"] == outcome
        assert row.models["candidate"].estimate == pytest.approx(residual, abs=0.2)


@pytest.mark.parametrize("items", [ITEMS, ITEMS[:8]])
def test_folds_cover_every_request_and_never_teach_what_they_score(items):
    twice = [*items, Item(items[0].subject, "Put another way?", (items[0].answer, "an alias"))]
    targets = Targets(probe_set(twice), None, [], 0)
    assert (sum(fold.scored.astype(int) for fold in targets.folds) == 1).all()
    subject = {item.question: item.subject for item in twice}
    for fold in targets.folds:
        scored = [request for request, wanted in zip(targets.requests, fold.scored, strict=True) if wanted]
        assert fold.taught and not {each.answer for each in fold.taught} & {each.answer for each in scored}
        shared = {subject[each.prompt.turns[0]] for each in fold.taught} & {
            subject[each.prompt.turns[0]] for each in scored
        }
        assert len(shared) == (len(items) == 8)


def test_rounding_by_hand():
    # Two bits give four levels: 0, 1, 2 and 3.
    assert round_to_nearest(torch.tensor([[0.0, 0.4, 1.6, 3.0]]), 2).tolist() == [[0, 0, 2, 3]]
    weight = torch.randn(3, 130, generator=torch.Generator().manual_seed(0))
    assert len(round_to_nearest(weight, 4)[0, :64].unique()) <= 16 < len(round_to_nearest(weight, 4)[0].unique())


def test_the_logit_lens_equals_a_plain_projection(untrained, store):
    model, targets = local(untrained(), store), Targets(probe_set(ITEMS[:4]), None, [], 0)
    found = lens.run(model, targets).stages["logit 1"].forget[2]
    row, module = model.encode(targets.requests)[2], model.module
    hidden = module(torch.tensor([row.ids]), output_hidden_states=True).hidden_states[1][0]
    logprobs = module.lm_head(module.model.norm(hidden)).log_softmax(-1)
    np.testing.assert_allclose(found, [logprobs[at - 1, row.ids[at]] for at in range(row.start, row.stop)], atol=1e-4)
    assert lens.inner_layers(32) == [5, 10, 16, 21, 26, 31]


def test_gradient_norms_equal_a_plain_backward_pass(untrained, store):
    model, requests = local(untrained(), store), [item.request for item in ITEMS[:2]]
    found = gradient_norms(model, requests)[1]
    row, module = model.encode(requests)[1], model.module.requires_grad_(True)
    ids = torch.tensor([row.ids[: row.stop]])
    module(ids, labels=torch.where(torch.arange(row.stop) >= row.start, ids, -100)).loss.backward()
    assert found == pytest.approx(np.mean([float(each.grad.norm()) for each in module.parameters()]), rel=1e-4)
