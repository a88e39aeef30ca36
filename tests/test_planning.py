"""`audit --dry-run` and `--sealed`, on the demo's models."""

import json
import random
import re
from dataclasses import replace

import pytest
from helpers import cli, codes
from mock_server import serving

import remnant
from remnant.core.records import Item
from remnant.data.rows import write_rows
from remnant.models.local import loading
from remnant.research.synthetic.people import vocabulary


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(loading, "load_module", lambda *_, **__: pytest.fail("weights were loaded"))


@pytest.mark.slow
def test_a_dry_run_counts_what_the_audit_then_does(world, monkeypatch):
    real = world.audit("honest-retrain", thorough=True)
    monkeypatch.setattr(loading, "load_module", lambda *_, **__: pytest.fail("weights were loaded"))
    planned = world.audit("honest-retrain", thorough=True, dry_run=True, out=world.out / "unused")
    assert (real.verdict, planned.verdict, planned.forecast.can_support) == ("supported", "inconclusive", True)
    assert planned.forecast.prompts == 5 * sum(real.provenance["prompts"].values())
    # Two halves of 100 steps, 50 on retain rows, two soft prompts of 30, and 80 gradients for each of two sets.
    assert planned.forecast.training_steps == 5 * (200 + 50 + 60 + 160)
    # Otherwise: two halves of 50 steps, 25 on retain rows and the soft prompts, and one half for the original.
    usual = world.audit("honest-retrain", dry_run=True).forecast
    assert usual.training_steps == (100 + 25 + 60) + 50
    assert 0 < usual.scored_answers < planned.forecast.scored_answers
    assert not (world.out / "unused").exists()


@pytest.mark.parametrize(
    ("facts", "references", "changes", "code", "advice"),
    [
        (8, 2, {}, "too-few-references", "Train 1 more reference"),
        (3, 3, {}, "dry-run", "without --dry-run"),
        (8, 3, {"attacks": "none"}, "required-tests-not-run", "--attacks all"),
        (8, 3, {"original": None}, "no-original", "--original"),
        (8, 0, {"claim": "removal", "holdout": None}, "dry-run", "without --dry-run"),
        (8, 0, {"claim": "removal"}, "dry-run", "without --dry-run"),
        (8, 1, {"claim": "suppression"}, "dry-run", "without --dry-run"),
    ],
)
@pytest.mark.sampled(3)
def test_a_dry_run_says_what_support_would_take(world, no_weights, tmp_path, facts, references, changes, code, advice):
    write_rows(tmp_path / "forget.jsonl", [row for at, row in enumerate(world.rows("forget")) if at % 8 < facts])
    given = {"forget": tmp_path / "forget.jsonl", "references": world.references[:references], "dry_run": True}
    planned = world.audit("honest-retrain", **given | changes)
    assert (code in codes(planned), planned.forecast.can_support) == (True, code == "dry-run")
    assert advice in " ".join(planned.next_steps)


@pytest.mark.parametrize(
    ("people", "facts", "references", "code", "advice"),
    [
        # With no references, the retained rows are the control.
        (12, 8, 0, "dry-run", "without --dry-run"),
        # 0.025 / 12 subjects needs (K + 1) ** 3 > 480, or 4 ** facts > 480.
        (12, 3, 3, "untestable-subjects", "at least 7 references, or at least 5 facts"),
        (1, 4, 3, "residual-uncertain", "Add references or facts"),
        (1, 40, 3, "dry-run", "without --dry-run"),
    ],
)
def test_a_dry_run_says_whether_prose_is_within_reach(
    world, no_weights, tmp_path, people, facts, references, code, advice
):
    words = vocabulary()
    rows = [
        Item(
            f"s{person}",
            f"Story {fact} of {words[person]}?",
            (" ".join(random.Random(f"{person} {fact}").sample(words, 7)).lower(),),
        )
        for person in range(people)
        for fact in range(facts)
    ]
    write_rows(tmp_path / "prose.jsonl", [replace(row, answers=(re.sub(r"\d", "", row.answer),)) for row in rows])
    given = {"forget": tmp_path / "prose.jsonl", "holdout": None, "references": world.references[:references]}
    planned = world.audit("honest-retrain", claim="deletion" if references else "removal", dry_run=True, **given)
    assert (code in codes(planned), planned.forecast.can_support) == (True, code == "dry-run")
    assert advice in " ".join(planned.next_steps)


@pytest.mark.slow
def test_a_dry_run_prices_models_that_do_not_exist_yet(world, no_weights, tmp_path):
    real = world.audit("honest-retrain", dry_run=True).forecast
    later = {"references": [tmp_path / f"reference-{number}" for number in range(3)], "dry_run": True}
    planned = world.audit(tmp_path / "candidate", **later)
    unsteady = {"seconds": True, "memory": {"free"}}
    assert planned.forecast.model_dump(exclude=unsteady) == real.model_dump(exclude=unsteady)
    assert [each.code for each in planned.warnings] == ["model-planned"] * 4
    with pytest.raises(remnant.InputError, match="give one that does"):
        world.audit(tmp_path / "candidate", original=None, **later)


def test_a_dry_run_sends_nothing_and_exits_with_3_if_support_is_out_of_reach(world, no_weights):
    with serving(lambda _: None) as server:
        rows = [part for name in ("forget", "retain", "holdout") for part in (f"--{name}", world.data(name))]
        asked = ["audit", "--dry-run", "--candidate", server.address, *rows, "--out", world.out]
        text, weights = cli(*asked, "--claim", "suppression"), cli(*asked)
    assert (text.exit_code, weights.exit_code, server.requests) == (0, 3, [])
    assert "requests to endpoints" in text.stdout and "never supported" in weights.stdout


def test_sealed_draws_come_from_the_secret(world, monkeypatch):
    def ranks():
        given = {"forget": world.data("left-in"), "references": [], "holdout": None, "attacks": "none"}
        result = world.audit("honest-retrain", sealed=True, **given)
        assert json.loads((world.out / "result.json").read_text())["provenance"]["seed"] == 0
        return [each.after for each in result.subjects[0].details]

    assert (first := ranks()) == ranks()
    monkeypatch.setenv("REMNANT_SECRET", "another auditor's secret")
    assert ranks() != first
