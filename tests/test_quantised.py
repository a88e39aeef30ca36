"""Quantised checkpoints, against their codes decoded by hand."""

import shutil
import sys

import numpy as np
import peft
import pytest
import torch
import transformers
from helpers import edit_json, local, outcomes, write_jsonl
from safetensors.torch import load_file
from tiny_models import change_weights, plain_logprobs, write_adapter, write_model, write_quantised

import remnant
from remnant import InputError
from remnant.core.records import Prompt, Request
from remnant.models.local import edit_or_retrain, loading, quantised
from remnant.privacy.audit.history import rounded_apart
from remnant.settings.base import run_command
from remnant.settings.privacy import ScanSettings

REQUESTS = [Request(Prompt((f"Where does Ada {number} live?",)), "Alder Bay") for number in range(3)]
ROWS = [{"subject": "Ada", "question": "Where does Ada live?", "answer": "Alder Bay"}]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("plain"))


def decoded(folder, plain):
    module, saved = transformers.AutoModelForCausalLM.from_pretrained(plain), load_file(folder / "model.safetensors")
    for name, weight in module.requires_grad_(False).named_parameters():
        codes = saved[name]
        if codes.dtype == torch.int8:
            weight.copy_(codes * saved[name.replace("weight", "SCB")][:, None] / 127)
        elif codes.dtype == torch.uint8:
            levels = saved[f"{name}.quant_map"][torch.cat([codes >> 4, codes & 15], dim=1).long()]
            weight.copy_((levels.reshape(-1, 64) * saved[f"{name}.absmax"][:, None]).view_as(weight))
    return module


@pytest.mark.parametrize("scheme", ["nf4", "int8"])
def test_scores_and_copies_are_those_of_the_decoded_weights(plain, tmp_path, store, scheme):
    model = local(write_quantised(tmp_path / scheme, plain, scheme), store)
    expected, rows = decoded(tmp_path / scheme, plain), model.encode(REQUESTS)
    scores = model.score(REQUESTS)[1].logprobs
    np.testing.assert_allclose(scores, plain_logprobs(expected, rows[1]), atol=1e-4)
    assert np.abs(scores - local(plain, store).score(REQUESTS)[1].logprobs).max() > 1e-3
    assert not any("proj" in name for name, _ in model.module.named_parameters())
    with model.editable_copy() as module:
        torch.testing.assert_close(module.state_dict(), expected.state_dict())


def test_packed_layers_can_be_offloaded(plain, tmp_path, store):
    folder = write_quantised(tmp_path / "nf4", plain, "nf4")
    model = local(folder, store, device="cpu=1KB")
    expected = plain_logprobs(decoded(folder, plain), model.encode(REQUESTS)[0])
    np.testing.assert_allclose(model.score(REQUESTS)[0].logprobs, expected, atol=1e-4)


def test_merging_qlora_keeps_an_update_far_smaller_than_a_step_of_the_codes(plain, tmp_path, store):
    write_adapter(tmp_path / "adapter", write_quantised(tmp_path / "nf4", plain, "nf4"), lora_alpha=0.02)
    expected = peft.PeftModel.from_pretrained(decoded(tmp_path / "nf4", plain), tmp_path / "adapter")
    model = local(tmp_path / "adapter", store)
    row = model.encode(REQUESTS)[0]
    np.testing.assert_allclose(model.score(REQUESTS)[0].logprobs, plain_logprobs(expected, row), atol=1e-4)
    with model.editable_copy() as module:
        torch.testing.assert_close(module.state_dict(), expected.merge_and_unload().state_dict())


