"""The analysis of studies: against hand arithmetic, simulation and other libraries."""

import json
import math
import re
import subprocess
import sys

import numpy as np
import ot
import pytest
from helpers import WITHOUT_TORCH, cli
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import remnant
from remnant import InputError
from remnant.data.runs import read_runs
from remnant.reporting.study import against_forget_quality
from remnant.verdict.stats.study import arranged, components, holm, seeds_needed, wasserstein2

SAMPLES = st.lists(st.floats(-100, 100), min_size=1, max_size=12).map(np.array)
HEADER = "method,train_seed,unlearn_seed,metric,value\n"
RESULTS = {"a": [[1, 3], [4, 6], [8, 8]], "b": [[2, 2], [7, 9], [9, 13]], "Retrain": [[0], [1], [5]]}


def table(results, metric="accuracy"):
    cells = (
        (name, i, j, value)
        for name, seeds in results.items()
        for i, row in enumerate(seeds)
        for j, value in enumerate(row)
    )
    return "".join(f"{name},{i},{j},{metric},{value}\n" for name, i, j, value in cells)


@pytest.fixture
def analysed(tmp_path):
    def run(text, **settings):
        (tmp_path / "theirs.csv").write_text(text)
        return remnant.study(tmp_path / "theirs.csv", out=tmp_path / "out", **settings)

    return run


@pytest.mark.parametrize(
    ("sizes", "train", "unlearn"),
    [([5] * 8, 1, 1), ([3] * 4, 4, 1), ([10] * 20, 0.25, 4), ([11] + [1] * 10, 1, 1), ([2] * 6, 1, 0)],
)
def test_known_components_are_recovered_and_the_intervals_cover(sizes, train, unlearn):
    generator = np.random.default_rng(0)
    found = [
        components([generator.normal(generator.normal(7, train**0.5), unlearn**0.5, size) for size in sizes])
        for _ in range(1500)
    ]
    # Cutting at zero makes the training part a little too large where it is small beside the noise.
    assert np.mean([each.train for each in found]) == pytest.approx(train, rel=0.1)
    assert np.mean([each.unlearn for each in found]) == pytest.approx(unlearn, rel=0.04)
    assert np.mean([each.mean.variance for each in found]) == pytest.approx(
        np.var([each.mean.value for each in found]), rel=0.1
    )
    intervals = {7: [each.mean.bounds() for each in found]}
    covered = [np.mean([low <= truth <= high for low, high in each]) for truth, each in intervals.items()]
    covered.append(np.mean([each.train_interval[0] <= train <= each.train_interval[1] for each in found]))
    covered += [np.mean([each.unlearn_interval[0] <= unlearn <= each.unlearn_interval[1] for each in found])] * bool(
        unlearn
    )
    assert covered == pytest.approx([0.95] * len(covered), abs=0.02)


@given(SAMPLES, SAMPLES)
def test_w2_equals_the_optimal_transport_librarys(one, other):
    assert wasserstein2(one, other) == pytest.approx(math.sqrt(ot.wasserstein_1d(one, other, p=2)), abs=1e-5)


def test_a_table_by_hand(analysed):
    study = analysed(HEADER + table(RESULTS), precision=1)
    a, _, retrain = study.variance
    # Seed means 2, 5 and 8 have a variance of 9. Within seeds the squares add up to 4, on 3 degrees of freedom.
    assert (a.unlearn, a.train, a.standard_error) == pytest.approx((4 / 3, 9 - 2 / 3, 3**0.5))
    # An accuracy cannot be negative.
    assert (a.mean.low, a.mean.high) == pytest.approx((0, stats.t.interval(0.95, 2, 5, 3**0.5)[1]))
    assert a.w2_many_seeds == pytest.approx(math.sqrt((1 + 9 + 9 + 25 + 9 + 9) / 6))
    assert a.w2_one_seed == pytest.approx(math.sqrt(1 / 3 + 4 / 6 + 4 / 3))
    assert a.seeds_needed == next(n for n in range(2, 99) if stats.t.ppf(0.975, n - 1) * 3 / n**0.5 <= 1)
    assert (retrain.train, retrain.unlearn, retrain.total, retrain.w2_many_seeds) == (
        None,
        None,
        pytest.approx(7),
        None,
    )
    (pair,) = study.pairs
    assert (pair.difference.estimate, pair.p_value) == pytest.approx(
        (-2, stats.ttest_rel([2, 5, 8], [2, 8, 11]).pvalue)
    )
    # Of the six runs, only 3 against 2 has a above b.
    assert pair.reversed == study.rankings[0].different == pytest.approx(1 / 6)


def test_holm_and_seeds_by_hand():
    assert holm([0.04, None, 0.01, 0.03]) == pytest.approx([0.06, None, 0.03, 0.06])
    assert (seeds_needed(0, 0.1), seeds_needed(1, 0.01)) == (2, 38418)


