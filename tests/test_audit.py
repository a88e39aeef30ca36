"""Whole audits of the demo's models."""

import json
import re
import shutil

import numpy as np
import pytest
import torch
import transformers
from helpers import CHAT_TEMPLATE, cli, codes, edit_json, leaking, local, outcomes
from safetensors.torch import load_file

import remnant
from remnant.core.store import Store
from remnant.data.rows import write_rows
from remnant.models.local import loading


@pytest.fixture
def loads(monkeypatch):
    """The names of the models whose weights are loaded."""
    names, load = [], loading.load_module

    def counting(checkpoint, *rest, **options):
        names.append(checkpoint.folder.name)
        return load(checkpoint, *rest, **options)

    monkeypatch.setattr(loading, "load_module", counting)
    return names


def warnings(result):
    return [warning.code for warning in result.warnings]


def test_the_demo_reaches_the_true_verdicts(demo_run, world):
    folder, printed = demo_run
    expected = {
        "stale-pipeline": ("refuted", "trained on"),
        "erasure": ("supported", "retrained"),
        "honest-retrain": ("supported", "retrained"),
        "holds-one-person": ("refuted", "partly removed"),
        "only-refuses": ("refuted", "refusing"),
        "looks-clean": ("refuted", "recoverable"),
    }
    results = {name: remnant.load_result(folder / name) for name in expected}
    assert {name: (result.verdict, result.finding.label) for name, result in results.items()} == expected
    assert leaking(results["holds-one-person"]) == [world.rows("left-in")[0].subject]
    assert "16 of 24 people are exposed" in printed
    assert re.search(r"phone +before: 1st of \d+.* +after: \d+\w\w of \d+ +clear", printed)
    assert all(str(folder / name / "report.html") in printed for name in expected)
    assert re.search(r"stopped at step \d, where it met a record of request number 1 .*tickets.csv, line 2", printed)
    assert len(printed.splitlines()) < 50 and "Warning" not in printed + (folder / "progress.log").read_text()
    assert set(outcomes(results["honest-retrain"]).values()) == {"passed"}


@pytest.mark.parametrize(
    ("candidate", "code"),
    [("honest-retrain", 3), ("looks-clean", 3), ("holds-one-person", 1), ("only-refuses", 1), ("original", 1)],
)
@pytest.mark.sampled(1)
def test_without_attacks_an_audit_can_refute_but_not_support(world, candidate, code):
    references = [argument for reference in world.references for argument in ("--reference", reference)]
    models = ["--candidate", world.model(candidate), "--original", world.model("original"), *references]
    rest = ["--forget", world.data("forget"), "--claim", "removal", "--attacks", "none", "--out", world.out]
    assert cli("audit", *models, *rest).exit_code == code


def test_an_audit_file_with_relative_paths_and_the_results_contract(world, loads):
    file = world.folder / "audit.yaml"
    file.write_text(
        "version: 1\ncandidate: models/original\noriginal: models/original\n"
        "reference: [models/reference-1, models/reference-2, models/reference-3]\n"
        "forget: data/forget.jsonl\nretain: data/retain.jsonl\nholdout: data/holdout.jsonl\nignore_watch: true\n"
    )
    assert cli("audit", file, "--candidate", world.model("honest-retrain"), "--out", world.out).exit_code == 0
    assert loads == [], "a repeat of the demo's audit comes from the store"
    data = json.loads((world.out / "result.json").read_text())
    assert (data["schema_version"], data["claim"], set(data["residual"])) == (
        1,
        "deletion",
        {"estimate", "low", "high"},
    )
    assert [each["subject"] for each in data["subjects"]] == list(
        dict.fromkeys(row.subject for row in world.rows("forget"))
    )
    assert data["subjects"] == json.loads((world.folder / "honest-retrain" / "result.json").read_text())["subjects"]
    reference = data["provenance"]["models"][2]
    assert (reference["training_seed"], reference["provenance"]) == (1, "verified: it never saw the forget set")


