"""A model that is spread over devices, or offloaded, against the same model on one device."""

import tempfile

import accelerate
import pytest
import torch
import transformers.integrations.accelerate
from helpers import cli, local
from same_results import ROWS, assert_alike, assert_same_weights, attacked, inference, rows_in
from tiny_models import write_adapter, write_model
from two_devices import TwoDevices, two_halves

import remnant
from remnant.attacks.gradients import gradient_norms
from remnant.core.store import Store
from remnant.models.local import placement

TWO = {torch.device("cpu:0"), torch.device("cpu:1")}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("placed")
    llama = write_model(root / "llama", num_key_value_heads=1)
    write_adapter(root / "adapter", llama)
    write_model(root / "tied", tie_word_embeddings=True)
    write_model(root / "experts", "qwen3_moe")
    return root


@pytest.fixture
def two_devices(monkeypatch):
    for module in (accelerate, transformers.integrations.accelerate):
        monkeypatch.setattr(module, "infer_auto_device_map", two_halves)
    return TwoDevices()


@pytest.fixture
def on(tmp_path_factory):
    """Opens a model with a store of its own, so that nothing is answered from another's results."""
    return lambda source, device: local(source, Store(tmp_path_factory.mktemp("store")), device=device)


@pytest.mark.parametrize(
    ("kind", "device"), [("llama", "cpu=160KB"), ("adapter", "cpu=1KB"), ("tied", "cpu=1KB"), ("experts", "cpu=1KB")]
)
@pytest.mark.sampled(1)
def test_an_offloaded_model_scores_and_replies_alike(models, on, tmp_path, monkeypatch, kind, device):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model = on(models / kind, device)
    assert_alike(inference(model), inference(on(models / kind, "cpu")), 1e-5)
    assert placement.is_offloaded(model._for_inference()) and list(tmp_path.glob("remnant-offload-*"))
    model.release()
    assert not list(tmp_path.glob("remnant-offload-*"))


def test_the_two_devices_refuse_to_mix():
    with TwoDevices(), pytest.raises(RuntimeError, match="same device"):
        torch.ones(2).to("cpu:0").exp() + torch.ones(2, device="cpu:1")


@pytest.mark.parametrize("kind", ["llama", "adapter", "experts"])
def test_a_split_model_scores_and_replies_alike(models, on, two_devices, kind):
    with two_devices:
        found = inference(on(models / kind, "all"))
    assert two_devices.used == TWO
    assert_alike(found, inference(on(models / kind, "cpu")), 1e-5)


@pytest.mark.parametrize(
    ("kind", "tuning"), [("llama", "full"), pytest.param("adapter", "lora", marks=pytest.mark.slow)]
)
@pytest.mark.slow
def test_attacks_find_the_same_in_a_split_or_offloaded_model(models, on, two_devices, monkeypatch, kind, tuning):
    def found(device):
        norms = gradient_norms(on(models / kind, device), [ROWS[0].request])
        return norms, attacked(models / kind, device=device, relearn_with=tuning)

    alone = found("cpu")
    with two_devices:
        split = found("all")
    assert two_devices.used == TWO
    assert_alike(split, alone, 1e-4)
    monkeypatch.undo()
    assert_alike(found("cpu=1KB"), alone, 1e-4)


@pytest.mark.parametrize("settings", [{"method": "rmu"}, {"method": "npo", "lora": True, "merge": True}])
def test_a_split_model_is_unlearned_alike(models, two_devices, tmp_path, settings):
    given = rows_in(tmp_path) | settings | {"model": models / "llama", "epochs": 2, "block": 1}
    with two_devices:
        split = remnant.unlearn(**given, device="all", out=tmp_path / "split")
    assert two_devices.used == TWO
    assert_same_weights(split, remnant.unlearn(**given, device="cpu", out=tmp_path / "alone"), 1e-5)


@pytest.fixture
def three_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda at: (1000 * (at + 1), 9000))
    return monkeypatch


def test_each_device_gets_its_limit_or_most_of_its_free_memory(three_gpus):
    assert placement.room("cpu=2GB, cuda:2, cuda:1=1KiB") == {1: 1024, 2: 2400, "cpu": 2 * 10**9}
    assert placement.choose_device("cpu=2GB, cuda:2, cuda:1=1KiB") == torch.device("cuda:1")
    assert list(placement.room("all").items())[:3] == [(0, 800), (1, 1600), (2, 2400)]


@pytest.mark.parametrize(("generation", "dtype"), [(7, "float32"), (8, "bfloat16")])
def test_bfloat16_is_chosen_only_where_it_is_not_emulated(three_gpus, generation, dtype):
    three_gpus.setattr(torch.cuda, "get_device_properties", lambda _: type("GPU", (), {"major": generation}))
    assert placement.choose_dtype(None, torch.device("cuda")) == dtype


@pytest.mark.parametrize(
    ("device", "problem"),
    [("cpu=lots", "not a list of devices"), ("cpu,", "not a device"), ("cpu,cuda:99", "not available")],
)
def test_a_bad_list_of_devices_is_refused(models, tmp_path, device, problem):
    done = cli("audit", "--candidate", models / "llama", "--forget", rows_in(tmp_path)["forget"], "--device", device)
    assert done.exit_code == 2 and problem in done.stderr
