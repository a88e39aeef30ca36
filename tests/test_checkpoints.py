"""Loading models, and the store that stands in front of them."""

import os
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers
from helpers import CHAT_TEMPLATE, edit_json, local
from safetensors.torch import load_file
from tiny_models import change_weights

from remnant import InputError
from remnant.core.hashing import Secret, load_secret
from remnant.core.records import Prompt, Request
from remnant.models.checkpoints import checkpoint
from remnant.models.local import loading, scoring
from remnant.models.local import model as local_module
from remnant.privacy.audit.models import are_copies

REQUESTS = [Request(Prompt((f"Where does Ada {number} live?",)), "Alder Bay") for number in range(6)]


@pytest.fixture
def copy(untrained, tmp_path):
    return shutil.copytree(untrained(), tmp_path / "model")


@pytest.fixture
def adapter(untrained, tmp_path):
    torch.manual_seed(0)
    base = transformers.AutoModelForCausalLM.from_pretrained(untrained())
    settings = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj", "v_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(base, settings)
    adapted.save_pretrained(tmp_path / "adapter")
    return tmp_path / "adapter", adapted


def first_scores(source, store, **runtime):
    return local(source, store, **runtime).score(REQUESTS)[0].logprobs


def test_an_adapter_scores_as_peft_has_it(adapter, untrained, store):
    model = local(adapter[0], store)
    row = model.encode(REQUESTS)[0]
    logprobs = adapter[1](torch.tensor([row.ids])).logits[0].log_softmax(-1).detach()
    expected = [logprobs[at - 1, row.ids[at]] for at in range(row.start, row.stop)]
    np.testing.assert_allclose(first_scores(adapter[0], store), expected, atol=1e-4)
    assert np.abs(first_scores(untrained(), store) - expected).max() > 0.01


@pytest.mark.parametrize(
    "change",
    [
        lambda tensors: {name.replace("layers", "blocks"): value for name, value in tensors.items()},
        lambda tensors: dict(list(tensors.items())[1:]),
    ],
)
def test_an_adapter_whose_weights_do_not_load_is_an_error(adapter, store, change):
    change_weights(adapter[0], change, "adapter_model.safetensors")
    with pytest.raises(InputError, match="adapter"):
        first_scores(adapter[0], store)


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        (lambda folder: os.truncate(folder / "model.safetensors", 50_000), "damaged or cut off"),
        (lambda folder: (folder / "model.safetensors").write_text("version https"), "damaged or cut off"),
        (lambda folder: (folder / "model.safetensors").unlink(), "has no weights"),
        (lambda folder: [path.unlink() for path in folder.glob("tokenizer*")], "has no tokenizer"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "tokenizer"),
        (lambda folder: (folder / "config.json").write_text("{"), "config.json, line 1: not valid JSON"),
        (lambda folder: change_weights(folder, lambda t: {k: v for k, v in t.items() if "1.mlp" not in k}), "lacks 3"),
        (lambda folder: change_weights(folder, lambda t: {k: v * np.nan for k, v in t.items()}), "not numbers"),
        (lambda folder: edit_json(folder / "config.json", num_hidden_layers=1), "config leaves out"),
        (
            lambda folder: edit_json(folder / "config.json", hidden_size=64),
            r"whose shape is \[\d+, 32\] in place of \[\d+, 64\]",
        ),
        (lambda folder: edit_json(folder / "config.json", model_type="bert"), "causal"),
    ],
)
def test_a_damaged_checkpoint_is_bad_input(copy, store, damage, complaint):
    damage(copy)
    with pytest.raises(InputError, match=complaint):
        first_scores(copy, store)


def test_pickles_need_consent(copy, untrained, store):
    torch.save(load_file(copy / "model.safetensors"), copy / "pytorch_model.bin")
    (copy / "model.safetensors").unlink()
    with pytest.raises(InputError, match="--allow-pickle"):
        local(copy, store)
    np.testing.assert_allclose(
        first_scores(copy, store, allow_pickle=True), first_scores(untrained(), store), atol=1e-6
    )


def test_a_models_own_code_is_not_run_without_consent(copy, store, tmp_path):
    (copy / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_json(copy / "config.json", model_type="custom", auto_map={"AutoConfig": "custom.Config"})
    with pytest.raises(InputError, match="--trust-remote-code"):
        local(copy, store)
    assert not (tmp_path / "ran").exists()


def test_a_device_that_is_not_there_is_bad_input(untrained, store):
    with pytest.raises(InputError, match="not available"):
        local(untrained(), store, device="cuda:99")


def test_copies_are_known_by_content(copy, untrained, store):
    original = local(untrained(), store)
    (copy / "model.safetensors").unlink()
    original.module.save_pretrained(copy, max_shard_size="100KB")
    assert len(local(copy, store).checkpoint.weights) > 1
    assert local(copy, store).weights_hash == original.weights_hash
    original.module.to(torch.bfloat16).save_pretrained(copy, max_shard_size="100KB")
    assert are_copies(local(copy, store), original)
    assert not are_copies(local(untrained(1), store), original)


def test_a_repeat_loads_no_weights_even_from_another_folder(copy, untrained, store, monkeypatch):
    first = first_scores(untrained(), store)
    monkeypatch.setattr(loading, "load_module", None)
    assert first_scores(copy, store).tolist() == first.tolist()


def test_weights_replaced_in_place_are_scored_again(copy, untrained, store, monkeypatch):
    monkeypatch.setattr(checkpoint, "_SETTLED_NANOSECONDS", -1)
    before, times = first_scores(copy, store), (copy / "model.safetensors").stat()
    (copy / "model.safetensors").write_bytes((untrained(1) / "model.safetensors").read_bytes())
    os.utime(copy / "model.safetensors", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert first_scores(copy, store).tolist() == first_scores(untrained(1), store).tolist() != before.tolist()


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: (folder / "chat_template.jinja").write_text(CHAT_TEMPLATE) and {},
        lambda folder: edit_json(folder / "config.json", rms_norm_eps=0.5) or {},
        lambda folder: {"system_prompt": "Be brief."},
        lambda folder: {"prompt_template": "{question} "},
    ],
)
def test_whatever_changes_a_score_is_in_its_key(copy, store, change):
    before = first_scores(copy, store)
    assert first_scores(copy, store, **change(copy)).tolist() != before.tolist()


def test_interrupted_scoring_resumes_where_it_stopped(untrained, store, monkeypatch):
    scored = []

    def dying(*arguments):
        for batch in scoring.score_batches(*arguments):
            scored.extend(batch)
            yield batch
            if len(scored) == 4:
                raise KeyboardInterrupt

    monkeypatch.setattr(local_module, "score_batches", dying)
    with pytest.raises(KeyboardInterrupt):
        first_scores(untrained(), store, batch_tokens=1)
    first_scores(untrained(), store, batch_tokens=1)
    assert len(scored) == len(REQUESTS)


def test_the_secret_is_private_and_apart_from_the_store(store, private_home):
    path = private_home / "config" / "remnant" / "secret"
    assert path.stat().st_mode & 0o077 == 0
    assert [file.name for file in store.path.parent.iterdir()] == ["store.sqlite"]
    assert store.key("a") == load_secret().hash("a") != Secret(b"another").hash("a")