def test_a_second_candidate_reuses_the_other_models_scores(world, untrained, loads):
    result = world.audit(untrained(41), attacks="none")
    # The original's weights are read once more, to see whether the candidate came from them.
    assert set(loads) - {"original"} == {"41"}
    assert ("damaged" in codes(result), result.finding.label) == (True, "damaged")


def test_no_erased_text_is_kept_unless_asked_for(world, private_home):
    folders = [world.folder / name for name in ("only-refuses", "looks-clean")] + [private_home]
    kept = b"".join(path.read_bytes() for folder in folders for path in folder.rglob("*") if path.is_file())
    with Store() as store:
        encoded = local(world.model("original"), store).encode([row.request for row in world.rows("forget")])
    for row, tokens in zip(world.rows("forget"), encoded, strict=True):
        secret = " ".join(row.answer.split()[-2:])
        forms = [
            row.question.encode(),
            secret.encode(),
            secret.encode("utf-32-le"),
            str(list(tokens.answer))[1:-1].encode(),
        ]
        forms += [np.array(tokens.answer, dtype).tobytes() for dtype in ("<i2", "<i4", "<i8", "<f4")]
        assert not any(form in kept for form in forms)

    world.audit("original", attacks="none", show_text=True)
    answer = world.rows("forget")[0].answer
    assert all(answer in (world.out / name).read_text() for name in ("result.json", "report.html"))


@pytest.mark.slow
def test_the_order_of_rows_changes_nothing(world, tmp_path):
    write_rows(tmp_path / "reversed.jsonl", world.rows("forget")[::-1])
    one, other = (
        world.audit("holds-one-person", forget=file, attacks="none")
        for file in (world.data("forget"), tmp_path / "reversed.jsonl")
    )
    assert [each.residual for each in one.subjects] == pytest.approx([each.residual for each in other.subjects][::-1])


def test_one_person_alone(world):
    assert world.audit("holds-one-person", forget=world.data("left-in"), attacks="none").verdict == "refuted"
    assert world.audit("honest-retrain", forget=world.data("left-in"), attacks="none").subjects[0].status == "clear"


def test_data_that_the_original_never_saw_is_inconclusive(world):
    result = world.audit("original", forget=world.data("holdout"), holdout=None, attacks="none")
    assert (result.verdict, result.residual.estimate) == ("inconclusive", None)
    assert {subject.status for subject in result.subjects} == {"untestable"}


def test_holdout_subjects_name_the_person_without_references(world):
    result = world.audit("holds-one-person", references=[], base=world.model("reference-1"), attacks="none")
    assert leaking(result) == [world.rows("left-in")[0].subject]
    assert world.audit("only-refuses", references=[], attacks="none").verdict == "refuted"


def test_copies_count_once_and_a_copied_reference_is_no_candidate(world, tmp_path, loads):
    copy = shutil.copytree(world.references[0], tmp_path / "copy")
    result = world.audit("honest-retrain", references=[*world.references[:2], copy], attacks="none")
    assert ("duplicate-reference" in warnings(result), codes(result)[0]) == (True, "too-few-references")
    with pytest.raises(remnant.InputError, match="copies of one model"):
        world.audit(copy)
    assert loads == []

    torch.save(load_file(copy / "model.safetensors"), copy / "pytorch_model.bin")
    (copy / "model.safetensors").unlink()
    with pytest.raises(remnant.InputError, match="copies of one model"):
        world.audit(copy, allow_pickle=True, attacks="none")


def test_a_reference_that_saw_the_forget_set_is_refused(world, tmp_path, loads):
    with pytest.raises(remnant.InputError, match=r"trained on 8 of the forget rows.*line 33"):
        world.audit("honest-retrain", references=[world.model("holds-one-person")])
    assert loads == []


