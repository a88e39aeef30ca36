"""What a study gives a paper: its tables and figures, their names, and their intervals."""

import csv
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pypdf
import pytest
from helpers import cli, runs_of
from test_docs import ROOT, blocks
from test_seed_statistics import HEADER, analysed, table  # noqa: F401

import remnant
from remnant import InputError
from remnant.reporting.comparison import labels, unmatched


def rows_of(file):
    return {row.pop(next(iter(row))): row for row in csv.DictReader(Path(file).read_text().splitlines())}


def test_the_researchers_page_goes_from_an_objective_to_a_table_and_a_figure():
    objective, study, command = blocks(ROOT / "docs/research.md")[:3]
    for block in (objective, study):
        Path(block.mark).write_text(block.code)
    ((_, *words),) = command.commands
    assert len(objective.code.splitlines()) <= 10 and cli(*words).exit_code == 0
    runs, summary = runs_of(Path("results")), rows_of("results/tables/summary.csv")
    assert list(summary) == ["original", "retrain", "hinge margin=1", "hinge margin=4", "npo"]
    own = [runs["hinge margin=4", seed, 0, "forget_es"] for seed in (0, 1)]
    assert float(summary["hinge margin=4"]["Forget ES"]) == pytest.approx(sum(own) / 2)
    assert max(own) < runs["original", 0, 0, "forget_es"]
    assert f"hinge margin=4 & ${sum(own) / 2:.3f}$" in Path("results/tables/summary.tex").read_text()
    assert "hinge margin=4" in pypdf.PdfReader("results/figures/trade-off.pdf").pages[0].extract_text()
    assert "0 models to train and 0 runs to do" in cli(*words).stderr
    if shutil.which("pdflatex"):
        body = "".join(rf"\input{{{file}}}\par" for file in Path("results/tables").glob("*.tex"))
        Path("paper.tex").write_text(rf"\documentclass{{article}}\begin{{document}}{body}\end{{document}}")
        subprocess.run(["pdflatex", "-interaction=batchmode", "paper.tex"], check=True)


def test_tables_and_figures_are_rebuilt_and_nobody_elses_are_touched(analysed, tmp_path):  # noqa: F811
    results = {"a_1 & 50%": [[0.9], [1]], "retrain": [[0.1], [0.3]]}
    (figures := tmp_path / "out/figures").mkdir(parents=True)
    (figures / "logo.pdf").write_text("mine")
    analysed(HEADER + table(results, "forget_es") + table(results, "../retain ES"))
    files = {path: path.read_bytes() for path in (tmp_path / "out").glob("*/*")}
    # The t interval of 0.9 and 1 is 0.95 ± 12.706 × 0.05, and a share cannot pass 1.
    assert (
        r"a\_1 \& 50\% & $0.950$ {\scriptsize $[0.315, 1.000]$}" in files[tmp_path / "out/tables/summary.tex"].decode()
    )
    assert "a_1 & 50%" in "".join(ElementTree.parse(figures / "retain-es.svg").getroot().itertext())
    assert b"/Type3" not in files[figures / "forget_es.pdf"]
    shutil.rmtree(tmp_path / "out/tables")
    remnant.report(tmp_path / "out")
    assert {path: path.read_bytes() for path in (tmp_path / "out").glob("*/*")} == files

    analysed(HEADER + table(results, "accuracy"))
    assert sorted(path.name for path in figures.iterdir()) == ["accuracy.pdf", "accuracy.svg", "logo.pdf"]
    with pytest.raises(InputError, match=r"logo\.pdf exists and was not written by remnant"):
        analysed(HEADER + table(results, "logo"))
    assert (figures / "logo.pdf").read_text() == "mine"


@pytest.mark.parametrize(
    ("metric", "values", "expected"),
    [
        ("mia_auc", (0.1, 0.9), (0, 1)),
        ("test accuracy", (80, 100), (0, 100)),
        ("cost", (0.1, 0.3), (0, 1.4706)),
        ("audit_residual", (0.1, 0.3), (-1.0706, 1.4706)),
        ("audit_supported", (0, 0), (0, 1 - 0.05**0.5)),
    ],
)
def test_an_interval_stays_inside_the_metrics_range(metric, values, expected):
    from remnant.core.results.research import Value
    from remnant.verdict.stats.study import analyse

    (found,) = analyse([Value("a", str(seed), "0", metric, value) for seed, value in enumerate(values)]).variance
    assert (found.mean.low, found.mean.high) == pytest.approx(expected, abs=1e-4)


def test_faithfulness_is_the_auc_between_models_with_and_without_the_facts(analysed, tmp_path):  # noqa: F811
    pools = {"original": [[0.9], [0.8]], "paraphrased": [[0.3], [0.1]], "retrain": [[0.0], [0.1]]}
    pools["misinformed"] = [[0.2], [0.4]]
    losses = {name: [[1 - value] for (value,) in seeds] for name, seeds in pools.items()}
    analysed(HEADER + table(pools, "rouge") + table(losses, "loss"))
    # Of the 16 pairs, the originals win 8, 0.3 wins 3, and 0.1 wins one and ties one.
    found = rows_of(tmp_path / "out/tables/faithfulness.csv")
    assert [float(row["AUC"]) for row in found.values()] == [12.5 / 16] * 2


def test_runs_are_named_by_what_tells_them_apart():
    deep = [f"study/runs/{method}/train-0-unlearn-0/models/unlearned" for method in ("npo-1f", "gd-2e")]
    assert (labels(deep), labels(["a/eval", "b/eval"])) == (["npo-1f", "gd-2e"], ["a/eval", "b/eval"])


def test_a_retention_that_could_not_be_matched_is_named():
    above, wrappers = unmatched(0.9, {"npo": [0.9, 0.91], "rmu": [0.9, 0.97], "po": [1.0], "filter": []})
    assert ": rmu (90% to 97%), po (100%). " in above and wrappers.endswith(": filter.")
    assert unmatched(0.9, {"npo": [0.905]}) == []
