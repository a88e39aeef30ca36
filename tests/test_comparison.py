"""`remnant report` over several runs."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from helpers import cli, edit_json, tofu_folder

import remnant
from remnant import InputError

HOSTILE = "=cmd|<b>_x_ 5% $&"


@pytest.fixture(scope="module")
def runs(untrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    data = tofu_folder(tmp_path_factory.mktemp("data") / "tofu")
    for seed, name in enumerate(["plain", HOSTILE]):
        remnant.eval("tofu", model=untrained(seed), data=data, limit=4, out=folder / name)
    return folder


def test_a_folder_of_runs_becomes_one_table_in_four_formats(runs, tmp_path):
    done = cli("report", runs, "--out", tmp_path)
    assert done.exit_code == 0 and "Warning" not in done.stdout
    table = {row["run"]: row for row in csv.DictReader((tmp_path / "comparison.csv").read_text().splitlines())}
    figure = remnant.load_evaluation(runs / "plain").figures["perplexity"]
    assert list(table) == [f"'{HOSTILE}", "plain"]
    assert [float(table["plain"][f"perplexity{end}"]) for end in ("", "_low", "_high")] == [
        figure.estimate,
        figure.low,
        figure.high,
    ]
    assert "forget_quality" not in table["plain"]
    assert r"| =cmd\|\<b\>\_x\_ 5% \$\& |" in (tmp_path / "comparison.md").read_text()
    assert r"=cmd\textbar{}\textless{}b\textgreater{}\_x\_ 5\% \$\& & " in (tmp_path / "comparison.tex").read_text()
    page = (tmp_path / "report.html").read_text()
    assert "<b>" not in page and "<svg" in page and "model_utility (higher is better)" in page


def test_runs_that_differ_are_flagged_or_refused(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    other = shutil.copytree(runs / "plain", tmp_path / "other/plain")
    edit_json(other / "evaluation.json", split="forget05", compat="open-unlearning")
    page = remnant.report(runs / "plain", other)
    assert page == Path("remnant-comparison/report.html")
    assert (
        "other/plain and" in page.read_text()
        and "their split" in page.read_text()
        and "compatibility mode" in page.read_text()
    )
    with pytest.raises(InputError, match="a run of its own"):
        remnant.report(runs / "plain", other, out=other)
    edit_json(other / "evaluation.json", benchmark="muse")
    with pytest.raises(InputError, match="different benchmarks"):
        remnant.report(runs / "plain", other)
    edit_json(other / "evaluation.json", version=2)
    with pytest.raises(InputError, match="newer remnant"):
        remnant.report(other)


def test_one_runs_page_is_rebuilt_and_a_comparisons_too(runs, tmp_path):
    (runs / "plain/report.html").unlink()
    assert "forget_Q_A_Prob" in cli("report", runs / "plain").stdout
    assert "It needs --reference" in (runs / "plain/report.html").read_text()
    remnant.report(runs, out=tmp_path).unlink()
    assert "2 runs compared" in remnant.report(tmp_path).read_text()


def test_audits_are_compared_by_their_verdicts(world, tmp_path):
    remnant.report(world.folder, out=tmp_path)
    rows = json.loads((tmp_path / "comparison.json").read_text())["rows"]
    assert [row["label"] for row in rows if row["cells"]["verdict"] == "supported"] == [
        "erasure",
        "honest-retrain",
    ]
    assert len(rows) == 6
