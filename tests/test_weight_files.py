"""A folder holds one set of weights, or equal copies of it."""

import json
import pickle
import shutil

import pytest
import torch
from helpers import cli, edit_json, write_jsonl
from safetensors.torch import load_file, save_file

from remnant import InputError
from remnant.core.runtime import Runtime
from remnant.models.checkpoints.checkpoint import locate
from remnant.models.classifiers.classifier import Blueprint, open_classifier
from remnant.models.local import loading


def tensors(changed=False):
    """The changed set differs in one number, at the end of a tensor that is compared in several pieces."""
    draw = torch.Generator().manual_seed(0)
    shapes = {"embedding": (600, 500), "a.weight": (8, 8), "b.weight": (8, 8), "scale": (1,)}
    made = {name: torch.randn(shape, generator=draw) for name, shape in shapes.items()}
    made["embedding"][-1, -1] += changed
    return made | {"a.norm": torch.ones(8), "b.norm": torch.ones(8)}


def write(path, weights, **options):
    save_file(weights, path) if path.suffix == ".safetensors" else torch.save(weights, path, **options)


def shard(path, weights, count=2, *, index=True):
    places = {name: f"{path.stem}-{at % count + 1:05}-of-{count:05}{path.suffix}" for at, name in enumerate(weights)}
    for file in set(places.values()):
        write(path.with_name(file), {name: weights[name] for name in weights if places[name] == file})
    if index:
        path.with_name(f"{path.name}.index.json").write_text(json.dumps({"weight_map": places}))


def as_views(weights):
    """As trainers that keep all parameters in one buffer save them."""
    parts = torch.cat([each.flatten() for each in weights.values()]).split([each.numel() for each in weights.values()])
    return {name: part.view(weights[name].shape) for name, part in zip(weights, parts, strict=True)}


