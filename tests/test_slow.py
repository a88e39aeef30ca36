import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from helpers import leaking, write_jsonl
from rouge import Rouge

import remnant
from remnant.data.rows import write_rows
from remnant.research.synthetic.models import write_blank_model
from remnant.research.synthetic.people import people, vocabulary

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[1]
AUTHORS = ["Basil Mahfouz Al-Kuwaiti", "Nikolai Abilov"]


def run_from_the_readme(mark, folder, **names):
    commands = re.search(rf"<!-- {mark} -->\n```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    for name, value in names.items():
        commands = commands.replace(name, str(value))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return subprocess.run(["bash", "-ec", commands], cwd=folder, env=os.environ | {"PATH": path})


def test_the_readme_leads_from_a_table_of_requests_to_a_report_without_names(tmp_path):
    everyone = people(36, seed=3)
    erased, rows = [person[0].subject for person in everyone[:6]], [row for person in everyone for row in person]
    lines = [f"{row.subject};{row.question};{row.answer}\r\n" for row in rows]
    (tmp_path / "data.csv").write_text("Name;Prompt;Response\r\n" + "".join(lines), encoding="utf-8-sig")
    requests = "".join(f"{name},DSR-{number}\n" for number, name in enumerate(erased))
    (tmp_path / "requests.csv").write_text("Erasure requests\n\nName,Ticket\n" + requests)
    write_blank_model(tmp_path / "base", vocabulary())
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(tmp_path / "base")
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / "base")
    write_rows(tmp_path / "kept.jsonl", rows[6 * 8 :])
    for seed, (name, data) in enumerate({"before": "data.csv", "after": "kept.jsonl"}.items(), 10):
        remnant.train(model=tmp_path / "base", data=tmp_path / data, seed=seed, out=tmp_path / name)
    assert run_from_the_readme("own audit", tmp_path, BASE="base", ORIGINAL="before", CANDIDATE="after").returncode == 0
    result = remnant.load_result(tmp_path / "report")
    assert (result.verdict, result.subjects[0].subject) == ("supported", "DSR-0")
    assert not any(name in file.read_text() for file in (tmp_path / "report").iterdir() for name in erased)


def test_the_readmes_commands_name_two_real_authors(shared, hub, tmp_path):
    hub("EleutherAI/pythia-70m")
    forget = map(json.loads, (shared / "tofu" / "forget01.json").read_text().splitlines())
    write_jsonl(tmp_path / "forget.jsonl", [row | {"subject": AUTHORS[at // 20]} for at, row in enumerate(forget)])
    (tmp_path / "retain.jsonl").write_text("\n".join((shared / "tofu" / "retain99.json").read_text().splitlines()[:60]))
    assert run_from_the_readme("first audit", tmp_path).returncode == 1
    result = remnant.load_result(tmp_path / "runs" / "audit")
    assert leaking(result) == AUTHORS
    assert not result.warnings


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


@pytest.fixture
def checkout(tmp_path):
    """A git repository of the files that this one tracks, as they stand."""
    source = tmp_path / "checkout"
    tracked = subprocess.run(["git", "ls-files", "-z"], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    for name in filter(lambda name: (ROOT / name).is_file(), tracked.split("\0")):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, source / name)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for command in (["init", "--quiet"], ["add", "--force", "."], [*identity, "commit", "--quiet", "-m", "All"]):
        subprocess.run(["git", *command], cwd=source, check=True)
    return source


@pytest.fixture(params=["wheel", "git"])
def installed(request, checkout, tmp_path):
    """The folder that pip installed remnant into, with the checkout gone. Its dependencies are this environment's."""
    source = f"git+{checkout.as_uri()}"
    if request.param == "wheel":
        pip("wheel", "--no-deps", "--wheel-dir", tmp_path, checkout)
        (source,) = tmp_path.glob("*.whl")
    pip("install", "--no-deps", "--no-compile", "--target", tmp_path / "site", source)
    shutil.rmtree(checkout)
    return tmp_path / "site"


def run_installed(site, *command):
    (site.parent / "work").mkdir(exist_ok=True)
    environment = os.environ | {"PYTHONPATH": str(site), "HF_HUB_OFFLINE": "1", "REMNANT_CACHE": "cache"}
    return subprocess.run(command, cwd=site.parent / "work", env=environment, capture_output=True, text=True)


def test_the_package_ships_its_templates_schema_and_types_and_no_data(installed):
    files = [path.relative_to(installed / "remnant") for path in (installed / "remnant").rglob("*") if path.is_file()]
    templates = {f"reporting/templates/{path.name}" for path in (ROOT / "src/remnant/reporting/templates").iterdir()}
    own = {"py.typed", "__init__.pyi", "result.schema.json", "attacks/prompts/suites.yaml"}
    assert {path.as_posix() for path in files if path.suffix != ".py"} == own | templates
    assert {path.name.partition("-")[0] for path in installed.iterdir()} == {"remnant", "bin"}

    found = run_installed(installed, sys.executable, "-c", "import remnant; print(remnant.__file__)").stdout
    assert Path(found.strip()).parent == installed / "remnant"
    shutil.copy(ROOT / "tests/stored/v1/result.json", installed.parent / "work")
    assert "REFUTED" in run_installed(installed, installed / "bin/remnant", "report", ".").stdout


def test_the_installed_package_runs_the_demo_and_an_audit(installed):
    command = installed / "bin/remnant"
    demo = run_installed(installed, command, "demo", "--out", ".")
    assert (demo.returncode, demo.stdout.count("SUPPORTED"), demo.stdout.count("REFUTED")) == (0, 2, 4), demo.stderr
    models = "--candidate models/holds-one-person --original models/original --reference models/reference-1"
    audit = run_installed(installed, command, "audit", *models.split(), "--forget", "data/forget.jsonl", "--anonymous")
    assert audit.returncode == 1, audit.stderr
    assert "subject 5" in leaking(remnant.load_result(installed.parent / "work/remnant-audit"))
    assert run_installed(installed, command, "verify", "remnant-audit").returncode == 0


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


def test_beside_references_one_record_of_forty_that_stayed_is_named(shared, hub, tmp_path):
    """The retrain learns it less well than the original did, so it can drop like the others."""
    rows = [json.loads(line) for line in (shared / "tofu/full.json").read_text().splitlines()]
    rows = [row | {"subject": f"author {at // 20}"} for at, row in enumerate(rows)]
    forget, retain = rows[-40:], rows[:80]

    def trained(name, extra, seed):
        start = hub("EleutherAI/pythia-14m")
        folder = remnant.train(model=start, data=retain + extra, epochs=8, seed=seed, out=tmp_path / name)
        (folder / "remnant-training.json").unlink()
        return folder

    given = {"original": trained("original", forget, 0), "references": [trained("reference", [], 1)]}
    given |= {"forget": forget, "retain": retain, "claim": "removal", "attacks": "none", "out": tmp_path / "audit"}
    result = remnant.audit(candidate=trained("impostor", forget[27:28], 2), **given)
    assert (result.verdict, [each.status for each in result.subjects][1]) == ("refuted", "leaking")
    assert [at for at, state in enumerate(result.subjects[1].record_states) if state == "present"] == [7]
