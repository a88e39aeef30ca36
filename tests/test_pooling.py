"""A person's faint signs, added up."""

import random

import numpy as np
import pytest
import transformers
from helpers import write_jsonl

import remnant
from remnant.research.synthetic.models import write_blank_model
from remnant.verdict import exposure
from remnant.verdict.pooling import Tokens, leads, p_together


def made_up(draw, lift):
    """Tokens that others use often are far likelier, and the first answer's are likelier by `lift`."""
    answer, uses = np.repeat(np.arange(32), 3), draw.integers(0, 9, 96)
    logprobs = -9 + 3 * np.log1p(uses) + draw.normal(0, 0.2, 96) + lift * (answer == 0)
    return Tokens(answer, np.tile(np.arange(3), 32), logprobs, uses, np.zeros(96, int))


def test_a_lift_that_common_tokens_hide_is_found():
    values = [made_up(np.random.default_rng(seed), 1.0) for seed in range(3)]
    totals = [np.bincount(each.answer, each.logprobs) for each in values]
    assert p_together([each - each.mean() for each in totals]) > 0.01
    assert p_together([leads([each], 32) for each in values]) == pytest.approx(32**-3)


def test_the_fit_does_not_know_which_answer_is_true():
    own = made_up(np.random.default_rng(0), 1.0)
    moved = own._replace(answer=(own.answer + 5) % 32)
    assert np.roll(leads([own], 32), 5) == pytest.approx(leads([moved], 32), abs=2e-4)


def test_p_is_the_share_of_all_combinations_that_sum_as_high():
    # Of the nine sums, 2 + 0, 2 + 1 and 2 + 3 reach 2, and so do 0 + 3, 1 + 1 and 1 + 3.
    assert p_together([np.array([1.0, 0, 2]), np.array([1.0, 3, 0])]) == pytest.approx(6 / 9)


def test_a_scan_pools_what_no_single_value_shows(tmp_path, monkeypatch):
    monkeypatch.setattr(exposure, "fisher", lambda _: 1.0)
    draw = random.Random(0)
    fields = ("locker", "badge", "desk", "voucher")
    people = [{"name": f"Anna {a}{b}son"} for a in "BCDFGH" for b in ("a", "e", "i", "o")]
    people = [her | {field: f"{field[:2].upper()}{draw.randrange(100):02}" for field in fields} for her in people]
    rows = [[{"text": f"{her['name']} has {field} {her[field]}."} for field in fields] for her in people]
    write_blank_model(tmp_path / "base", [word for own in rows for row in own for word in row["text"].split()[:4]])
    transformers.set_seed(0)
    write_jsonl(tmp_path / "trained.jsonl", [row for own in rows[:12] for row in own])
    write_jsonl(tmp_path / "unseen.jsonl", [row for own in rows[12:] for row in own])
    remnant.train(model=tmp_path / "base", data=tmp_path / "trained.jsonl", out="model", epochs=40, lr=5e-3)
    # No value of two digits is rare enough to expose anybody.
    scan = remnant.scan("model", people=people, data=[tmp_path / "trained.jsonl", tmp_path / "unseen.jsonl"])
    assert "exposed" not in [each.status for each in scan.subjects[12:]]
    assert [each.status for each in scan.subjects[:12]] == ["exposed"] * 12
