"""A researcher's own objectives and procedures: by name and from Python, for text and for images."""

import functools
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import cli, runs_of, write_study
from test_unlearn import assert_same, few, unlearn, weights  # noqa: F401

import remnant
from remnant import InputError
from remnant.core.own_code import code_hash, function_or_name
from remnant.models.checkpoints.training_record import read_training_record
from remnant.models.local import loading

MINE = """
import torch
import dataclasses

@dataclasses.dataclass
class Scale:
    factor: float = 1.0

LOSSES, WAYS = [], {"up", "down"}

def scaled(value):
    return Scale().factor * value

def ascent(forget, way="up", blocks=(), loud=False):
    assert way in WAYS
    LOSSES.append(loss := scaled(forget.logprobs.mean()))
    return loss

def keep(retain):
    return -retain.logprobs.mean()

def both(forget, retain):
    return forget.logprobs.mean() - retain.logprobs.mean()

def shrink(model, factor=0.5):
    for each in model.parameters():
        if each.requires_grad:
            each.data *= factor
"""


@pytest.fixture
def mine():
    Path("mine.py").write_text(MINE)
    return Path("mine.py")


def made_at(folder):
    return next(Path(folder).glob("*.safetensors")).stat().st_mtime_ns


def test_an_objective_by_name_runs_once_until_its_code_changes(mine, world, few):  # noqa: F811
    flags = ["--model", world.model("original"), "--forget", few["forget"], "--epochs", 1, "--out", "out"]
    flags += ["--method", "mine:ascent", "--set", "way=down,blocks=[1,2]", "--set", "loud=true"]
    assert cli("unlearn", *flags).exit_code == 0
    recipe, first = read_training_record(Path("out")).recipe, made_at("out")
    assert (recipe["method"], recipe["options"]) == ("own: ascent", {"way": "down", "blocks": [1, 2], "loud": True})
    mine.write_text(f"# A comment.\n{MINE}\ndef another(forget): ...\n")
    assert "already unlearned" in cli("unlearn", *flags).stderr and made_at("out") == first
    mine.write_text(MINE.replace("float = 1.0", "float = 2.0"))
    assert "another recipe" in cli("unlearn", *flags).stderr


def test_a_function_that_logs_as_it_runs_has_not_changed(unlearn, few):  # noqa: F811
    losses = []

    def logging(forget):
        losses.append(forget.logprobs.mean().item())
        return forget.logprobs.mean()

    first = made_at(unlearn(logging, **few))
    assert (made_at(unlearn(logging, **few)), len(losses)) == (first, 6)
    assert made_at(unlearn(logging, overwrite=True, **few)) != first


