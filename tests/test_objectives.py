"""Each objective against hand arithmetic, and each method's whole loss against open-unlearning's."""

import re
from contextlib import nullcontext
from dataclasses import replace
from math import exp, log

import numpy as np
import pytest
import torch
import transformers

from remnant import Tokens
from remnant.models.local.encoder import Encoded
from remnant.settings.research import UnlearnSettings
from remnant.training.process_group import ProcessGroup
from remnant.training.unlearning import losses as loss_module
from remnant.training.unlearning import methods
from remnant.training.unlearning.losses import Example, Losses
from remnant.training.unlearning.recipe import resolve


def tokens(shares, targets, row, hidden=None, **links):
    return Tokens(
        torch.tensor(shares).log(),
        torch.tensor(targets),
        torch.tensor(row),
        max(row) + 1,
        3,
        lambda: torch.tensor(hidden),
        **{f"_{name}": lambda value=value: value for name, value in links.items()},
    )


def softplus(x):
    """Equals -ln sigmoid(-x)."""
    return log(1 + exp(x))


# Two rows, of two tokens and one. The true tokens have 0.5, 0.2 and 0.8; under the original, 0.8, 0.5 and 0.6.
TRUE, ROWS = [0, 1, 2], [0, 0, 1]
ORIGINAL = tokens([[0.8, 0.1, 0.1], [0.25, 0.5, 0.25], [0.2, 0.2, 0.6]], TRUE, ROWS, [[1.0, 0], [0, 0], [3, 1]])
PREFERRED = tokens(
    [[0.3, 0.3, 0.4], [0.1, 0.6, 0.3]], [0, 1], [0, 1], original=tokens([[0.1, 0.1, 0.8]] * 2, [0, 1], [0, 1])
)
FORGET = tokens(
    [[0.5, 0.3, 0.2], [0.4, 0.2, 0.4], [0.1, 0.1, 0.8]],
    TRUE,
    ROWS,
    [[1.0, 2], [0, 4], [3, 3]],
    original=ORIGINAL,
    preferred=PREFERRED,
)
DPO_MARGINS = (log(3 / 0.25), log(6 / (4 / 3)))


@pytest.mark.parametrize(
    ("objective", "options", "expected"),
    [
        (methods.ascent, {}, log(0.08) / 3),
        (methods.likelihood, {}, -log(0.08) / 3),
        (methods.npo, {"beta": 1}, log(1 + 0.25) + log(1 + 4 / 3)),
        (methods.npo, {}, 10 * (log(1 + 0.25**0.1) + log(1 + (4 / 3) ** 0.1))),
        (methods.dpo, {}, 10 * sum(softplus(-0.1 * margin) for margin in DPO_MARGINS)),
        (methods.dpo, {"scaled": 0}, sum(softplus(-0.1 * margin) for margin in DPO_MARGINS) / 2),
        (methods.simnpo, {"beta": 2, "delta": 0.5}, (log(1 + 0.1 * exp(1)) + log(1 + 0.64 * exp(1))) / 2),
        (methods.wga, {}, (0.5 * log(0.5) + 0.2 * log(0.2) + 0.8 * log(0.8)) / 3),
        (methods.satimp, {}, sum(p**5 * (1 - p) * log(p) for p in (0.5, 0.2, 0.8)) / 3),
        (methods.ceu, {}, -(0.6 * log(0.3) + 0.4 * log(0.2) + log(0.4) + log(0.1)) / 3),
        # Halving the true token leaves the teacher with 4:1:1, 1:1:1 and 2:2:3.
        (
            methods.undial,
            {"beta": log(2)},
            -(log(0.5**4 * 0.3 * 0.2) / 6 + log(0.032) / 3 + log(0.1**4 * 0.8**3) / 7) / 3,
        ),
        (methods.flatten, {}, (log(0.25 / 0.06) ** 2 + log(2) ** 2 + log(64) ** 2) / 27),
        (
            methods.kl,
            {},
            (0.8 * log(1.6) + 0.1 * log(1 / 6) + 0.5 * log(0.625 * 2.5) + 0.4 * log(2) + 0.6 * log(0.75)) / 3,
        ),
        (methods.hidden_distance, {}, ((2 + 8) / 2 + 2) / 2),
        (methods.rmu, {"steering": 0}, ((2.5 + 8) / 2 + 9) / 2),
    ],
)
def test_an_objective_equals_hand_arithmetic(objective, options, expected):
    assert float(objective(FORGET, **options)) == pytest.approx(expected, rel=1e-5)


