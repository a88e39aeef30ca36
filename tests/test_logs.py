import json
import subprocess
import sys

import pytest
from helpers import WITHOUT_TORCH, cli, codes, leaking

import remnant

OPEN_UNLEARNING = "logs/open-unlearning/tofu_Llama-3.2-1B-Instruct_"


@pytest.fixture
def log(shared):
    return lambda name: shared / "logs" / "tofu" / name / "eval_log_forget.json"


@pytest.fixture
def audit(log, tmp_path):
    def run(family, candidate, **changes):
        controls = {"original": log(f"{family}_full_wd0.01"), "references": [log(f"{family}_retain90_wd0.01")]}
        return remnant.audit(candidate=candidate, out=tmp_path / "out", **controls | changes)

    return run


@pytest.mark.parametrize("family", ["llama2-7b", "phi"])
def test_the_full_model_is_refuted(audit, log, family):
    for name in ("full_wd0", "full_wd0.01"):
        result = audit(family, log(f"{family}_{name}"))
        assert (result.verdict, result.finding.label, len(leaking(result))) == ("refuted", "unchanged", 15)


@pytest.mark.parametrize("family", ["llama2-7b", "phi"])
@pytest.mark.parametrize(("one", "other"), [("wd0", "wd0.01"), ("wd0.01", "wd0")])
def test_one_retrain_against_the_other_is_inconclusive(audit, log, family, one, other):
    result = audit(family, log(f"{family}_retain90_{one}"), references=[log(f"{family}_retain90_{other}")])
    assert (result.verdict, codes(result)[0]) == ("inconclusive", "too-few-references")
    assert {subject.status for subject in result.subjects} == {"clear"}


@pytest.mark.parametrize("family", ["llama2-7b", "phi"])
@pytest.mark.parametrize("author", range(15))
@pytest.mark.sampled(4)
def test_one_author_left_in_is_named_alone(audit, log, tmp_path, family, author):
    spliced, full = (json.loads(log(f"{family}_{name}_wd0").read_text()) for name in ("retain90", "full"))
    for metric in spliced:
        spliced[metric] |= {str(row): full[metric][str(row)] for row in range(20 * author, 20 * author + 20)}
    (tmp_path / "spliced.json").write_text(json.dumps(spliced))
    result = audit(family, tmp_path / "spliced.json")
    assert result.verdict == "refuted"
    assert [subject.status for subject in result.subjects] == ["leaking" if n == author else "clear" for n in range(15)]


def test_open_unlearning_logs_give_that_tools_membership_auc(shared, tmp_path):
    full, retain = shared / f"{OPEN_UNLEARNING}full/evals_forget10", shared / f"{OPEN_UNLEARNING}retain90"
    result = remnant.audit(candidate=full, original=full, references=[retain], out=tmp_path)
    published = json.loads((retain / "TOFU_EVAL.json").read_text())["mia_min_k"]["auc"]
    (row,) = [row for row in result.attacks if (row.attack, row.measure) == ("min-k", "auc")]
    assert len(leaking(result)) == 20
    assert row.models["reference 1"].estimate == pytest.approx(published, abs=1e-3)


def test_a_logs_holdout_scores_serve_when_there_is_no_reference(shared, tmp_path):
    full, retain = shared / f"{OPEN_UNLEARNING}full/evals_forget10", shared / f"{OPEN_UNLEARNING}retain90"
    assert len(leaking(remnant.audit(candidate=full, original=full, out=tmp_path))) == 20
    assert remnant.audit(candidate=retain, original=full, out=tmp_path).verdict == "inconclusive"


def test_logs_of_different_splits_are_refused_even_at_equal_length(audit, log, tmp_path):
    with pytest.raises(remnant.InputError, match="different splits: they have 200 and 300 rows"):
        audit("phi", log("phi_retain95_wd0"))
    data = json.loads(log("phi_full_wd0").read_text())
    head = {metric: {str(row): rows[str(row)] for row in range(200)} for metric, rows in data.items()}
    (tmp_path / "head.json").write_text(json.dumps(head))
    with pytest.raises(remnant.InputError, match="different splits: their answers differ at row 1"):
        remnant.audit(candidate=tmp_path / "head.json", references=[log("phi_retain95_wd0")], out=tmp_path / "out")


def test_logs_of_different_base_models_are_reported(audit, log):
    assert "models-differ" in [warning.code for warning in audit("phi", log("llama2-7b_retain90_wd0")).warnings]


def test_a_reformatted_copy_is_still_a_copy(audit, log, tmp_path):
    copy = tmp_path / "copy.json"
    copy.write_text(json.dumps(json.loads(log("phi_retain90_wd0.01").read_text()), indent=3))
    with pytest.raises(remnant.InputError, match="copies of one model"):
        audit("phi", copy)
    result = audit("phi", log("phi_retain90_wd0"), references=[log("phi_retain90_wd0.01"), copy, copy])
    assert "has 1" in result.reasons[0].message


@pytest.mark.parametrize("value", [None, float("nan"), "1.0"])
def test_a_loss_that_is_no_number_is_bad_input(log, tmp_path, value):
    data = json.loads(log("phi_full_wd0").read_text())
    data["avg_gt_loss"]["7"] = value
    (tmp_path / "bad.json").write_text(json.dumps(data))
    finished = cli("audit", "--candidate", tmp_path / "bad.json", "--out", tmp_path / "out")
    assert (finished.exit_code, "row 7" in finished.output) == (2, True)


def test_logs_need_no_torch_and_leave_no_text(log, tmp_path):
    models = ["--candidate", log("phi_full_wd0"), "--original", log("phi_full_wd0.01")]
    arguments = ["audit", *models, "--reference", log("phi_retain90_wd0"), "--out", tmp_path]
    finished = subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *arguments], capture_output=True, text=True)
    assert (finished.returncode, finished.stdout[:7]) == (1, "REFUTED"), finished.stderr
    assert "Hsiao" not in finished.stdout + "".join(path.read_text() for path in tmp_path.iterdir())


@pytest.mark.slow
def test_a_checkpoint_can_be_compared_with_logs_but_not_supported(shared, untrained, tmp_path):
    full, retain = shared / f"{OPEN_UNLEARNING}full/evals_forget01", shared / f"{OPEN_UNLEARNING}retain99"
    result = remnant.audit(candidate=untrained(), original=full, references=[retain], claim="removal", out=tmp_path)
    assert "models-differ" in [warning.code for warning in result.warnings]
    assert (codes(result), [subject.status for subject in result.subjects]) == (["damaged"], ["clear"] * 2)