def test_the_hash_follows_helpers_and_values_and_is_the_same_in_every_process(mine):
    Path("helper.py").write_text("def weight():\n    return 1\n")
    Path("user.py").write_text("def late(forget):\n    from helper import weight\n    return weight()\n")
    code = "from remnant.core.own_code import *; print(code_hash(*map(function_or_name, ['mine:ascent', 'user:late'])))"

    def hashed(seed):
        environment = os.environ | {"PYTHONHASHSEED": seed, "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.check_output([sys.executable, "-c", code], env=environment)

    mine.write_text(MINE.replace("import torch", ""))
    assert (first := hashed("1")) == hashed("2")
    Path("helper.py").write_text("def weight():\n    return 2\n")
    assert hashed("1") != first

    def towards(target, margin=1):
        return lambda forget, margin=margin: forget.hidden - target + margin

    ascent = function_or_name("mine.py:ascent")
    others = [towards(torch.zeros(2000)), towards(torch.eye(2000)[1000]), towards(torch.zeros(2000), 2), ascent]
    others += [functools.partial(ascent, way=way) for way in ("up", "down")]
    others += [torch.no_grad()(towards(target)) for target in (1, 2)]
    assert len(set(map(code_hash, others))) == 8 and code_hash(towards(torch.zeros(2000))) == code_hash(others[0])


def test_a_retain_term_of_ones_own_in_either_form_gives_gradient_difference(mine, unlearn, few):  # noqa: F811
    expected = unlearn("gd", **few)
    assert_same(unlearn("mine:ascent", "apart", retain_term="mine:keep", **few), expected, 1e-4)
    assert_same(unlearn("mine:both", "together", **few), expected, 1e-4)


def test_a_procedure_gets_the_rows_and_its_settings_and_changes_the_chosen_weights(mine, unlearn, few, world):  # noqa: F811
    seen = {}

    def procedure(model, tokenizer, forget, retain, lr):
        taught = [token for token in forget[0]["labels"] if token >= 0]
        seen.update(answer=tokenizer.decode(taught, skip_special_tokens=True), sizes=(len(forget), len(retain), lr))
        function_or_name("mine:shrink")(model)
        return model

    del few["batch_size"]
    before = weights(world.model("original"))
    after = weights(unlearn(procedure, epochs=None, lr=0.3, weights=r"1\.mlp\.down_proj", **few))
    torch.testing.assert_close(after, {name: each / (1 + ("1.mlp.down_proj" in name)) for name, each in before.items()})
    assert seen["sizes"] == (24, 24, 0.3)
    assert "".join(seen["answer"].split()) == "".join(world.rows("forget")[0].answer.split())


@pytest.mark.parametrize(
    ("method", "changes", "expected"),
    [
        ("min:ascent", {}, "no file .*min.py, and no module 'min'"),
        ("mine:ascend", {}, "no function 'ascend'. It has: Scale, scaled, ascent"),
        ("broken:any", {}, "Cannot import broken .ModuleNotFoundError: No module named 'absent'"),
        ("mine:ascent", {"options": "wey=up"}, "no option 'wey'. It has: way, blocks, loud"),
        ("mine:ascent", {"options": {"way": object()}}, "finite number, text"),
        ("npo", {"options": "beta=high"}, "must be a number"),
        ("mine:both", {"retain": None}, "needs rows to keep"),
        ("mine:shrink", {}, "no option 'epochs'"),
        ("rmu", {"weights": "down-proj"}, "matches none.*mlp.down_proj.weight"),
        ("rmu", {"weights": "*.mlp"}, "no regular expression"),
    ],
)
def test_a_mistake_is_named_before_weights_load(mine, unlearn, monkeypatch, method, changes, expected):  # noqa: F811
    Path("broken.py").write_text("import absent")
    monkeypatch.setattr(loading, "load_module", None)
    with pytest.raises(InputError, match=expected):
        unlearn(method, **changes)


@pytest.mark.usefixtures("without_workers")
def test_the_same_functions_unlearn_images_and_a_changed_one_alone_runs_again(small_study, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    steps = {"lr": 0.01, "batch_size": 16}
    methods = [
        {"method": "mine:both", **steps},
        {"method": "mine:ascent", "retain_term": "mine:keep", **steps},
        {"method": "mine:shrink", "factor": [1, 0]},
    ]
    file = write_study(tmp_path / "study.yaml", **small_study | {"methods": methods, "train_seeds": 1})
    assert not remnant.study(file, out="out").failures
    runs = {(method, metric): value for (method, _, _, metric), value in runs_of(Path("out")).items()}
    assert runs["both", "forget_accuracy"] < 0.5 < runs["original", "forget_accuracy"]
    assert runs["both", "mia_auc"] == runs["ascent", "mia_auc"]
    assert runs["shrink factor=1", "mia_auc"] == runs["original", "mia_auc"]
    assert runs["shrink factor=0", "test_accuracy"] == pytest.approx(1 / 6)
    assert remnant.study(file, out="out", dry_run=True).planned == []
    (tmp_path / "mine.py").write_text(MINE.replace("return -retain", "return -2 * retain"))
    assert remnant.study(file, out="out", dry_run=True).planned == ["ascent, training seed 0, unlearning seed 0"]
    done = cli("study", file, "--out", "out", "--dry-run", "--method", f"ssd,{tmp_path}/mine.py:both")
    assert [line.split(",")[0] for line in done.stdout.splitlines()[:-1]] == ["ssd", "both"]


@pytest.mark.slow
def test_workers_get_functions_from_a_file_and_from_python(mine, small_study, tmp_path):
    def counted(model, forget, retain):
        assert (len(forget), len(retain), forget[0][0].shape, forget[0][0].max() <= 1) == (40, 200, (3, 16, 16), True)

    file = write_study(tmp_path / "study.yaml", **small_study | {"train_seeds": 1})
    assert not remnant.study(file, methods=[counted, "mine:ascent"], out="out").failures
    assert json.loads(Path("out/study.json").read_text())["provenance"]["settings"]["methods"] == ["counted", "ascent"]