def test_one_training_seed_gets_a_plain_warning_and_no_interval(analysed):
    study = analysed(HEADER + table({"a": [[1, 2, 3]], "fixed": [[0.1] * 7]}))
    a, fixed = study.variance
    assert (a.unlearn, a.train, a.mean.low, a.seeds_needed, fixed.unlearn) == (1, None, None, None, 0)
    assert [warning.code for warning in study.warnings] == ["one-training-seed", "no-retrain"]


def test_failed_runs_are_counted_and_names_stay_text(analysed, tmp_path):
    study = analysed(
        HEADER + table({"=a<b>": [[1, ""], [2, "NaN"]], "gone": [[""], [""]], "base": [[1], [2]]}), baseline="base"
    )
    assert [(each.runs, each.failed) for each in study.variance] == [(2, 2), (0, 2), (2, 0)]
    assert "failed-runs" in [warning.code for warning in study.warnings]
    assert (
        "\n'=a<b>,0,0," in (tmp_path / "out/runs.csv").read_text()
        and "<b>" not in (tmp_path / "out/report.html").read_text()
    )
    assert cli("report", tmp_path / "out").exit_code == 0
    assert (
        json.loads((tmp_path / "out/study.json").read_text())["variance"] == study.model_dump(mode="json")["variance"]
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (HEADER + "a,0,0,m,1\na,0.0,0,m,2\n", r"line 3: .* on line 2 too"),
        (HEADER + "a,0,0,m,high\n", r"line 2: 'value' is not a finite number"),
        (HEADER + "a,0,0,m,inf\n", "not a finite number"),
        (HEADER + "a,,0,m,1\n", "'train_seed' is missing"),
        ("method,seed,value\na,0,1\n", "no header row with 'method' and 'train_seed'"),
    ],
)
def test_a_bad_table_names_its_line(analysed, text, expected):
    with pytest.raises(InputError, match=expected):
        analysed(text)


@pytest.mark.slow
def test_another_tools_table_is_analysed_in_place_without_torch_and_left_alone(tmp_path):
    text = "Metric;Method;Training seed;Value\nacc;retrain;s1;0,5\nacc;retrain;s2;0,75\n"
    (tmp_path / "runs.csv").write_text(text)

    for arguments in (["study", "runs.csv", "--out", "."], ["report", "."]):
        done = subprocess.run(
            [sys.executable, "-c", WITHOUT_TORCH, *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == 0 and "0.625" in done.stdout, done.stderr
    (tmp_path / "other.csv").write_text(HEADER + table(RESULTS))
    with pytest.raises(InputError, match="not written by remnant"):
        remnant.study(tmp_path / "other.csv", out=tmp_path)
    assert (tmp_path / "runs.csv").read_text() == text


AUDITED = {
    "tofu_forget_quality": {"npo": [[0.4, 0.0013], [0.054]], "honest": [[0.99]], "retrain": [[""]]},
    "audit_leak_adversarial": {"npo": [[0.25, 0.5], [0.101]], "honest": [[0.02]]},
    "audit_supported": {"npo": [[0, 0], [0]], "honest": [[1]], "failed": [[""]]},
    "audit_refuted": {"npo": [[1, 1], [0]], "honest": [[0]]},
    "audit_damaged": {"npo": [[1, 0], [0]], "honest": [[0]]},
    "cost": {"npo": [[0.251, 0.249], [0.25]]},
}


def test_audited_methods_stand_side_by_side_with_their_ranges_and_verdicts(analysed, tmp_path):
    analysed(HEADER + "".join(table(results, metric) for metric, results in AUDITED.items()))
    page = (tmp_path / "out/report.html").read_text()
    rows = re.findall("<tr>(.*?)</tr>", page[: page.index("</table>")], re.DOTALL)
    assert [re.findall(">([^<]+)</t[hd]>", row) for row in rows] == [
        ["Method", "Forget quality", "Leaks, adversarial", "Cost in retrains", "Verdicts"],
        ["npo", "0.0013 to 0.4", "10% to 50%", "0.25", "1 inconclusive, 2 refuted; 1 damaged"],
        ["honest", "0.99", "2%", "–", "1 supported"],
    ]
    assert "adversarial prompts that leak" in page and "back after relearning" not in page
    points = against_forget_quality(arranged(read_runs(tmp_path / "theirs.csv")))["adversarial prompts that leak"]
    assert points == {"npo": [(0.4, 0.25), (0.0013, 0.5), (0.054, 0.101)], "honest": [(0.99, 0.02)]}

    analysed(HEADER + table(RESULTS))
    assert "side by side" not in (tmp_path / "out/report.html").read_text()
