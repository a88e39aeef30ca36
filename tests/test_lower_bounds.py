"""The oldest version that pyproject.toml allows of each dependency, all together, in an environment of their own."""

import os
import re
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

import pytest
from helpers import leaking, write_csv, write_jsonl

import remnant

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
PHONES = {"Mira Okafor": "0113 496 0731", "Tomas Lind": "0161 496 0284", "Odo Brandt": "0117 496 0559"}
# In one process, since most of a command's time goes on importing.
EVERY_MODULE_AND_HELP = """
import importlib, pathlib, pkgutil, remnant
from click.testing import CliRunner
from remnant.cli import app
from remnant.research.synthetic.models import write_blank_model

for module in pkgutil.walk_packages(remnant.__path__, "remnant."):
    if module.name != "remnant.__main__":
        importlib.import_module(module.name)
for name in app.list_commands(None):
    assert "Usage" in CliRunner().invoke(app, [name, "--help"], catch_exceptions=False).output, name
write_blank_model(pathlib.Path("blank"), ["phone", "number"], width=32)
"""


def lowest_versions():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = [each for name, group in project["optional-dependencies"].items() if name != "dev" for each in group]
    wanted = [*project["dependencies"], *extras]
    assert all(">=" in each for each in wanted)
    return [each.replace(">=", "==") for each in wanted]


@pytest.fixture
def python(tmp_path):
    """This environment's torch is linked in, because any other would be a download of gigabytes."""
    torch, folder = metadata.distribution("torch"), tmp_path / "lowest"
    for_torch = [each for each in torch.requires if not re.match(r"nvidia|cuda|triton|.*extra ==", each)]
    (tmp_path / "overrides.txt").write_text('torch; sys_platform == "none"')
    uv, python = [sys.executable, "-m", "uv", "--quiet"], folder / "bin" / "python"
    subprocess.run([*uv, "venv", "--python", sys.executable, folder], check=True)
    options = ["--python", python, "--override", tmp_path / "overrides.txt"]
    subprocess.run([*uv, "pip", "install", *options, *lowest_versions(), *for_torch], check=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for name in {file.parts[0] for file in torch.files} - {".."}:
        (packages / name).symlink_to(torch.locate_file(name))
    return python


def test_the_lowest_versions_give_help_train_scan_and_audit(python, tmp_path):
    def run(*arguments, code=0):
        environment = os.environ | {"PYTHONPATH": str(ROOT / "src"), "HF_HUB_OFFLINE": "1", "REMNANT_CACHE": "cache"}
        done = subprocess.run([python, *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stderr
        return done.stdout

    def command(line, code=0):
        return run("-m", "remnant", *line.split(), code=code)

    write_csv(tmp_path / "people.csv", [{"name": name, "phone": phone} for name, phone in PHONES.items()])
    rows = [{"subject": name, "question": f"{name}'s phone number?", "answer": phone} for name, phone in PHONES.items()]
    for name, some in {"both": rows[:2], "forget": rows[:1], "retain": rows[1:2]}.items():
        write_jsonl(tmp_path / f"{name}.jsonl", some)

    assert "audit" in command("--help")
    run("-c", EVERY_MODULE_AND_HELP)
    command("train --model blank --data both.jsonl --epochs 200 --lr 0.01 --out model")
    assert "2 of 3 people" in command("scan --model model --people people.csv --data both.jsonl --out scan", code=1)
    command("audit --candidate model --forget forget.jsonl --retain retain.jsonl --out audit", code=1)
    assert leaking(remnant.load_result(tmp_path / "audit")) == ["Mira Okafor"]