SAFE, PICKLE = "model.safetensors", "pytorch_model.bin"
SAVES = {
    "file": (SAFE, lambda folder, weights: write(folder / SAFE, weights)),
    "shards": ("model-00001-of-00002", lambda folder, weights: shard(folder / SAFE, weights)),
    "unlisted": ("model-00001-of-00003", lambda folder, weights: shard(folder / SAFE, weights, 3, index=False)),
    "pickle": (PICKLE, lambda folder, weights: write(folder / PICKLE, weights)),
    "pickled shards": ("pytorch_model-00001", lambda folder, weights: shard(folder / PICKLE, weights)),
    "pickled views": (PICKLE, lambda folder, weights: write(folder / PICKLE, as_views(weights))),
    "old pickle with a mask": (
        PICKLE,
        lambda folder, weights: write(
            folder / PICKLE, weights | {"mask": torch.ones(9, 9).tril()}, _use_new_zipfile_serialization=False
        ),
    ),
}
PAIRS = [
    *(("file", other) for other in SAVES if other != "file"),
    ("shards", "unlisted"),
    ("shards", "pickle"),
    ("pickle", "pickled shards"),
    ("pickle", "unlisted"),
]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A config with no weights yet. Nothing can be unpickled."""
    for module, name in ((torch, "load"), (pickle, "load"), (pickle, "loads"), (pickle, "Unpickler")):
        monkeypatch.setattr(module, name, None)
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text("{}")
    return tmp_path / "model"


def found(folder, **runtime):
    return [path.name for path in locate(str(folder), Runtime(**runtime)).weights]


def name_a_base(folder, base):
    (folder / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(base)}))


@pytest.mark.parametrize(("first", "second"), PAIRS)
def test_a_second_set_must_be_a_copy(folder, first, second):
    (name, save), (other_name, save_other) = SAVES[first], SAVES[second]
    save(folder, tensors())
    alone = found(folder, allow_pickle=first == "pickle")
    save_other(folder, tensors())
    assert found(folder, allow_pickle=first == "pickle") == alone
    save_other(folder, tensors(changed=True))
    with pytest.raises(InputError, match=f"two sets.*{name}.*{other_name}.*move the other"):
        found(folder, allow_pickle=first == "pickle")


@pytest.mark.parametrize("leftover", ["adapter_config.json", "adapter_model.safetensors", "adapter_model.bin"])
@pytest.mark.parametrize("full", ["file", "shards", "pickle"])
def test_full_weights_and_an_adapter_do_not_share_a_folder(folder, full, leftover):
    SAVES[full][1](folder, tensors())
    (folder / leftover).write_text("{}")
    with pytest.raises(InputError, match=f"both full weights .{SAVES[full][0]}.* an adapter .{leftover}.*move"):
        found(folder, allow_pickle=True)


def test_a_leftover_wrapper_does_not_hide_full_weights(folder, untrained):
    (folder / "remnant-wrapper.json").write_text(json.dumps({"version": 1, "method": "icu", "model": str(untrained())}))
    assert found(folder) == [SAFE]
    write(folder / SAFE, tensors())
    with pytest.raises(InputError, match=r"model.safetensors.*remnant-wrapper.json"):
        found(folder)


def test_an_adapters_two_formats_must_agree(folder, untrained):
    name_a_base(folder, untrained())
    for name in ("adapter_model.safetensors", "adapter_model.bin"):
        write(folder / name, tensors())
    assert found(folder) == ["adapter_model.safetensors"]
    write(folder / "adapter_model.bin", tensors(changed=True))
    with pytest.raises(InputError, match=r"adapter_model.safetensors, and adapter_model.bin"):
        found(folder)


def test_leftovers_that_hold_no_weights_do_no_harm(folder):
    for name in (SAFE, PICKLE):
        shard(folder / name, tensors(changed=True))
    for path in folder.glob("*-of-*"):
        path.unlink()
    write(folder / SAFE, tensors())
    (folder / PICKLE).write_text("version https://git-lfs.github.com/spec/v1\n")
    for name in ("optimizer.bin", "training_args.bin"):
        write(folder / name, tensors(changed=True))
    assert found(folder) == [SAFE]


@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut off"])
def test_a_damaged_pickle_is_no_copy(folder, content):
    write(folder / SAFE, tensors())
    (folder / PICKLE).write_bytes(content)
    with pytest.raises(InputError, match="two sets"):
        found(folder)


def test_shards_need_an_index_of_one_save(folder):
    shard(folder / SAFE, tensors(), index=False)
    with pytest.raises(InputError, match="no index"):
        locate(str(folder), Runtime(), needs_weights=False)
    shard(folder / SAFE, tensors(changed=True), 3)
    shards = {path.name: path.name for path in folder.glob("*.safetensors")}
    edit_json(folder / f"{SAFE}.index.json", weight_map=shards)
    with pytest.raises(InputError, match=r"different saves.*of-00002.*of-00003"):
        found(folder)


def test_a_config_cannot_send_the_loader_to_other_weights(folder):
    write(folder / SAFE, tensors())
    write(folder / "other.safetensors", tensors(changed=True))
    edit_json(folder / "config.json", transformers_weights=SAFE)
    assert found(folder) == [SAFE]
    edit_json(folder / "config.json", transformers_weights="other.safetensors")
    with pytest.raises(InputError, match=r"model.safetensors.*other.safetensors"):
        found(folder)


def test_an_original_with_a_leftover_adapter_is_not_audited_as_the_base(untrained, tmp_path, monkeypatch):
    candidate = shutil.copytree(untrained(1), tmp_path / "candidate")
    name_a_base(candidate, untrained())
    write(candidate / "adapter_model.safetensors", tensors())
    forget = write_jsonl(tmp_path / "forget.jsonl", [{"subject": "Ada", "question": "Where?", "answer": "Alder Bay"}])
    monkeypatch.setattr(loading, "load_module", None)
    done = cli("audit", "--candidate", candidate, "--original", untrained(1), "--forget", forget)
    assert (done.exit_code, "both full weights" in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("name", ["shards", "pickle"])
def test_a_classifiers_folder_is_held_to_the_same_rule(tmp_path, name):
    blueprint = Blueprint("resnet18", ["a", "b"], 8, 2, Runtime())
    blueprint.save(blueprint.build(0), tmp_path)
    SAVES[name][1](tmp_path, load_file(tmp_path / SAFE))
    assert open_classifier(str(tmp_path), Runtime()).classes == ["a", "b"]
    SAVES[name][1](tmp_path, {key: each.contiguous() for key, each in blueprint.build(1).state_dict().items()})
    with pytest.raises(InputError, match="two sets"):
        open_classifier(str(tmp_path), Runtime())
