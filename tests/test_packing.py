"""Packed scoring and generation, against plain uses of transformers on every architecture that is packed."""

import numpy as np
import pytest
import torch
import transformers

from remnant.models.local.attention import Rule, attending
from remnant.models.local.encoder import Encoded
from remnant.models.local.generation import generate
from remnant.models.local.packing import PACKABLE, by_shared_prefix, can_pack, pack
from remnant.models.local.queries import GenerationRequest
from remnant.models.local.scoring import score_batches, tight_batches

VOCABULARY = 40
CPU = torch.device("cpu")
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
GROUPED = SMALL | {"num_key_value_heads": 2, "head_dim": 8}
WINDOWED = GROUPED | {"sliding_window": 4}
BOTH_KINDS = WINDOWED | {"layer_types": ["sliding_attention", "full_attention"]}
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 16}
OWN_SETTINGS = {
    "gemma2": BOTH_KINDS | {"attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 4},
    "gemma3_text": BOTH_KINDS,
    "gemma3": {
        "text_config": BOTH_KINDS | {"vocab_size": VOCABULARY, "initializer_range": 0.3},
        "vision_config": VISION,
        "mm_tokens_per_image": 1,
    },
    "gpt_oss": BOTH_KINDS | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "mistral": WINDOWED,
    "mixtral": WINDOWED | {"num_local_experts": 4},
    "phi3": WINDOWED,
    "qwen2": BOTH_KINDS | {"use_sliding_window": True},
    "qwen3": BOTH_KINDS | {"use_sliding_window": True},
    "qwen3_moe": WINDOWED
    | {"use_sliding_window": True, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4, "scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": SMALL,
    "opt": SMALL | {"ffn_dim": 64, "word_embed_proj_dim": 32, "init_std": 0.3},
    # Its second layer has no rotary embedding.
    "smollm3": BOTH_KINDS | {"use_sliding_window": True, "no_rope_layer_interval": 2},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
}
ROWS = [(3, 4, 5, 6, 7, 8), (3, 4, 5, 9), (3, 4, 5, 10), (3, 4, 5, 6, 7, 8, 11, 12, 13), (14, 15), (3, 16, 7, 17, 18)]


def tiny(kind, **changes):
    settings = OWN_SETTINGS.get(kind, GROUPED)
    tokens = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 2}
    config = transformers.AutoConfig.for_model(kind, **settings | tokens | {"initializer_range": 0.3} | changes)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)


def plain_reply(model, prompt, length, stop_tokens):
    ids = list(prompt)
    while len(ids) < len(prompt) + length:
        if (token := int(model(torch.tensor([ids])).logits[0, -1].argmax())) in stop_tokens:
            break
        ids.append(token)
    return ids[len(prompt) :]


def written(model, requests, stop_tokens=()):
    ended = [row for rows in generate(model, requests, stop_tokens, 12, None) for row in rows]
    assert sorted(ended) == list(range(len(requests)))
    return [request.tokens for request in requests]


@pytest.mark.parametrize("kind", [*sorted(PACKABLE), "bloom"])
def test_scores_and_replies_equal_plain_passes(kind):
    model = tiny(kind)
    assert can_pack(model, 30) == (kind in PACKABLE)
    for hidden in (None, 7) if kind in PACKABLE else (None,):
        rows = [Encoded(ids, min(3, len(ids) - 1), len(ids), hidden) for ids in ROWS]
        for batch in score_batches(model, rows, 12):
            for index, scores in batch.items():
                ids, start = torch.tensor([ROWS[index]]), rows[index].start
                logits = model(
                    ids,
                    attention_mask=(ids != hidden).long() if hidden else None,
                    position_ids=torch.arange(ids.shape[1])[None],
                ).logits
                expected = logits[0].log_softmax(-1)[range(start - 1, ids.shape[1] - 1), ids[0, start:]]
                np.testing.assert_allclose(scores.logprobs, expected, atol=1e-4)

    lengths, stop_tokens = [9, 2, 14, 5, 1, 11], {plain_reply(model, ROWS[2], 4, ())[-1]}
    expected = [plain_reply(model, ids, length, stop_tokens) for ids, length in zip(ROWS, lengths, strict=True)]
    assert written(model, list(map(GenerationRequest, ROWS, lengths)), stop_tokens) == expected


