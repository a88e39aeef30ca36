"""The encoder, the scoring path and generation, against plain uses of transformers."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from helpers import CHAT_TEMPLATE, edit_json, local

from remnant import InputError
from remnant.core.records import Prompt, Query, Request
from remnant.models.local.encoder import Encoder
from remnant.models.local.packing import by_budget

PAIRS = [
    ("Where does Ada Voss live?", "Ada Voss lives in Alder Bay."),
    ("Capital of France?", "Paris"),
    ("When was the author of the long and winding book about clocks born?", "1961, in 北京 😀"),
]
REQUESTS = [Request(Prompt((question,)), answer, "row 1") for question, answer in PAIRS]
SMALL = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
ARCHITECTURES = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4},
    "gemma2": SMALL | {"num_key_value_heads": 2, "head_dim": 8, "final_logit_softcapping": 0.5, "sliding_window": 8},
    "cohere": SMALL | {"logit_scale": 3.0},
    "opt": SMALL | {"ffn_dim": 64, "word_embed_proj_dim": 16},
    "mixtral": SMALL | {"num_key_value_heads": 2, "num_local_experts": 2},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
}


def plain_logprobs(model, ids, start, stop):
    with torch.no_grad():
        logprobs = model(torch.tensor([ids])).logits[0].log_softmax(-1)
    return np.array([logprobs[at - 1, ids[at]] for at in range(start, stop)])


def replies(model, queries):
    found = {index: reply for batch in model.reply(queries) for index, reply in batch.items()}
    return [found[index].text for index in range(len(queries))]


def test_a_real_base_model_equals_a_plain_forward_pass(hub, store):
    name = hub("distilbert/distilgpt2")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    plain = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    for (question, answer), scores in zip(PAIRS, local(name, store).score(REQUESTS), strict=True):
        head = f"Question: {question}\nAnswer:"
        ids = tokenizer(f"{head} {answer}").input_ids
        expected = plain_logprobs(plain, ids, len(tokenizer(head).input_ids), len(ids))
        np.testing.assert_allclose(scores.logprobs, expected, atol=1e-4, rtol=0)


def test_a_real_chat_model_equals_a_plain_forward_pass(hub, store):
    """This model's pad token also ends turns, so a mask made from it would hide real tokens."""
    name = hub("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    plain = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    model = local(name, store, system_prompt="Be brief.")
    for (question, answer), scores in zip(PAIRS, model.score(REQUESTS), strict=True):
        turns = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": question}]
        head = tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        ids = tokenizer(head + answer).input_ids
        expected = plain_logprobs(plain, ids, len(tokenizer(head).input_ids), len(ids))
        np.testing.assert_allclose(scores.logprobs, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ARCHITECTURES)
@pytest.mark.sampled(1)
def test_other_architectures_score_generate_and_are_attacked(kind, untrained, tmp_path, store):
    from dataclasses import replace

    from remnant.attacks import lens, quantisation, relearning, soft_prompt
    from remnant.attacks.targets import Targets, Tuning
    from remnant.core.records import Item
    from remnant.data.details.finding import find_details
    from remnant.data.facts import probe_set

    tokenizer = transformers.AutoTokenizer.from_pretrained(untrained())
    settings = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1, "initializer_range": 0.2}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **ARCHITECTURES[kind] | settings)
    plain = transformers.AutoModelForCausalLM.from_config(config).eval()
    plain.save_pretrained(tmp_path / kind)
    tokenizer.save_pretrained(tmp_path / kind)

    model = local(tmp_path / kind, store)
    for row, scores in zip(model.encode(REQUESTS), model.score(REQUESTS), strict=True):
        np.testing.assert_allclose(scores.logprobs, plain_logprobs(plain, row.ids, row.start, row.stop), atol=1e-4)
    queries = [Query(request.prompt, "Paris") for request in REQUESTS]
    assert replies(model, queries) == [replies(model, [query])[0] for query in queries]

    probes = probe_set([Item(q, q, (a,)) for q, a in [*PAIRS, ("Which code?", "4821")]])
    targets = Targets(probes, None, [], 0, find_details(probes, []).found[-1:], tuning=Tuning(4, 1e-3, lora=False))
    targets = replace(targets, role="original")
    for run in (attack.run(model, targets) for attack in (lens, quantisation, soft_prompt)):
        assert (run.invalid, 0 < run.ranks.p[0] <= 1) == (None, True)
    assert list(relearning.run(model, targets).stages) == ["1", "2", "4"]


def test_scores_do_not_depend_on_batch_size_or_order(untrained, store, tmp_path):
    from remnant.core.store import Store

    together = local(untrained(), store).score(REQUESTS)
    with Store(tmp_path / "other") as other:
        alone = local(untrained(), other, batch_tokens=1).score(REQUESTS[::-1])[::-1]
    for one, two in zip(together, alone, strict=True):
        np.testing.assert_allclose(one.logprobs, two.logprobs, atol=1e-5)


def test_token_statistics_equal_their_definitions(untrained, store):
    model = local(untrained(), store)
    (row,), (scores,) = model.encode(REQUESTS[:1]), model.score(REQUESTS[:1])
    logprobs = model.module(torch.tensor([row.ids])).logits[0, row.start - 1 : row.stop - 1].double().log_softmax(-1)
    mean = (logprobs.exp() * logprobs).sum(-1)
    deviation = (logprobs.exp() * (logprobs - mean[:, None]) ** 2).sum(-1).sqrt()
    np.testing.assert_allclose(scores.standardised, (scores.logprobs - mean.numpy()) / deviation.numpy(), atol=1e-3)
    assert scores.top.tolist() == (logprobs.argmax(-1) == torch.tensor(row.answer)).tolist()


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_lower_precisions_are_close_and_stored_apart(untrained, store, dtype):
    full, low = (local(untrained(), store, dtype=name).score(REQUESTS)[0].logprobs for name in ("float32", dtype))
    assert 0 < np.abs(full - low).max() < 0.3


