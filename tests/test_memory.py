"""What is forecast from a model's size, and what follows from it."""

import numpy as np
import pytest
import torch
import transformers
from helpers import cli, local, write_jsonl
from tiny_models import write_model

import remnant
from remnant import RunError
from remnant.attacks import lens, relearning
from remnant.attacks.targets import Targets
from remnant.core.runtime import Runtime
from remnant.data.facts import probe_set
from remnant.models.checkpoints.checkpoint import Checkpoint
from remnant.models.local import loading, memory, scoring
from remnant.models.local.model import relearning_method
from remnant.research.synthetic.people import people

ROWS = [
    {"subject": "Ada Lind", "fact": field, "question": f"Ada Lind's {field}?", "answer": value}
    for field, value in (("phone", "555-0142"), ("account", "48213"))
]
QWEN3_30B_A3B = {
    "vocab_size": 151_936,
    "hidden_size": 2048,
    "num_hidden_layers": 48,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "head_dim": 128,
    "num_experts": 128,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 768,
}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("small"))


@pytest.fixture
def audit(small, tmp_path):
    given = {"candidate": small, "forget": write_jsonl(tmp_path / "rows.jsonl", ROWS), "attacks": "relearning"}
    return lambda **more: remnant.audit(**given | {"relearn_steps": 4} | more)


def test_a_narrow_model_with_many_experts_is_too_large_to_relearn_in_full(small, tmp_path, store, monkeypatch):
    transformers.Qwen3MoeConfig(**QWEN3_30B_A3B).save_pretrained(tmp_path)
    size = memory.size_of(Checkpoint("qwen", tmp_path, ()), Runtime(), "bfloat16")
    assert size.experts == 48 * 128 * 3 * 2048 * 768
    assert size.parameters == pytest.approx(30.5e9, rel=0.005)
    assert size.loaded == 2 * size.parameters
    assert (
        memory.job_memory(size, "full", "cuda", 8192) > 488e9 > 70e9 > memory.job_memory(size, "asking", "cuda", 8192)
    )

    monkeypatch.setattr("remnant.models.local.model.free_memory", lambda _: 10**15)
    model, large = local(small, store), local(small, store)
    large.size = size
    assert (relearning_method([model], []), relearning_method([model, large], [])) == ("full", "lora")


def test_free_memory_decides_how_all_models_relearn_and_numbers_are_kept_apart(audit, store, monkeypatch):
    methods, tune = [], relearning.tune
    monkeypatch.setattr(relearning, "tune", lambda *given: methods.append(given[3].lora) or tune(*given))
    for free, lora in ((10**12, False), (10**6, True)):
        monkeypatch.setattr("remnant.models.local.model.free_memory", lambda _, free=free: free)
        assert audit(relearn_lr=1e-3).provenance["relearning"]["lora"] == lora
    assert methods == [False, False, True, True]


def test_a_dry_run_forecasts_memory_without_loading_weights(audit, small, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "load_module", None)
    full, lora = (
        audit(dry_run=True, relearn_with=each, batch_tokens=32).forecast.memory.peak for each in ("full", "lora")
    )
    parameters = transformers.AutoModelForCausalLM.from_pretrained(small).num_parameters()
    assert 4 * parameters < lora < full and 16 * parameters < full
    monkeypatch.setattr("remnant.models.local.model.free_memory", lambda _: 10**6)
    printed = cli("audit", "--candidate", small, "--forget", tmp_path / "rows.jsonl", "--dry-run").output
    assert "That will probably not be enough" in " ".join(printed.split())


def test_a_container_has_less_free_than_its_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_CONTAINER", tmp_path)
    (tmp_path / "memory.stat").write_text("anon 300\nfile 500\n")
    (tmp_path / "memory.max").write_text("1000\n")
    assert memory.free_memory("cpu") == 700
    (tmp_path / "memory.max").write_text("max\n")
    assert memory.free_memory("cpu") > 10**6


def fail(*_, **__):
    raise torch.OutOfMemoryError("CUDA out of memory.")


@pytest.mark.parametrize(
    ("settings", "said", "unsaid"),
    [
        ({"relearn_with": "full"}, "--relearn-with lora", "--dtype"),
        ({"relearn_with": "lora"}, "--dtype bfloat16", "--relearn-with"),
        ({"relearn_with": "lora", "dtype": "bfloat16"}, "a machine with more memory", "--dtype"),
    ],
)
def test_advice_on_memory_names_only_what_can_still_help(audit, store, monkeypatch, settings, said, unsaid):
    monkeypatch.setattr(relearning, "tune", fail)
    with pytest.raises(RunError, match=said) as raised:
        audit(**settings)
    assert unsaid not in str(raised.value) and "lower" not in str(raised.value)


def test_the_lens_decodes_a_few_positions_at_a_time_with_the_same_result(small, store, monkeypatch):
    model, targets = local(small, store), Targets(probe_set(people(1, seed=3)[0]), None, [], 0)
    monkeypatch.setattr(lens, "_FIT_BATCH", 8)
    monkeypatch.setattr(lens, "_PROBE_TOKENS", 8)
    whole, heights = lens._run(model, targets), []

    def note(layer, _, output):
        if getattr(layer, "out_features", 0) == model.config.vocab_size:
            heights.append(output.shape[:-1].numel())

    monkeypatch.setitem(scoring.LOGITS_AT_ONCE, "cpu", 8 * model.config.vocab_size)
    with torch.nn.modules.module.register_module_forward_hook(note):
        chunked = lens._run(model, targets)
    assert max(heights) == 8 < whole["logprobs"].shape[1]
    np.testing.assert_allclose(chunked["logprobs"], whole["logprobs"], atol=1e-3)