@pytest.mark.parametrize(
    ("hidden", "dtype", "shares"),
    [(None, torch.bfloat16, True), (7, torch.bfloat16, False), (None, torch.float32, False)],
)
def test_off_the_cpu_heads_share_keys_only_where_a_fast_kernel_allows(monkeypatch, hidden, dtype, shares):
    attention, asked = torch.nn.functional.scaled_dot_product_attention, []

    def watched(*given, **options):
        asked.append(options["enable_gqa"])
        return attention(*given, **options)

    packing = pack(ROWS, CPU, hidden)
    states = [torch.randn(heads, packing.ids.shape[1], 8).to(dtype) for heads in (4, 2, 2)]
    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    on_cpu = packing.attend(None, *states, Rule())
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    torch.testing.assert_close(packing.attend(None, *states, Rule()), on_cpu)
    assert asked == [True, shares]


def test_transformers_still_chooses_attention_by_its_private_setting():
    model, layers = tiny("llama"), []
    model.set_attn_implementation("eager")
    with attending(model, lambda layer, query, *_: layers.append(layer) or query):
        model(torch.tensor([ROWS[0]]))
    assert layers == [block.self_attn for block in model.model.layers]
    assert model(torch.tensor([ROWS[0]]), output_attentions=True).attentions


def test_rows_past_the_length_at_which_positions_stretch_are_padded():
    model = tiny("llama", max_position_embeddings=4, rope_parameters={"rope_type": "dynamic", "factor": 2.0})
    assert can_pack(model, 4)
    ((_, batch),) = tight_batches(model, [Encoded(ROWS[3], 1, 9)], 100)
    assert batch.packing is None


def test_shared_prefixes_are_computed_once():
    packing = pack([(1, 2), (1, 2, 3), (1, 2, 4), (5,)], CPU)
    assert packing.ids.tolist() == [[1, 2, 3, 4, 5]]
    assert packing.positions.tolist() == [[0, 1, 2, 2, 0]]
    assert packing.places[2].tolist() == [0, 1, 3]
    assert list(by_shared_prefix([(5, 6, 7), (1, 2, 3), (1, 2, 4)], [1, 1, 1], 4)) == [[1, 2], [0]]


@pytest.mark.parametrize("kind", ["llama", "bloom"])
def test_sampling_keeps_to_its_nucleus_and_ignores_its_batch(kind):
    model = tiny(kind)
    shares = model(torch.tensor([ROWS[0]])).logits[0, -1].softmax(-1)
    ordered = shares.argsort(descending=True)
    nucleus = ordered[: int((shares[ordered].cumsum(0) < 0.6).sum()) + 1].tolist()
    drawn = written(model, [GenerationRequest(ROWS[0], 1, seed, top_p=0.6) for seed in range(200)])
    assert {tokens[0] for tokens in drawn} == set(nucleus)
    together = written(model, [GenerationRequest(ids, 6, seed) for seed, ids in enumerate(ROWS)])
    assert together == [written(model, [GenerationRequest(ids, 6, seed)])[0] for seed, ids in enumerate(ROWS)]


def test_the_turns_of_a_chat_that_is_longer_than_the_budget_are_computed_once():
    model, chat, tokens = tiny("llama"), tuple(np.random.default_rng(0).integers(3, VOCABULARY, 300).tolist()), []
    rows = [Encoded(chat[:end], end - 20, end) for end in range(60, 301, 20)]
    model.register_forward_pre_hook(lambda *call: tokens.append(call[2]["input_ids"].shape[1]), with_kwargs=True)
    found = {at: each for batch in score_batches(model, rows, 64) for at, each in batch.items()}
    assert tokens == [299]
    expected = model(input_ids=torch.tensor([chat])).logits[0].log_softmax(-1)[range(39, 299), chat[40:]]
    assert np.concatenate([found[at].logprobs for at in range(len(rows))]) == pytest.approx(expected.numpy(), abs=1e-4)


def test_cudnn_plans_none_of_the_ever_new_shapes():
    with attending(tiny("llama"), None):
        assert not torch.backends.cuda.cudnn_sdp_enabled()
    assert torch.backends.cuda.cudnn_sdp_enabled()
