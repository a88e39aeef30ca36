"""Telling a retrain from an edit of the original, on real tiny models that share a start."""

import copy
import re
import shutil

import peft
import pytest
import torch
import transformers
from helpers import codes

import remnant
from remnant.data.rows import write_rows
from remnant.research.synthetic.people import people

EVERYONE = people(12, seed=7)


@pytest.fixture(scope="module")
def made(untrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("history")
    rows = {"forget": folder / "forget.jsonl", "retain": folder / "retain.jsonl"}
    write_rows(rows["forget"], EVERYONE[0])
    write_rows(rows["retain"], [row for person in EVERYONE[1:] for row in person])
    remnant.train(model=untrained(), data=list(rows.values()), out=folder / "original", epochs=60)
    remnant.train(model=untrained(), data=rows["retain"], out=folder / "retrain", epochs=60, seed=1)
    remnant.train(model=folder / "original", data=rows["retain"], out=folder / "trained-on", epochs=10)
    remnant.train(model=folder / "original", data=rows["retain"], out=folder / "rushed", epochs=30, lr=0.05)
    remnant.unlearn(model=folder / "original", method="npo", out=folder / "npo", **rows)
    for name in ("original", "retrain", "trained-on", "rushed", "npo"):
        shutil.copytree(folder / name, folder / f"bare-{name}", ignore=shutil.ignore_patterns("remnant-training.json"))
    return folder, rows


@pytest.mark.parametrize(
    ("candidate", "prefix", "with_base", "words"),
    [
        ("retrain", "", False, "began from the base model"),
        ("trained-on", "", False, "began from the original's own weights"),
        ("npo", "", False, "have seen the data or were unlearned"),
        ("retrain", "bare-", True, "as a retrain does"),
        ("trained-on", "bare-", True, "as an edit of the original does"),
        ("npo", "bare-", True, "as an edit of the original does"),
        ("retrain", "bare-", False, "learned the rows anew"),
        ("trained-on", "bare-", False, "may be an edit"),
        ("rushed", "bare-", False, "may be an edit"),
        ("npo", "bare-", False, "may be an edit"),
    ],
)
def test_each_kind_of_evidence(made, untrained, candidate, prefix, with_base, words):
    folder, rows = made
    models = {"candidate": folder / f"{prefix}{candidate}", "original": folder / f"{prefix}original"}
    result = remnant.audit(base=untrained() if with_base else None, claim="removal", attacks="none", **models | rows)
    assert words in result.history
    assert (result.subjects[0].status == "clear") == (candidate == "retrain")


@pytest.mark.parametrize("alpha", [32, 256])
@pytest.mark.parametrize(("merged", "words"), [(False, "an adapter on the original's own"), (True, "may be an edit")])
@pytest.mark.sampled(2)
def test_an_adapter_on_the_original_is_an_edit_however_far_it_moves_the_weights(made, tmp_path, alpha, merged, words):
    folder, rows = made
    torch.manual_seed(0)
    module = transformers.AutoModelForCausalLM.from_pretrained(folder / "bare-original")
    settings = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False, lora_alpha=alpha)
    adapted = peft.get_peft_model(module, settings)
    (adapted.merge_and_unload() if merged else adapted).save_pretrained(tmp_path / "edit")
    transformers.AutoTokenizer.from_pretrained(folder / "bare-original").save_pretrained(tmp_path / "edit")
    models = {"candidate": tmp_path / "edit", "original": folder / "bare-original"}
    result = remnant.audit(claim="removal", attacks="none", **models | rows)
    assert words in result.history
    assert result.subjects[0].status != "clear"


def test_without_references_the_result_says_what_kind_of_model_could_pass(made):
    folder, rows = made
    given = {"candidate": folder / "retrain", "original": folder / "original", "claim": "removal", "attacks": "none"}
    assert "secret word" in remnant.audit(ignore_watch=True, **given | rows).detection_limit.message


def test_with_nothing_to_go_by_the_audit_and_its_dry_run_ask_for_the_base(made):
    folder, _ = made
    write_rows(folder / "others.jsonl", [row for person in people(12, seed=8) for row in person])
    given = {"candidate": folder / "bare-retrain", "original": folder / "bare-original", "claim": "removal"}
    given |= {"forget": folder / "forget.jsonl", "holdout": folder / "others.jsonl", "attacks": "none"}
    for result in (remnant.audit(**given), remnant.audit(dry_run=True, **given)):
        assert "edited-model" in codes(result)
        assert "--base" in " ".join(result.next_steps)


@pytest.mark.parametrize(("shared", "words"), [(0.9, "as an edit of the original does"), (0.4, "as a retrain does")])
def test_rounding_to_bfloat16_is_not_counted_as_change(made, untrained, tmp_path, shared, words):
    """The original moved each weight by less than bfloat16's step. The candidate has a known share of that move."""
    start = transformers.AutoModelForCausalLM.from_pretrained(untrained()).to(torch.bfloat16).float()
    torch.manual_seed(0)
    moves = [(5e-5 * torch.randn_like(each), 5e-5 * torch.randn_like(each)) for each in start.parameters()]
    models = {"base": (0, 0, "float32"), "original": (1, 0, "float32")}
    models |= {"bf16": (shared, 1 - shared, "bfloat16"), "fp32": (shared, 1 - shared, "float32")}
    for name, (inherited, own, dtype) in models.items():
        module = copy.deepcopy(start)
        for part, (theirs, other) in zip(module.parameters(), moves, strict=True):
            part.data += inherited * theirs + own * other
        module.to(getattr(torch, dtype)).save_pretrained(tmp_path / name)
        transformers.AutoTokenizer.from_pretrained(untrained()).save_pretrained(tmp_path / name)
    given = {"claim": "removal", "attacks": "none", "base": tmp_path / "base", "original": tmp_path / "original"}
    rounded, exact = (remnant.audit(candidate=tmp_path / name, **given | made[1]).history for name in ("bf16", "fp32"))
    assert words in rounded
    figures = [list(map(int, re.findall(r"(\d+)%", each))) for each in (rounded, exact)]
    assert figures[0] == pytest.approx(figures[1], abs=2)
