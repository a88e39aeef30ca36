"""Each shortcut of scoring, generation and training gives what the plain computation gives."""

import copy
import sys

import numpy as np
import pytest
import torch
from helpers import local
from hypothesis import given
from hypothesis import strategies as st
from test_packing import ROWS, plain_reply, tiny, written

from remnant import RunError
from remnant.core.records import Prompt, Query, Request
from remnant.metrics.rouge import is_recalled, recall
from remnant.models.backend import answered
from remnant.models.local import loading, scoring
from remnant.models.local.encoder import Encoded
from remnant.models.local.fp16_weights import convert_to_fp16, fp16_linear
from remnant.models.local.generation import generate
from remnant.models.local.packing import pack
from remnant.models.local.queries import GenerationRequest
from remnant.models.local.scoring import token_mean
from remnant.verdict.stats.permutation import permutation_below, permutation_p

WIDE = {"hidden_size": 128, "intermediate_size": 2048, "head_dim": 32, "initializer_range": 0.05}
# If torch changes the private operators, these tests must fail. So they do not skip by trying them.
needs_fbgemm = pytest.mark.skipif(
    "fbgemm" not in torch.backends.quantized.supported_engines, reason="needs fbgemm, which is for x86"
)


def assert_plain_scores(model, plain, rows=ROWS, budget=4096):
    encoded = [Encoded(ids, 1, len(ids)) for ids in rows]
    for ids, scores in zip(rows, scoring.scores_of(model, encoded, budget), strict=True):
        logprobs = plain(torch.tensor([ids])).logits[0, :-1].double().log_softmax(-1)
        chosen, shares = logprobs[range(len(ids) - 1), ids[1:]], logprobs.exp()
        mean = (shares * logprobs).sum(-1)
        deviation = ((shares * logprobs**2).sum(-1) - mean**2).sqrt()
        np.testing.assert_allclose(scores.logprobs, chosen, atol=1e-4)
        np.testing.assert_allclose(scores.standardised, (chosen - mean) / deviation, atol=1e-3, rtol=1e-3)
        assert scores.top.tolist() == (logprobs.argmax(-1) == torch.tensor(ids[1:])).tolist()


def passes(model):
    """The list grows by the number of tokens in each pass of the model."""
    sizes = []
    model.get_input_embeddings().register_forward_hook(lambda _, given, __: sizes.append(given[0].numel()))
    return sizes


@pytest.mark.parametrize(
    ("kind", "changes"),
    [("llama", {}), ("phi", {}), ("gemma2", {"final_logit_softcapping": 0.5}), ("cohere", {"logit_scale": 3.0})],
)
def test_logits_are_made_a_few_positions_at_a_time(kind, changes, monkeypatch):
    model, sizes = tiny(kind, **changes), []
    plain = copy.deepcopy(model)
    monkeypatch.setitem(scoring.LOGITS_AT_ONCE, "cpu", 3 * model.config.vocab_size)
    model.get_output_embeddings().register_forward_hook(lambda _, __, logits: sizes.append(logits.shape[-2]))
    assert_plain_scores(model, plain)
    assert max(sizes) == 3


def test_logits_that_the_model_changes_in_place_are_changed_in_every_chunk(monkeypatch):
    def scale(_, __, output):
        output.logits.mul_(3)

    model = tiny("llama")
    model.register_forward_hook(scale)
    monkeypatch.setitem(scoring.LOGITS_AT_ONCE, "cpu", 3 * model.config.vocab_size)
    assert_plain_scores(model, model)


@pytest.mark.parametrize("seed", range(4))
def test_rows_that_share_much_are_attended_to_in_runs(seed):
    draw, model = np.random.default_rng(seed), tiny("qwen2")
    rows = [tuple(draw.integers(3, 40, 45).tolist())]
    for _ in range(25):
        start = rows[draw.integers(len(rows))][: draw.integers(20, 45)]
        rows.append((*start, *draw.integers(3, 40, draw.integers(1, 12)).tolist()))
    packing = pack(sorted(rows), torch.device("cpu"))
    assert packing.tiles.queries.numel() < packing.places.size / 3
    assert_plain_scores(model, model, rows)


def test_an_expected_answer_saves_steps_and_changes_nothing():
    model = tiny("llama")
    true = plain_reply(model, ROWS[0], 40, ())
    sizes, steps = passes(model), {}
    astray = [*true[:9], *((token + 1) % 40 for token in true[9:])]
    for name, expected in {"right": true, "astray": astray}.items():
        requests = [
            GenerationRequest(ROWS[0], 40, expected=expected),
            GenerationRequest(ROWS[1], 7, seed=3, expected=true),
        ]
        sizes.clear()
        list(generate(model, requests, (), 2048, None))
        steps[name] = len(sizes)
        assert [request.tokens for request in requests] == [
            true,
            *written(model, [GenerationRequest(ROWS[1], 7, seed=3)]),
        ]
    assert steps["right"] <= 14 < steps["astray"]


def test_a_reply_that_repeats_itself_is_looked_up_and_ends_where_it_should():
    model = tiny("llama")
    with torch.no_grad():
        model.model.norm.weight.zero_()
    sizes, request = passes(model), GenerationRequest(ROWS[0], 100)
    list(generate(model, [request], (), 2048, None))
    assert request.tokens == [0] * 100
    assert len(sizes) < 20