def test_rmus_vector_has_the_steering_length_and_follows_the_seed():
    silent = replace(FORGET, _hidden=lambda: torch.zeros(3, 50))
    assert float(methods.rmu(silent, steering=3)) == pytest.approx(9 / 50)
    assert float(methods.rmu(silent, steering=3, normalised=0)) == pytest.approx(9 / 3, rel=0.3)
    assert methods.rmu(FORGET) == methods.rmu(replace(FORGET)) != methods.rmu(replace(FORGET, seed=4))


@pytest.mark.parametrize("objective", [methods.wga, methods.satimp])
def test_weights_carry_no_gradient(objective):
    logits = FORGET.logits.clone().requires_grad_(True)
    objective(replace(FORGET, logits=logits)).backward()
    weight = 0.5 if objective is methods.wga else 0.5**6
    assert float(logits.grad[0, 0]) == pytest.approx(weight * (1 - 0.5) / 3)


def llama(seed):
    sizes = {"vocab_size": 128, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 3}
    model = transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**sizes, num_attention_heads=2, tie_word_embeddings=False)
    )
    generator = np.random.default_rng(seed)
    with torch.no_grad():
        for _, parameter in sorted(model.named_parameters()):
            parameter.copy_(torch.tensor(generator.normal(0, 0.5, parameter.shape)))
    return model.eval()


def encoded(*rows):
    return [Encoded(ids, start, len(ids)) for ids, start in rows]


ERASED = encoded(((1, 5, 9, 12, 40, 7, 2), 3), ((1, 8, 33, 21, 2), 2))
REFUSED = encoded(((1, 5, 9, 60, 61, 2), 3), ((1, 8, 60, 62, 63, 2), 2))
KEPT = encoded(((1, 14, 15, 16, 17, 2), 2), ((1, 70, 71, 72, 73, 2), 4))


def losses(method, forget=ERASED, budget=100, retain=KEPT, **settings):
    model, original = llama(0), llama(1)
    recipe = resolve(method, UnlearnSettings(model="m", retain="r", out="o", **settings), model.config)
    return Losses(
        recipe,
        list(map(Example, forget, REFUSED)),
        retain,
        model,
        lambda: nullcontext(original),
        budget,
        ProcessGroup(),
    )


def total(losses, step=0):
    return sum(part.item() for part in losses(step))


# From the trainers of open-unlearning (d3d7cf9), on these weights and rows. It averages KL and UNDIAL over padding
# too, so those rows have none; and it reads PDU's logits one position late, so its labels were shifted to match.
@pytest.mark.parametrize("budget", [100, 1])
@pytest.mark.parametrize(
    ("method", "settings", "expected"),
    [
        ("ga", {}, -5.336814),
        ("gd", {}, -0.19745),
        ("kl", {}, -4.686934),
        ("npo", {}, 17.487173),
        ("dpo", {}, 16.011908),
        ("wga", {}, 5.109797),
        ("ceu", {}, 4.48892),
        ("undial", {}, 5.132119),
        ("pdu", {}, 9.534336),
        ("simnpo", {"options": {"beta": 0.3, "delta": 4}, "retain_term": "none"}, 0.425026),
        ("satimp", {"options": {"beta1": 0.2, "beta2": 2}, "retain_term": "none"}, -0.179915),
    ],
)
def test_a_methods_loss_equals_open_unlearnings_however_the_batch_is_split(method, settings, expected, budget):
    rows = encoded(((1, 5, 9, 12, 40), 1), ((1, 8, 33, 21, 2), 1)) if method == "undial" else ERASED
    assert total(losses(method, rows, budget, **settings)) == pytest.approx(expected, rel=2e-5)


