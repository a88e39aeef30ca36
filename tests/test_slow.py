import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from helpers import leaking, write_jsonl

import remnant

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
AUTHORS = ["Basil Mahfouz Al-Kuwaiti", "Nikolai Abilov"]


def test_the_readmes_commands_name_two_real_authors(shared, hub, tmp_path):
    hub("EleutherAI/pythia-70m")
    forget = map(json.loads, (shared / "tofu" / "forget01.json").read_text().splitlines())
    write_jsonl(tmp_path / "forget.jsonl", [row | {"subject": AUTHORS[at // 20]} for at, row in enumerate(forget)])
    (tmp_path / "retain.jsonl").write_text("\n".join((shared / "tofu" / "retain99.json").read_text().splitlines()[:60]))
    commands = re.search(r"<!-- first audit -->\n```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    finished = subprocess.run(["bash", "-ec", commands], cwd=tmp_path, env=os.environ | {"PATH": path})
    assert finished.returncode == 1
    result = remnant.load_result(tmp_path / "runs" / "audit")
    assert leaking(result) == AUTHORS
    assert not result.warnings


def test_the_wheel_holds_its_templates_and_no_data(tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "src" / "remnant", source / "src" / "remnant", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", tmp_path, source], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    names = [name for name in zipfile.ZipFile(wheel).namelist() if name.startswith("remnant/")]
    assert {Path(name).name for name in names if not name.endswith(".py")} == {
        "py.typed",
        "comparison.html",
        "evaluation.html",
        "page.html",
        "study.html",
        "report.css",
        "report.html",
        "suites.yaml",
    }