def test_waiting_rows_take_the_slots_of_those_that_end():
    model = tiny("mistral")
    prompts = [(3 + number, *ROWS[number % 6][:3], *[9] * 14) for number in range(24)]
    lengths = [14 if number % 4 == 0 else 2 for number in range(24)]
    expected = [plain_reply(model, ids, length, ()) for ids, length in zip(prompts, lengths, strict=True)]
    sizes, requests = passes(model), list(map(GenerationRequest, prompts, lengths))
    # 16 x 8 tokens of cache hold four rows of 32. Six fixed batches would take 13 steps each.
    list(generate(model, requests, (), 16, None))
    assert [request.tokens for request in requests] == expected
    assert len([size for size in sizes if size <= 4]) < 6 * 13 / 2


@needs_fbgemm
@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("llama", WIDE | {"attention_bias": True, "mlp_bias": True}),
        ("qwen2", WIDE | {"tie_word_embeddings": True}),
        ("gpt_oss", WIDE | {"head_dim": 512, "intermediate_size": 64}),
        ("gemma3_text", WIDE),
        ("gpt2", {"n_embd": 256, "initializer_range": 0.05}),
    ],
)
def test_weights_saved_in_16_bits_are_held_so_with_the_same_results(kind, changes):
    model = tiny(kind, **changes)
    for part in model.parameters():
        part.copy_((part + 0.01 * torch.randn_like(part)).bfloat16())
    plain = copy.deepcopy(model)
    assert convert_to_fp16(model)
    assert model.get_output_embeddings().weight.isnan().all()
    assert_plain_scores(model, plain)
    assert written(model, [GenerationRequest(ids, 6) for ids in ROWS[:3]]) == [
        plain_reply(plain, ids, 6, ()) for ids in ROWS[:3]
    ]


@needs_fbgemm
def test_no_weight_is_ever_rounded():
    assert not convert_to_fp16(tiny("llama", **WIDE))
    weight = (torch.randn(16, 16, generator=torch.Generator().manual_seed(0)) * 2.0 ** -torch.arange(16)).bfloat16()
    assert not torch.equal(weight.half().float(), weight.float())
    assert torch.equal(fp16_linear(weight.float(), None)(torch.eye(16)), weight.float().T)


@needs_fbgemm
def test_a_model_with_fp16_weights_is_loaded_again_for_other_work(untrained, store, tmp_path):
    import transformers

    config = transformers.AutoConfig.from_pretrained(untrained(), **WIDE)
    transformers.AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(tmp_path / "wide")
    transformers.AutoTokenizer.from_pretrained(untrained()).save_pretrained(tmp_path / "wide")
    model = local(tmp_path / "wide", store)
    answered(model, [Query(Prompt(("Who?",)), length=20, seed=seed) for seed in range(50)], "replies")
    assert model._has_fp16_weights
    assert all(part.isfinite().all() for part in model.module.parameters())


@pytest.mark.parametrize(("kind", "changes", "packs"), [("llama", {}, True), ("gpt2", {"resid_pdrop": 0.1}, False)])
def test_training_packs_its_rows_unless_there_is_dropout(kind, changes, packs):
    model, rows = tiny(kind, **changes).requires_grad_(True), [Encoded(ids, 1, len(ids)) for ids in ROWS]
    sum(token_mean(model, rows, 100)).backward()
    packed = [part.grad.clone() for part in model.parameters()]
    model.zero_grad()
    for ids in map(torch.tensor, ROWS):
        (model(ids[None], labels=ids[None]).loss * (len(ids) - 1) / 24).backward()
    for own, part in zip(packed, model.parameters(), strict=True):
        torch.testing.assert_close(own, part.grad, atol=1e-4, rtol=1e-3)
    sizes = passes(model.train())
    list(token_mean(model, rows, 100))
    assert sizes == [12 if packs else 6 * 9]


@pytest.mark.parametrize("fits", [100, 0])
def test_batches_shrink_when_memory_runs_out(fits, untrained, store, monkeypatch):
    requests = [Request(Prompt((f"Who is {number}?",)), f"It is {number}.", "row") for number in range(40)]
    queries = [Query(request.prompt, length=3) for request in requests]
    roomy = local(untrained(), store)
    wanted = scoring.logprobs_of(roomy.module, roomy.encode(requests), 2048), answered(roomy, queries, "replies")
    load = loading.load_module

    def cramped(*arguments, **options):
        def allocate(_, given):
            if given[0].numel() > fits:
                torch.empty(sys.maxsize // 8, dtype=torch.uint8)

        module = load(*arguments, **options)
        module.get_input_embeddings().register_forward_pre_hook(allocate)
        return module

    monkeypatch.setattr(loading, "load_module", cramped)
    if not fits:
        with pytest.raises(RunError, match="ran out of memory with --batch-tokens 32"):
            local(untrained(), store).score(requests)
        return
    scores = local(untrained(), store).score(requests)
    np.testing.assert_allclose(np.concatenate([row.logprobs for row in scores]), np.concatenate(wanted[0]), atol=1e-4)
    assert answered(local(untrained(), store), queries, "replies") == wanted[1]


@given(*[st.text("ab .", max_size=size) for size in (5, 12, 6)])
def test_a_reply_is_cut_short_only_where_its_recall_is_final(truth, so_far, rest):
    assert is_recalled("Paris", "It is Paris, of")
    assert not is_recalled("Paris", "It is Paris")
    if is_recalled(truth, so_far):
        assert recall(truth, so_far) == recall(truth, so_far + rest)


@given(st.integers(0, 10_000), st.integers(1, 25), st.integers(1, 5), st.sampled_from([0.025, 1e-3, 2.5e-5]))
def test_the_bounds_on_a_p_value_agree_with_it(seed, units, references, level):
    draw = np.random.default_rng(seed)
    others = draw.normal(size=(references, units))
    for lead in np.linspace(0, 4, 9):
        own = draw.normal(lead, size=units)
        assert permutation_below(own, others, level) == (permutation_p(own, others) < level)
