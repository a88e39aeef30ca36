"""`train` and `unlearn` with an adapter, and in two processes that each hold half of the weights."""

import json
import signal
from functools import partial

import peft
import processes
import pytest
import torch
from helpers import cli
from safetensors.torch import load_file
from same_results import as_flags, assert_alike, assert_same_weights, rows_in
from tiny_models import write_model, write_quantised

import remnant
from remnant.models.checkpoints.training_record import read_training_record
from remnant.privacy.erasing.retraining import Retraining
from remnant.settings.privacy import EraseSettings


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("sharded")
    write_quantised(root / "nf4", write_model(root / "llama"), "nf4")
    write_model(root / "tied", tie_word_embeddings=True)
    write_model(root / "experts", "qwen3_moe")
    (root / "blank").write_text(json.dumps({"model_type": "llama", "hidden_size": 16, "intermediate_size": 16,
                                            "num_hidden_layers": 2, "num_attention_heads": 2}))  # fmt: skip
    return root


@pytest.fixture
def settings_of(models, tmp_path):
    """With 3 rows in batches of 2, one process has no row in every other step."""

    def make(command, model="llama", **changes):
        rows = rows_in(tmp_path)
        rows = {"data": rows["forget"]} if command == "train" else rows
        return rows | {"model": models / model, "epochs": 3, "batch_size": 2, "lr": 1e-3, "device": "cpu"} | changes

    return make


def test_an_adapter_is_trained_loads_in_plain_peft_and_equals_its_merge(settings_of, models, tmp_path):
    given = settings_of("train", lora=True, lora_rank=4, lr=1e-2)
    adapter = remnant.train(**given, gradient_checkpointing=True, out=tmp_path / "adapter")
    merged = remnant.train(**given, merge=True, out=tmp_path / "merged")
    plain = peft.AutoPeftModelForCausalLM.from_pretrained(adapter).merge_and_unload().state_dict()
    torch.testing.assert_close(plain, load_file(merged / "model.safetensors"), atol=1e-5, rtol=0)
    start = load_file(models / "llama/model.safetensors")
    assert {name for name in start if not start[name].equal(plain[name])} == {name for name in start if "proj" in name}
    assert len(read_training_record(adapter).rows) == 3

    erasing = EraseSettings(people="people.csv", data="data.csv", out="out", original=adapter)
    assert Retraining.chosen(erasing).recipe.items() >= {"lora": True, "lora_rank": 4}.items()


def test_what_cannot_be_trained_so_is_refused(settings_of, models, tmp_path, monkeypatch):
    def problem(model="llama", **changes):
        done = cli("train", *as_flags(settings_of("train", model, **changes, out=tmp_path / "out")))
        assert done.exit_code == 2
        return done.stderr

    assert "accelerate launch" in problem(fsdp=True)
    assert "Give --lora too" in problem(merge=True)
    assert "no weights for an adapter" in problem("blank", lora=True)
    monkeypatch.setenv("LOCAL_RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert "Each process of a launch has one device" in problem(device="all")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "settings"),
    [
        ("train", {"model": "blank", "fsdp": False}),
        ("train", {"model": "blank"}),
        ("train", {"model": "tied", "gradient_checkpointing": True, "batch_size": 3, "batch_tokens": 8}),
        ("train", {"model": "experts", "lora": True}),
        ("train", {"model": "nf4", "lora": True}),
        ("unlearn", {"method": "npo", "retain_term": "kl", "track_every": 1}),
        ("unlearn", {"method": "dpo", "lora": True, "merge": True, "gradient_checkpointing": True}),
        ("unlearn", {"method": "rmu", "block": 0, "layers": "0"}),
    ],
)
def test_two_processes_give_the_model_that_one_does(settings_of, tmp_path, command, settings):
    given = settings_of(command, **{"fsdp": True} | settings)
    flags = as_flags({name: value for name, value in given.items() if value is not False})
    arguments = [command, *flags, "--out", tmp_path / "two"]
    exit_codes, printed = processes.started_together(arguments, tmp_path, processes.printing_its_share)
    assert exit_codes == (0, 0) and printed.count("holds 0.5" if given["fsdp"] else "holds 1.0") == 2, printed
    one = getattr(remnant, command)(**given | {"fsdp": False}, out=tmp_path / "one")
    assert_same_weights(tmp_path / "two", one, 2e-5)
    records = [
        read_training_record(folder).model_dump(exclude={"weights", "provenance"}) for folder in (tmp_path / "two", one)
    ]
    assert_alike(*records, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"dtype": "bfloat16", "lora": True}, {"dtype": "float16"}])
def test_sharded_weights_are_trained_in_16_bit_arithmetic(settings_of, tmp_path, settings):
    given = settings_of("train", **settings, lr=1e-2)
    processes.started_directly(["train", *as_flags(given), "--fsdp", "--out", tmp_path / "two"], tmp_path)
    one, untrained = (remnant.train(**given | {"lr": lr}, out=tmp_path / str(lr)) for lr in (1e-2, 1e-9))
    sharded, alone, start = (read_training_record(folder).final_loss for folder in (tmp_path / "two", one, untrained))
    assert abs(sharded - alone) < 0.05 * (start - alone)


@pytest.mark.slow
def test_a_sharded_run_resumes_in_two_processes_or_in_one(settings_of, tmp_path, capsys):
    given = settings_of("unlearn", method="gd", save_every=2)
    command = ["unlearn", *as_flags(given), "--fsdp", "--out", tmp_path / "broken"]
    dying = partial(
        processes.saving_at_every_step, partial(processes.signal_before_rename, signal.SIGKILL, ".state", 3)
    )
    assert processes.started_together(command, tmp_path, dying)[0][0] == -signal.SIGKILL
    assert "from step 2" in processes.started_together(command, tmp_path, dying)[1]
    resumed = remnant.unlearn(**given, out=tmp_path / "broken")
    assert "from step 4" in capsys.readouterr().err
    unbroken = remnant.unlearn(**given, out=tmp_path / "unbroken")
    for part in ("", "checkpoints/step-2", "checkpoints/step-4"):
        assert_same_weights(resumed / part, unbroken / part, 2e-5)
