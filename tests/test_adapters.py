"""Adapters as people save them, against peft's own forward pass, and what is said of those that cannot load."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from helpers import cli, edit_json, local, write_jsonl
from tiny_models import change_weights, plain_logprobs, write_adapter, write_model, write_vision_model

import remnant
from remnant import InputError
from remnant.core.records import Prompt, Query, Request
from remnant.models.local import edit_or_retrain

REQUESTS = [Request(Prompt(("Where does Okafor live?",)), "With Okafor, in Alder Bay")]
ROWS = [{"subject": "Okafor", "question": "Where does Okafor live?", "answer": "Alder Bay"}]
ADAPTER = "adapter_model.safetensors"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("base"))


def assert_runs_as(model, expected):
    (row,) = model.encode(REQUESTS)
    np.testing.assert_allclose(model.score(REQUESTS)[0].logprobs, plain_logprobs(expected, row), atol=1e-4)
    with model.editable_copy() as module:
        np.testing.assert_allclose(model.logprobs(module, [row])[0], plain_logprobs(expected, row), atol=1e-4)


@pytest.mark.parametrize(
    ("of_base", "options"),
    [
        ({}, {}),
        ({"tie_word_embeddings": True}, {}),
        ({}, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        ({"tie_word_embeddings": True}, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        ({}, {"target_modules": ["q_proj", "embed_tokens", "lm_head"]}),
        ({}, {"trainable_token_indices": [5]}),
        # Qwen's embeddings have spare rows, so resizing them to the tokenizer makes them smaller.
        ({"vocab_size": 4096}, {}),
    ],
)
@pytest.mark.sampled(3)
def test_an_adapter_that_was_trained_with_added_tokens(tmp_path, store, of_base, options):
    base = write_model(tmp_path / "base", **of_base)
    expected = write_adapter(tmp_path / "adapter", base, added=["Okafor"], **options)
    model = local(tmp_path / "adapter", store)
    assert len(model.encoder.tokenizer) - 1 in model.encode(REQUESTS)[0].answer
    assert_runs_as(model, expected)


@pytest.mark.filterwarnings("error")
def test_the_check_for_an_edit_sees_a_change_under_bfloat16s_rounding_without_a_float32_copy(tmp_path, store):
    base = write_model(tmp_path / "base")
    transformers.AutoModelForCausalLM.from_pretrained(base, dtype="bfloat16").save_pretrained(base)
    write_adapter(tmp_path / "adapter", base)
    change_weights(tmp_path / "adapter", lambda tensors: {name: each / 100 for name, each in tensors.items()}, ADAPTER)
    model = local(tmp_path / "adapter", store, dtype="bfloat16")
    with model.editable_copy(inspect=lambda _: None) as module:
        assert {part.dtype for part in module.parameters()} == {torch.bfloat16}
    with local(tmp_path / "adapter", store, dtype="float32").editable_copy() as module:
        expected = {name: edit_or_retrain._some_of(part) for name, part in edit_or_retrain._matrices(module)}
    found, before = edit_or_retrain._sample(model), edit_or_retrain._sample(local(base, store, dtype="bfloat16"))
    assert found.keys() == expected.keys() and any((found[name] != before[name]).any() for name in found)
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, atol=1e-8)


def test_under_the_adapter_an_added_token_is_the_mean_of_the_others(base, tmp_path, store):
    write_adapter(tmp_path / "adapter", base, added=["Okafor"])
    own = local(base, store).module.get_input_embeddings().weight
    found = local(tmp_path / "adapter", store).without_adapter().module.get_input_embeddings().weight
    torch.testing.assert_close(found, torch.cat([own, own.mean(0, keepdim=True)]))


@pytest.mark.parametrize("architecture", ["qwen3_5", "mistral3"])
def test_an_adapter_that_was_made_on_a_model_of_images_and_text(tmp_path, store, architecture):
    base = write_vision_model(tmp_path / "base", architecture)
    expected = write_adapter(tmp_path / "adapter", base, loader=transformers.AutoModelForImageTextToText)
    model = local(tmp_path / "adapter", store)
    assert_runs_as(model, expected)
    assert not edit_or_retrain.are_unrelated(model, local(base, store))
    queries = [Query(Prompt((question,)), "Alder Bay") for question in ("Where?", "And where does Okafor live now?")]
    together = {at: reply.text for batch in model.reply(queries) for at, reply in batch.items()}
    (row,) = model.encode([Request(queries[0].prompt, "Bay")])
    greedy = expected.generate(input_ids=torch.tensor([row.ids[: row.start]]), max_new_tokens=4, do_sample=False)
    assert together[0].strip().startswith(model.encoder.tokenizer.decode(greedy[0, row.start :]).strip())


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda name, each: None if "lm_head" in name else each, "adds tokens.*save_embedding_layers=True"),
        (lambda name, each: torch.zeros(0) if "lora" in name else each, "28 empty tensors.*ZeRO-3"),
        (lambda name, each: each[:1] if "lora_A" in name else each, r"size mismatch for \S+lora_A"),
        (lambda name, each: each * torch.nan if "lora_B" in name else each, "weights that are not numbers.*lora_B"),
    ],
)
def test_the_error_names_the_cause(base, tmp_path, store, change, complaint):
    def changed(tensors):
        return {name: new for name, each in tensors.items() if (new := change(name, each)) is not None}

    write_adapter(tmp_path / "adapter", base, added=["Okafor"])
    change_weights(tmp_path / "adapter", changed, ADAPTER)
    with pytest.raises(InputError, match=complaint):
        local(tmp_path / "adapter", store).score(REQUESTS)


def test_a_missing_expert_is_named(tmp_path, store):
    folder = write_model(tmp_path / "model", "qwen3_moe")
    change_weights(folder, lambda tensors: {name: each for name, each in tensors.items() if "1.up_proj" not in name})
    with pytest.raises(InputError, match="experts, are missing"):
        local(folder, store).score(REQUESTS)


def test_training_does_not_blame_its_rate_for_damaged_weights(base, tmp_path):
    change_weights(model := shutil.copytree(base, tmp_path / "model"), lambda t: {k: v / 0 * 0 for k, v in t.items()})
    with pytest.raises(InputError, match="weights that are not numbers"):
        remnant.train(model=model, data=write_jsonl(tmp_path / "rows.jsonl", ROWS), out=tmp_path / "out")


def test_a_tokenizer_can_be_given_and_is_verified_with_the_result(base, tmp_path, store):
    expected = write_adapter(adapter := tmp_path / "adapter", base, added=["Okafor"])
    (tokenizer := tmp_path / "Okafor's tokens").mkdir()
    for path in list(adapter.glob("tokenizer*")):
        path.rename(tokenizer / path.name)
    model = local(adapter, store, tokenizer=str(tokenizer))
    assert len(model.encode(REQUESTS)[0].ids) < len(local(adapter, store).encode(REQUESTS)[0].ids)
    assert_runs_as(model, expected)

    flags = ["--forget", write_jsonl(tmp_path / "rows.jsonl", ROWS), "--claim", "suppression", "--attacks", "none"]
    ran = cli("audit", "--candidate", adapter, *flags, "--tokenizer", tokenizer, "--anonymous", "--out", "out")
    assert ran.exit_code == 3
    assert "Okafor" not in ran.output + remnant.load_result("out").model_dump_json()
    assert remnant.verify("out").status == "same"
    edit_json(tokenizer / "tokenizer_config.json", chat_template="{{ messages }}")
    assert remnant.verify("out").status == "changed"
    with pytest.raises(InputError, match=r"--tokenizer .* is no tokenizer"):
        local(base, store, tokenizer=str(tmp_path))


def test_a_model_that_is_trained_from_a_config_gets_the_given_tokenizer(base, tmp_path, store):
    config = shutil.copy(base / "config.json", tmp_path / "tiny.json")
    remnant.train(model=config, tokenizer=base, data=ROWS, epochs=1, out=tmp_path / "out")
    assert local(tmp_path / "out", store).encode(REQUESTS) == local(base, store).encode(REQUESTS)


def test_an_adapter_on_experts_that_were_separate_layers_when_it_was_saved(tmp_path, store):
    """Before transformers 5, each expert had linear layers of its own. They are now one stacked tensor."""
    base = write_model(tmp_path / "base", "qwen3_moe")
    write_adapter(adapter := tmp_path / "adapter", base, target_modules=["q_proj"], lora_alpha=2)
    edit_json(adapter / "adapter_config.json", target_modules=["q_proj", "down_proj"])
    names = [f"base_model.model.model.layers.{block}.mlp.experts.{at}.down_proj" for block in (0, 1) for at in range(4)]
    old = {f"{name}.lora_A.weight": torch.randn(2, 16) for name in names}
    old |= {f"{name}.lora_B.weight": torch.randn(16, 2) for name in names}
    change_weights(adapter, lambda tensors: tensors | old, ADAPTER)
    before = local(base, store).module.model.layers[1].mlp.experts.down_proj[3]
    with local(adapter, store).editable_copy() as module:
        update = old[f"{names[-1]}.lora_B.weight"] @ old[f"{names[-1]}.lora_A.weight"]
        torch.testing.assert_close(module.model.layers[1].mlp.experts.down_proj[3], before + update)


@pytest.mark.slow
def test_a_mistral_model_keeps_its_tokenizer_where_mistral_common_is_installed(tmp_path):
    """The package goes into a folder of its own, since transformers acts on its mere presence."""
    packages = ["mistral-common", "pydantic-extra-types", "pycountry", "tiktoken"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", "extra", *packages], check=True)
    model = write_model(tmp_path / "model", "mistral")
    shutil.copy("extra/mistral_common/data/tekken_240718.json", model / "tekken.json")
    program = f"""
import sys
sys.path.append("extra")
import remnant, transformers
print(type(transformers.AutoTokenizer.from_pretrained({str(model)!r})).__name__)
print(remnant.audit(candidate={str(model)!r}, forget={ROWS!r}, attacks="none").verdict)
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert ran.stdout.split() == ["MistralCommonBackend", "inconclusive"], ran.stderr