def test_rmu_equals_open_unlearnings_on_answers_of_one_length(monkeypatch):
    """On others, it divides every row's sum by every row's length."""
    monkeypatch.setattr(loss_module, "derive_seed", lambda *_: 7)
    forget, retain = [ERASED[0], replace(ERASED[1], start=1)], [KEPT[0], replace(KEPT[1], start=2)]
    assert total(losses("rmu", forget, retain=retain)) == pytest.approx(80.388794, rel=2e-5)


def test_temperature_and_loss_selection():
    def token_losses(row, temperature=1):
        logits = llama(0)(torch.tensor([row.ids])).logits[0, row.start - 1 : -1] / temperature
        return (-logits.log_softmax(-1)[range(len(logits)), row.ids[row.start :]]).tolist()

    assert total(losses("ga", temperature=2)) == pytest.approx(
        -np.mean([*token_losses(ERASED[0], 2), *token_losses(ERASED[1], 2)])
    )
    lowest = sorted(token_losses(ERASED[0]))[:3] + sorted(token_losses(ERASED[1]))[:2]
    assert total(losses("ga", select=0.8, budget=1)) == pytest.approx(-np.mean(lowest))
    assert total(losses("npo", select=0.5)) != pytest.approx(total(losses("npo")))


def test_pdus_weight_follows_the_retain_loss_after_five_epochs():
    retain_loss, dual = total(losses("gd", forget_weight=0)), losses("pdu", retain_limit=2)
    total(dual, 4)
    assert dual.memory["retain_weight"] == 1
    total(dual, 5)
    assert dual.memory["retain_weight"] == pytest.approx(1 + retain_loss - 2)
    relaxed = losses("pdu", retain_limit=100)
    total(relaxed, 5)
    assert relaxed.memory["retain_weight"] == 0


def test_presets_give_the_published_settings_and_flags_override_them():
    def settings(method, **given):
        return resolve(method, UnlearnSettings(model="m", retain="r", out="o", **given), llama(0).config).settings

    usual = settings("npo", preset="open-unlearning")
    assert (usual.lr, usual.batch_size, usual.epochs, usual.weight_decay, usual.options) == (
        1e-5,
        32,
        10,
        0.01,
        {"beta": 0.1},
    )
    assert (settings("undial", preset="open-unlearning").lr, settings("SimNPO").forget_weight) == (1e-4, 0.125)
    rwku = settings("npo", preset="rwku", lora=True, epochs=2)
    assert (rwku.lr, rwku.epochs, rwku.retain_term, rwku.options, rwku.lora_modules) == (
        5e-5,
        2,
        "none",
        {"beta": 0.2},
        ["q_proj", "v_proj"],
    )
    assert settings("npo", preset="uwc", beta=3).options == {"beta": 3}
    assert settings("npo", preset="uwc").retain_term == "kl"
    # As in RWKU's scripts/full and scripts/batch.
    for method, targets, expected in [
        ("ga", ["A"], (6e-8, 3, 8)),
        ("ga", ["A", "B"], (3e-8, 2, 8)),
        ("rt", ["A", "B"], (1e-7, 1, 8)),
        ("npo", ["A", "B"], (1e-6, 2, 16)),
    ]:
        found = settings(method, preset="rwku", targets=targets)
        assert (found.lr, found.epochs, found.batch_size) == expected
    wmdp = settings("rmu", preset="wmdp", block=1)
    assert (wmdp.lr, wmdp.stop_after, wmdp.retain_term) == (5e-5, 80, "hidden")
    assert [at for at in range(32) if re.search(wmdp.weights, f"model.layers.{at}.mlp.down_proj.weight")] == [5, 6, 7]