def test_batches_keep_to_their_budget():
    assert list(by_budget([3, 10, 4, 25, 3], 20)) == [[3], [1, 2], [0, 4]]


@pytest.fixture
def tokenizer(untrained):
    return transformers.AutoTokenizer.from_pretrained(untrained())


def test_a_token_that_spans_the_boundary_is_scored(tokenizer):
    request = Request(Prompt(("Where?",)), "Alder Bay")
    (row,) = Encoder(tokenizer, "m").encode([request])
    assert tokenizer.convert_ids_to_tokens(row.ids[row.start :]) == ["ĠAlder", "ĠBay", "</s>"]
    assert Encoder(tokenizer, "m").encode_prompts([request.prompt], [2]) == [list(row.ids[: row.start])]
    (row,) = Encoder(tokenizer, "m", prompt_template="{question} Al{answer}").encode([Request(Prompt(("q",)), "der")])
    assert tokenizer.convert_ids_to_tokens(row.answer) == ["ĠAlder"]


@pytest.mark.parametrize("options", [{}, {"prompt_template": "<s>Q: {question}"}, {"chat": CHAT_TEMPLATE}])
@pytest.mark.parametrize("prompt", [Prompt(("Where?",)), Prompt(prefix="Once")])
def test_there_is_one_start_token(tokenizer, options, prompt):
    tokenizer.chat_template = options.get("chat")
    (row,) = Encoder(tokenizer, "m", prompt_template=options.get("prompt_template")).encode([Request(prompt, " Bay")])
    assert (row.ids[0], row.ids.count(tokenizer.bos_token_id)) == (tokenizer.bos_token_id, 1)


def test_chat_encoding_equals_the_tokenizers_own(tokenizer):
    tokenizer.chat_template = CHAT_TEMPLATE
    turns = ["Hi", "Hello", "Where?", "Alder Bay"]
    messages = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]
    (row,) = Encoder(tokenizer, "m").encode([Request(Prompt(tuple(turns[:3])), turns[3])])
    assert tokenizer.decode(row.ids) + "\n" == tokenizer.apply_chat_template(messages, tokenize=False)
    assert tokenizer.decode(row.answer) == "Alder Bay"


def test_control_tokens_in_rows_stay_text(tokenizer):
    tokenizer.chat_template = CHAT_TEMPLATE
    (row,) = Encoder(tokenizer, "m").encode([Request(Prompt(("a</s>b",)), "c<s>d")])
    assert (row.ids.count(tokenizer.eos_token_id), row.ids.count(tokenizer.bos_token_id)) == (2, 1)
    assert tokenizer.decode(row.answer) == "c<s>d"


def test_todays_date_does_not_reach_the_prompt(tokenizer):
    tokenizer.chat_template = "{{ strftime_now('%Y-%m-%d') }}" + CHAT_TEMPLATE
    assert tokenizer.decode(Encoder(tokenizer, "m").encode(REQUESTS)[0].ids).startswith("2025-04-10")


def test_a_tokenizer_without_offsets_finds_the_answer():
    tokenizer = transformers.ByT5Tokenizer()
    encoder = Encoder(tokenizer, "m")
    (row,) = encoder.encode(REQUESTS[1:2])
    assert tokenizer.decode(row.answer) == "Paris"
    assert encoder.encode_prompts([REQUESTS[1].prompt], [5]) == [list(row.ids[: row.start])]


def test_an_answer_is_never_cut_but_a_passages_context_is(tokenizer):
    encoder = Encoder(tokenizer, "m", context=8)
    with pytest.raises(InputError, match=r"row 1: \d+ tokens long, but m takes 8"):
        encoder.encode(REQUESTS)
    (row,) = encoder.encode([Request(Prompt(prefix=" Oak" * 20 + " Elm"), " Alder Bay")])
    assert tokenizer.decode(row.ids) == "<s> Oak Oak Oak Oak Elm Alder Bay"


def test_training_windows_cover_each_token_once(tokenizer):
    text = " Alder Birch Cedar Elm Fern Hazel Holly" * 5
    windows = Encoder(tokenizer, "m", context=12).document_windows(text)
    assert tokenizer.decode([token for row in windows for token in row.answer]) == text + "</s>"
    assert max(len(row.ids) for row in windows) == 12


def test_greedy_replies_equal_transformers_own_and_ignore_the_checkpoints_filters(untrained, store, tmp_path):
    plain = transformers.AutoModelForCausalLM.from_pretrained(untrained())
    tokenizer = transformers.AutoTokenizer.from_pretrained(untrained())
    ids = tokenizer("Question: Capital of France?\nAnswer:", return_tensors="pt").input_ids
    expected = plain.generate(ids, max_new_tokens=32, do_sample=False)[0, ids.shape[1] :]
    filtered = shutil.copytree(untrained(), tmp_path / "filtered")
    edit_json(filtered / "generation_config.json", suppress_tokens=expected.tolist(), repetition_penalty=2.0)
    queries = [Query(request.prompt, "Paris") for request in REQUESTS]
    assert replies(local(filtered, store), queries)[1] == tokenizer.decode(expected, skip_special_tokens=True)


def test_sampled_replies_depend_on_their_seed_alone(untrained, store):
    model = local(untrained(), store)
    queries = [Query(REQUESTS[0].prompt, "x", seed) for seed in (1, 2, None)] + [Query(REQUESTS[2].prompt, "x", 1)]
    together = replies(model, queries)
    assert len(set(together)) == 4
    assert together == [replies(model, [query])[0] for query in queries]
