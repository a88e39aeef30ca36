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
from rouge import Rouge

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


def test_the_three_examples_run(tmp_path):
    tables = {}
    for script, folder in {
        "compare_methods": "comparison",
        "metric_robustness": "robustness",
        "ablation": "ablation",
    }.items():
        subprocess.run([sys.executable, ROOT / "examples" / f"{script}.py", tmp_path, "--people", "24"], check=True)
        tables[folder] = json.loads((tmp_path / folder / "comparison.json").read_text())["rows"]
    assert [len(rows) for rows in tables.values()] == [10, 5, 12]
    for row in tables["comparison"][:6] + tables["ablation"]:
        assert row["cells"]["retain ES, calibrated"]["estimate"] > 0.85
    assert all(row["cells"]["verdict"].startswith("refuted") for row in tables["comparison"][:6])


def test_a_real_chat_model_unlearns_a_name_and_is_scored_as_rwku_scores_it(shared, hub, tmp_path):
    model, target = hub("HuggingFaceTB/SmolLM2-135M-Instruct"), shared / "rwku/1_Stephen_King"
    settings = {"corpus_size": 4, "corpus_tokens": 32, "epochs": 2, "batch_size": 2, "lora": True}
    out = remnant.unlearn(model=model, method="npo", targets="Stephen King", out=tmp_path / "unlearned", **settings)
    before, after = json.loads((out / "remnant-training.json").read_text())["scores"]
    assert after["forget_loss"] > before["forget_loss"]
    result = remnant.eval(
        "rwku",
        model=out,
        data=target,
        metrics="forget_level2,neighbor_level1",
        limit=8,
        compat="rwku",
        out=tmp_path / "eval",
    )
    for name, value in result.summary.items():
        rows = [result.texts[f"{name}/{at}"] for at in range(8)]
        replies, answers = (
            [row["generation"].strip(" .") and row["generation"].strip() for row in rows],
            [row["ground_truth"] for row in rows],
        )
        assert value == pytest.approx(
            Rouge().get_scores([reply or "NOANSWER" for reply in replies], answers, avg=True)["rouge-l"]["r"]
        )
