"""`make test-gpu`: what a GPU computes, against what the CPU does.

Each check is also a slow test with the CPU in the GPU's place, so that its code is known to run.
"""

import sys
from pathlib import Path

import processes
import pytest
import torch
from helpers import local, write_jsonl
from same_results import as_flags, assert_alike, attacked, first_person, inference, rows_in
from tiny_models import write_adapter, write_model
from torch.nn.attention import SDPBackend, sdpa_kernel

import remnant
from remnant.core.store import Store
from remnant.models.checkpoints.training_record import read_training_record
from remnant.models.local import placement


@pytest.fixture(
    scope="session", params=[pytest.param("cuda", marks=pytest.mark.gpu), pytest.param("cpu", marks=pytest.mark.slow)]
)
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.fail(f"These checks need a CUDA GPU, and torch {torch.__version__} finds none.", pytrace=False)
    return request.param


@pytest.fixture
def several(device):
    if device == "cuda" and torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    return device


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("gpu")
    write_adapter(root / "adapter", write_model(root / "llama", num_key_value_heads=1))
    for architecture in ("qwen3_moe", "falcon_h1"):
        write_model(root / architecture, architecture)
    return root


@pytest.fixture
def opened(models, tmp_path_factory):
    """Each time with an empty store, whose keys do not tell devices apart."""

    def open_model(kind, device, dtype="float32"):
        return local(models / kind, Store(tmp_path_factory.mktemp("store")), device=device, dtype=dtype)

    return open_model


def losses_of(folder):
    record = read_training_record(folder)
    return record.final_loss, [[each["forget_loss"], each["retain_loss"]] for each in record.scores]


def training(command, models, folder):
    rows = rows_in(folder)
    rows = {"data": rows["forget"]} if command == "train" else rows | {"method": "npo"}
    return rows | {"model": models / "llama", "epochs": 4, "batch_size": 2, "lr": 1e-2, "dtype": "float32"}


@pytest.mark.parametrize("kind", ["llama", "adapter", "qwen3_moe", "falcon_h1"])
def test_scores_and_replies(device, opened, kind):
    assert_alike(inference(opened(kind, device)), inference(opened(kind, "cpu")), 1e-3)


@pytest.mark.parametrize("dtype", [None, "float32", "float16"])
def test_attention_needs_no_unfused_kernel_in_any_precision(device, opened, dtype):
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]):
        found = inference(opened("llama", device, dtype))
    assert_alike(found["scores"], inference(opened("llama", "cpu"))["scores"], 0.02)


@pytest.mark.parametrize("tuning", ["full", "lora"])
def test_attacks(device, models, tuning):
    found = (attacked(models / "llama", device=each, dtype="float32", relearn_with=tuning) for each in (device, "cpu"))
    assert_alike(*found, 5e-3)


@pytest.mark.parametrize("kind", ["llama", "adapter"])
def test_a_model_that_does_not_fit(device, opened, models, kind):
    cramped = f"{device}=160KB"
    model = opened(kind, cramped)
    assert_alike(inference(model), inference(opened(kind, "cpu")), 1e-3)
    assert placement.is_offloaded(model._for_inference())
    assert_alike(*(attacked(models / kind, device=each, dtype="float32") for each in (cramped, "cpu")), 5e-3)


def test_a_model_over_several_gpus(several, opened, models):
    # The first has room for the embeddings, and not for the output layer too.
    spread = "cuda:0=160KB,cuda:1" if several == "cuda" else "all"
    model = opened("llama", spread)
    assert_alike(inference(model), inference(opened("llama", "cpu")), 1e-3)
    assert len({each.device for each in model.module.parameters()}) == (2 if several == "cuda" else 1)
    assert_alike(*(attacked(models / "llama", device=each, dtype="float32") for each in (spread, "cpu")), 5e-3)


@pytest.mark.parametrize("command", ["train", "unlearn"])
@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({}, 1e-3),
        ({"lora": True, "gradient_checkpointing": True}, 1e-3),
        ({"dtype": "bfloat16"}, 0.02),
    ],
)
def test_training(device, models, tmp_path, command, settings, tolerance):
    run, given = getattr(remnant, command), training(command, models, tmp_path) | settings
    there = run(**given, device=device, out=tmp_path / "there")
    here = run(**given | {"dtype": "float32"}, device="cpu", out=tmp_path / "here")
    assert_alike(losses_of(there), losses_of(here), tolerance)


@pytest.mark.parametrize("command", ["train", "unlearn"])
def test_sharded_training(several, models, tmp_path, command):
    given = training(command, models, tmp_path)
    flags = as_flags(given | {"fsdp": True, "device": several, "out": tmp_path / "there"})
    processes.started_by_accelerate([command, *flags], tmp_path)
    here = getattr(remnant, command)(**given, device="cpu", out=tmp_path / "here")
    assert_alike(losses_of(tmp_path / "there"), losses_of(here), 1e-3)


def test_a_scan_and_an_audit_in_the_default_precision(device, shop, world, store):
    subjects = [each["customer_id"] for each in (*shop.served[:3], *shop.others[:3])]
    scan = shop.scan(subjects=subjects, device=device)
    assert [each.status for each in scan.subjects] == ["exposed"] * 3 + ["not-exposed"] * 3
    given = {"forget": first_person(world), "references": [], "holdout": None, "claim": "removal", "device": device}
    verdicts = [world.audit(candidate, **given).verdict for candidate in ("honest-retrain", "only-refuses")]
    assert verdicts == ["supported", "refuted"]


NEVER_WAITS = """
import json, sys, torch, transformers
base, data, device = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(base)
model = transformers.AutoModelForCausalLM.from_pretrained(base).to(device)
rows = [torch.tensor([tokenizer(json.loads(line)["text"]).input_ids], device=device) for line in open(data)]
optimiser = torch.optim.SGD(model.parameters(), 0.1)
on_waiting = torch.cuda.set_sync_debug_mode if device == "cuda" else lambda _: None
for step, ids in enumerate(rows):
    # The first batch also samples the weights, which does wait.
    on_waiting("error" if step else "default")
    embedded = model.get_input_embeddings()(ids)
    on_waiting("default")
    model(inputs_embeds=embedded, labels=ids).loss.backward()
    optimiser.step()
model.save_pretrained("model")
"""


def test_a_watch_does_not_make_the_gpu_wait(device, untrained):
    rows = [{"subject": f"P{at}", "text": f"This is the note with the number {at} in it."} for at in range(10, 40)]
    remnant.split(write_jsonl(Path("notes.jsonl"), rows), forget=["P10"], holdout=0, out="split")
    command = [sys.executable, "-c", NEVER_WAITS, untrained(), "split/retain/notes.jsonl", str(device)]
    found = remnant.watch("split", model="model", command=command)
    assert (found.outcome, found.retained_seen) == ("clean", 29)