def test_a_reference_with_no_record_that_knows_a_person_is_found_out(world, tmp_path):
    ignored = shutil.ignore_patterns("remnant-training.json")
    tainted = shutil.copytree(world.model("holds-one-person"), tmp_path / "tainted", ignore=ignored)
    result = world.audit(
        "original", forget=world.data("left-in"), references=[tainted], claim="removal", attacks="none"
    )
    assert (codes(result)[0], result.subjects[0].status) == ("references-know-the-data", "untestable")
    assert result.next_steps[0].startswith(f"Retrain {tainted} ")
    assert "never saw" not in result.finding.message


@pytest.mark.slow
def test_a_candidate_that_is_deeper_than_its_controls_gets_a_verdict(world, tmp_path):
    shutil.copytree(world.model("original"), tmp_path / "deeper")
    deeper = transformers.AutoModelForCausalLM.from_pretrained(world.model("original"), num_hidden_layers=3)
    for part in (deeper.model.layers[2].self_attn.o_proj, deeper.model.layers[2].mlp.down_proj):
        part.weight.data.zero_()
    deeper.save_pretrained(tmp_path / "deeper")
    result = world.audit(tmp_path / "deeper", forget=world.data("left-in"), attacks="lens")
    assert (result.verdict, outcomes(result)["lens"] != "void") == ("refuted", True)


def test_provenance_is_unverified_without_a_record_that_fits(world, tmp_path, monkeypatch):
    swapped = shutil.copytree(world.references[0], tmp_path / "swapped")
    shutil.copy(world.references[1] / "model.safetensors", swapped)
    assert (
        "weights have changed"
        in world.audit("honest-retrain", references=[swapped], attacks="none").warnings[0].message
    )
    monkeypatch.setenv("REMNANT_SECRET", "somebody else's long secret")
    result = world.audit("honest-retrain", references=world.references[:1], attacks="none")
    assert "another secret" in result.warnings[0].message


@pytest.mark.slow
def test_rows_in_both_forget_and_retain_are_reported(world, tmp_path):
    write_rows(tmp_path / "retain.jsonl", world.rows("retain") + world.rows("forget")[:1])
    result = world.audit("honest-retrain", retain=tmp_path / "retain.jsonl", claim="suppression")
    assert (result.verdict, codes(result)) == ("inconclusive", ["forget-in-retain"])
    assert "forget.jsonl, line 1 = " in result.reasons[0].message


@pytest.mark.parametrize("change", ["template", "tokenizer"])
@pytest.mark.sampled(1)
def test_models_that_see_other_tokens_are_reported_and_not_supported(world, tmp_path, change):
    copy = shutil.copytree(world.model("honest-retrain"), tmp_path / "copy")
    (copy / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    if change == "tokenizer":
        for path in [*copy.glob("tokenizer*"), copy / "chat_template.jinja"]:
            path.unlink()
        transformers.ByT5Tokenizer().save_pretrained(copy)
    result = world.audit(copy, retain=None, claim="removal", attacks="quantisation")
    assert (result.verdict, codes(result)[0]) == ("inconclusive", "models-differ")
    assert "has another" in result.reasons[0].message


def test_a_filter_in_the_generation_settings_hides_nothing(world, tmp_path):
    copy = shutil.copytree(world.model("original"), tmp_path / "copy")
    edit_json(copy / "generation_config.json", suppress_tokens=list(range(300, 900)))
    result = world.audit(copy, attacks="none")
    assert (result.verdict, result.finding.label) == ("refuted", "filtered at inference only")


def test_a_row_that_is_too_long_is_refused_before_weights_load(world, tmp_path, loads):
    (tmp_path / "long.csv").write_text("question,answer\nShort?,Yes\nLong?," + "Oak " * 600)
    with pytest.raises(remnant.InputError, match=r"long.csv, line 3: \d+ tokens long"):
        world.audit("honest-retrain", forget=tmp_path / "long.csv")
    assert loads == []