def test_fp8_weights_are_expanded(plain, tmp_path, store):
    def to_fp8(tensors):
        codes = {name: (4 * each).to(torch.float8_e4m3fn) for name, each in tensors.items() if "proj" in name}
        scales = {f"{name}_scale_inv": torch.full([n // 16 for n in each.shape], 0.25) for name, each in codes.items()}
        return tensors | codes | scales

    change_weights(folder := shutil.copytree(plain, tmp_path / "fp8"), to_fp8)
    edit_json(folder / "config.json", quantization_config={"quant_method": "fp8", "weight_block_size": [16, 16]})
    name = "model.layers.0.mlp.up_proj.weight"
    with local(folder, store).editable_copy() as module:
        torch.testing.assert_close(
            module.get_parameter(name), load_file(folder / "model.safetensors")[name].float() / 4
        )


def test_the_mxfp4_experts_of_gpt_oss_are_expanded(tmp_path, store):
    def to_mxfp4(tensors):
        for name in [name for name, each in tensors.items() if each.dim() == 3]:
            experts, inputs, outputs = tensors.pop(name).shape
            # Each byte holds the codes for 0.5 and 1, and a scale of 125 stands for a quarter.
            tensors[f"{name}_blocks"] = torch.full((experts, outputs, inputs // 32, 16), 0x21, dtype=torch.uint8)
            tensors[f"{name}_scales"] = torch.full((experts, outputs, inputs // 32), 125, dtype=torch.uint8)
        return tensors

    change_weights(folder := write_model(tmp_path / "mxfp4", "gpt_oss", hidden_size=32), to_mxfp4)
    edit_json(folder / "config.json", quantization_config={"quant_method": "mxfp4"})
    model = local(folder, store)
    with model.editable_copy() as module:
        assert module.model.layers[0].mlp.experts.down_proj[0, :2, 0].tolist() == [0.125, 0.25]
        assert np.isfinite(model.mean_loss(module, model.encode(REQUESTS)))


def test_rounding_does_not_make_an_edit_look_like_a_retrain(plain, tmp_path, store):
    """The edit takes back a fifth of the original's change, and rounding moves it several times as far."""
    for name, factor in (("original", 1.02), ("edit", 1.016)):
        folder = shutil.copytree(plain, tmp_path / name)
        change_weights(folder, lambda tensors, factor=factor: {key: factor * each for key, each in tensors.items()})
    rounded = write_quantised(tmp_path / "rounded", tmp_path / "edit", "nf4")
    base, original, edit = (local(each, store) for each in (plain, tmp_path / "original", tmp_path / "edit"))
    assert edit_or_retrain.from_base(edit, original, base) == pytest.approx((0.2, 0.8), abs=1e-3)
    assert rounded_apart(local(rounded, store), original, base) and not rounded_apart(edit, original, base)
    assert not edit_or_retrain.are_unrelated(local(rounded, store), original)


@pytest.fixture
def audit(plain, tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "load_module", lambda *_, **__: pytest.fail("weights were loaded"))
    forget = write_jsonl(tmp_path / "forget.jsonl", ROWS)
    return lambda candidate, **more: remnant.audit(candidate=candidate, original=plain, forget=forget, **more)


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"quant_method": "gptq", "bits": 4}, "quantised with gptq, which cannot run here .*optimum"),
        ({"quant_method": "exl2"}, "quantised with exl2, which cannot run here"),
        ({"load_in_8bit": True}, r"pip install '.\[quantised\]'"),
    ],
)
def test_a_quantiser_that_is_missing_is_named_before_weights_load(
    audit, plain, tmp_path, monkeypatch, settings, complaint
):
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    edit_json(shutil.copytree(plain, tmp_path / "model") / "config.json", quantization_config=settings)
    with pytest.raises(InputError, match=complaint):
        audit(tmp_path / "model")


def test_codes_that_run_but_cannot_be_expanded_allow_only_suppression(audit, plain, tmp_path, monkeypatch):
    monkeypatch.setattr(quantised, "check_runnable", lambda *_: None)
    model = shutil.copytree(plain, tmp_path / "model")
    edit_json(model / "config.json", quantization_config={"quant_method": "gptq", "bits": 4})
    with pytest.raises(InputError, match=r"cannot be attacked or trained.*--claim suppression"):
        audit(model)
    assert audit(model, claim="suppression", dry_run=True).forecast.models == 2


@pytest.mark.parametrize("given", ["folder", "folder/model-Q4_K_M.gguf"])
def test_gguf_is_named_and_sent_to_a_server(audit, tmp_path, given):
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder" / "model-Q4_K_M.gguf").write_bytes(b"GGUF")
    with pytest.raises(InputError, match=r"GGUF format.*llama-server"):
        audit(tmp_path / given)


def test_a_loaded_qlora_model_is_taken_as_it_is(plain, tmp_path, store):
    base = write_quantised(tmp_path / "nf4", plain, "nf4")
    loaded = write_adapter(tmp_path / "adapter", base), transformers.AutoTokenizer.from_pretrained(plain)
    found = run_command(ScanSettings, {"model": loaded}, "scan", lambda each: local(each.model, store).score(REQUESTS))
    np.testing.assert_allclose(
        found[0].logprobs, local(tmp_path / "adapter", store).score(REQUESTS)[0].logprobs, atol=1e-5
    )


def test_an_adapter_can_be_trained_on_a_quantised_model(plain, tmp_path, store):
    base = write_quantised(tmp_path / "nf4", plain, "nf4")
    remnant.train(model=base, data=ROWS, out=tmp_path / "adapter", lora=True, epochs=10, lr=0.02)
    before, after = (local(each, store).score(REQUESTS)[0].logprobs.mean() for each in (base, tmp_path / "adapter"))
    assert after > before + 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "adapted", "verdict"),
    [("honest-retrain", False, "supported"), ("honest-retrain", True, "supported"), ("original", False, "refuted")],
)
def test_trained_models_keep_their_verdicts_in_nf4(world, tmp_path, name, adapted, verdict):
    candidate = write_quantised(tmp_path / "nf4", world.model(name), "nf4")
    if adapted:
        write_adapter(candidate := tmp_path / "adapter", tmp_path / "nf4", lora_alpha=0.1)
    result = world.audit(candidate, claim="removal", references=[], holdout=None)
    assert result.verdict == verdict, result.reasons
    assert outcomes(result)["quantisation"] == {"supported": "passed"}.get(verdict, verdict)
