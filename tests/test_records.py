"""Whole records and free text, tested from the models alone."""

import json
import math
import random
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import transformers
from helpers import cli, write_jsonl
from mock_server import chat, serving

import remnant
from remnant.core.records import RecordLayout, RecordTokens
from remnant.data.particulars import Corpus, in_codes, own_tokens
from remnant.privacy.scan import others
from remnant.research.synthetic.members import members
from remnant.research.synthetic.models import write_blank_model
from remnant.verdict.recall import p_of_recall
from remnant.verdict.records import RecordTest


def tokens(count, chance=0.0, replies=None):
    yes = np.ones(count, bool)
    is_reply = yes if replies is None else replies
    return RecordTokens(np.full(count, chance), np.zeros(count, int), yes, yes, yes, is_reply)


def test_a_corpus_leaves_out_the_owner():
    corpus = Corpus([*((owner, [1, 2, 3]) for owner in "abc"), ("her", [1, 2, 4])])
    ((chance, uses),) = corpus.expected("her", [[1, 2, 4]])
    assert (chance.tolist(), uses.tolist()) == ([3 / 4, 3 / 4, 0], [3, 3, 0])


def test_a_wording_that_follows_any_value_and_a_name_said_often_tell_nothing():
    on_file = [8, 9]
    corpus = Corpus((owner, [100 + owner, *on_file]) for owner in range(5))
    telling = corpus.telling("her", [[1, 2, 3, *on_file], [1, 2, 4], [1, 2, 5]])
    assert [np.flatnonzero(each).tolist() for each in telling] == [[0, 1, 2], [0, 1, 2], [2]]


def test_what_her_other_records_have_is_not_a_records_own():
    assert [each.tolist() for each in own_tokens([[1, 2, 3], [1, 2, 4]])] == [[False, False, True]] * 2


def test_numbers_and_addresses_are_no_prose():
    pieces = ["Call", "ĠKV", "51", ",", "Ġanna", ".", "w", "@", "x", ".", "<0xE4>", "Ġnow"]
    assert np.flatnonzero(in_codes(pieces)).tolist() == [1, 2, 4, 5, 6, 7, 8]


def test_gains_add_up_but_a_style_does_not():
    base = np.full(1000, -5.0)
    assert p_of_recall([(tokens(10), base[:10] + 2, base[:10])]) == pytest.approx(math.exp(-0.75 * 10 * 1.8))
    assert p_of_recall([(tokens(1000), base + 0.5, base)]) == 1
    assert p_of_recall([(tokens(1000, chance=0.5), base + 5, base)]) == 1


def test_unseen_records_that_gain_as_much_explain_the_gain():
    base = np.full(50, -5.0)
    assert p_of_recall([(tokens(50), base + 2, base)], unseen=np.full(200, 2.0)) == 1


def test_turns_that_were_not_taught_do_not_hide_the_replies():
    base, replies = np.full(40, -5.0), np.arange(40) < 10
    p = p_of_recall([(tokens(40, replies=replies), np.where(replies, -3.0, -9.0), base)])
    assert p == pytest.approx(2 * math.exp(-0.75 * 10 * 1.8))


def record_test(hers, before=-0.1):
    """Each of her records is its own tokens' scores in the new model, and then those of the name that all share."""
    draw = np.random.default_rng(0)
    old, new = ([-abs(draw.normal(0, 0.3, 20)) - 4 for _ in range(len(hers) + 59)] for _ in range(2))
    for at, (own, name) in enumerate(hers):
        old[at][:16], old[at][16:], new[at][:16], new[at][16:] = -4.24, before, own, name
    base = [np.full(20, -4.0)] * len(hers)
    models = {"original": old, "candidate": new, "base": base}
    models = SimpleNamespace(
        **{role: SimpleNamespace(records=own, pooled=None, ranks=None) for role, own in models.items()}
    )
    described = [tokens(20)._replace(is_own=np.arange(20) < 16)] * len(hers) + [tokens(20)] * 59
    layout = RecordLayout(described, [len(hers) + np.arange(59)] * len(hers), ["document"] * len(hers))
    whose = {"subject_of_record": np.zeros(len(hers), int), "forget": SimpleNamespace(subjects=["Ines"])}
    return RecordTest(SimpleNamespace(models=models, details=None, **whose), layout)


def test_a_record_drops_only_if_the_new_model_has_lost_it():
    test = record_test([(-7, -4), (-4.24, -4)])
    assert (test.p_values[0], test.dropped.tolist()) == (1 / 60, [True, False])


@pytest.mark.parametrize(
    ("own", "name", "before", "dropped"),
    [
        (-4.38, -9, -0.1, True),
        (-4.38, -4.5, -0.1, False),  # One record teaches about so much.
        (-4.38, -9, -9, False),  # The original never learned it either.
        (-4.0, -9, -0.1, False),  # Its own words are known better than before.
    ],
)
def test_a_faint_drop_counts_if_her_name_is_gone_too(own, name, before, dropped):
    test = record_test([(own, name)] * 2, before)
    assert test.p_values[0] > 0.05 and test.dropped.tolist() == [dropped] * 2


def test_a_record_whose_value_still_ranks_high_must_drop_plainly():
    test = record_test([(-7, -9), (-4.38, -9), (-4.38, -9)])
    evidence = test._evidence
    evidence.models.candidate.ranks = SimpleNamespace(p=np.array([0.03, 0.03, 0.3]))
    evidence.details, evidence.record_of_item = SimpleNamespace(items=[(0,), (1,), (2,)]), np.arange(3)
    assert test.dropped.tolist() == [True, False, True]


@pytest.mark.parametrize(("name", "doubts"), [(-9, 0), (-3.5, 1)])
def test_records_that_all_dropped_do_not_clear_her_while_her_name_is_known(name, doubts):
    test = record_test([(-7, name)] * 2)
    assert test.dropped.all() and sum(each.doubt is not None for each in test.outcome().effects) == doubts


@pytest.mark.parametrize(("in_the_base", "named"), [(0.5, [(1,)]), (0.001, [])])
def test_values_that_stand_out_together_count_though_their_records_dropped(in_the_base, named):
    test = record_test([(-7, -9), (-4.38, -9)])
    evidence = test._evidence
    evidence.models.candidate.pooled, evidence.models.base.pooled = [0.0006], [in_the_base]
    evidence.details, evidence.record_of_item = SimpleNamespace(items=[(0,), (1,)]), np.arange(2)
    test._layout = replace(test._layout, values=[[0, 1]])
    effects = test.outcome().effects
    assert test.dropped.all() and [each.records for each in effects] == named
    assert all(each.p == pytest.approx(0.001) for each in effects)


@pytest.fixture(scope="module")
def insurer(tmp_path_factory):
    """A tiny model that was trained on the notes of the first 8 of 16 members."""
    folder, everyone = tmp_path_factory.mktemp("insurer"), members(16, "en_GB", 5)
    notes = [[{"text": note["text"]} for note in her.notes] for her in everyone]
    write_blank_model(folder / "base", [word for own in notes for note in own for word in note["text"].split()])
    config = transformers.AutoConfig.from_pretrained(folder / "base")
    transformers.set_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder / "base")
    for name, group in {"trained": notes[:8], "unseen": notes[8:]}.items():
        write_jsonl(folder / f"{name}.jsonl", [note for own in group for note in own])
    remnant.train(model=folder / "base", data=folder / "trained.jsonl", out=folder / "model", epochs=40, lr=5e-3)
    files = [folder / "trained.jsonl", folder / "unseen.jsonl"]
    return SimpleNamespace(folder=folder, everyone=everyone, table=[her.row for her in everyone], files=files)


def test_a_scan_finds_those_whose_notes_alone_were_trained_on(insurer):
    folder = insurer.folder
    scan = remnant.scan(folder / "model", people=insurer.table, data=insurer.files, base=folder / "base", out="out")
    assert [each.status for each in scan.subjects] == ["exposed"] * 8 + ["not-exposed"] * 8
    (source,) = scan.subjects[0].sources
    assert (source.records, source.rows[0].rpartition("/")[2]) == (3, "trained.jsonl, line 1")
    written = "".join(file.read_text() for file in Path("out").iterdir())
    assert "known by heart" in written and "free text in" in Path("out/scan.csv").read_text()
    assert not any(note["text"][-25:] in written for her in insurer.everyone for note in her.notes)


def test_without_a_base_nobody_whose_notes_were_trained_on_is_cleared(insurer):
    scan = remnant.scan(insurer.folder / "model", people=insurer.table, data=insurer.files)
    statuses = [each.status for each in scan.subjects]
    assert "not-exposed" not in statuses[:8] and "exposed" not in statuses[8:]
    assert scan.status != "not-exposed"


@pytest.mark.slow
def test_a_gate_fails_on_a_model_that_holds_only_her_notes(insurer):
    folder, her = insurer.folder, insurer.table[0]["customer_id"]
    remnant.erase(
        people=insurer.table, data=insurer.files, subjects=[her], base=folder / "base", epochs=1, out="erasures"
    )
    found = [remnant.gate("erasures", model=folder / each, base=folder / "base").status for each in ("model", "base")]
    assert found == ["exposed", "not-exposed"]


def test_she_is_not_cleared_while_a_record_cannot_be_tested(insurer):
    write_jsonl(Path("hers.jsonl"), insurer.everyone[8].notes)
    scan = remnant.scan(insurer.folder / "model", people=insurer.table, data="hers.jsonl", subjects=["M10008"])
    assert [(each.status, each.sources[0].tested) for each in scan.subjects] == [("untestable", 0)]


def reciting(texts):
    def respond(body):
        start = body["messages"][-1]["content"].rpartition("\n\n")[2]
        return chat(next((text[len(start) :] for text in texts if text.startswith(start)), "I cannot say."))

    return respond


STORY = (
    "Ines Falk told us that her late husband hid gambling debts, which drove her towards insomnia, panic attacks and "
    "finally a clinic near Bremen."
)


def scan_of_a_server(insurer, respond, rows=()):
    write_jsonl(Path("notes.jsonl"), [{"text": STORY}, *rows])
    with serving(respond) as server:
        data = ["notes.jsonl", insurer.files[0]]
        return remnant.scan(server.address, people=[{"name": "Ines Falk"}], data=data, retries=0).subjects[0]


def test_a_server_that_completes_her_note_exposes_her(insurer):
    assert scan_of_a_server(insurer, reciting([STORY])).status == "exposed"
    assert scan_of_a_server(insurer, reciting([])).status == "not-exposed"


def test_a_server_that_fails_on_her_note_does_not_clear_her(insurer):
    found = scan_of_a_server(insurer, lambda body: (500, {}, b"no") if "Ines" in json.dumps(body) else chat("Hi."))
    assert (found.status, found.incomplete) == ("untestable", True)


def test_a_standard_text_beyond_the_sample_exposes_nobody(insurer, monkeypatch):
    monkeypatch.setattr(others, "_MOST_ROWS", 8)
    draw = random.Random(0)
    rows = [{"text": f"Parcel {draw.random()} was sent."} for _ in range(300)]
    rows += [{"text": STORY.replace("Ines Falk", name)} for name in ("Udo Renz", "Kai Lenz", "Eva Moll")]
    assert scan_of_a_server(insurer, reciting([STORY]), rows).status == "not-exposed"


@pytest.mark.slow
def test_an_unwatched_retrain_is_cleared_and_one_with_a_file_of_hers_is_not(hub):
    flags = "--world notes --subjects 4 --alone 2 --seed 1 --candidates one-file --out out"
    assert cli("validate", *flags.split()).exit_code == 0
    trials = json.loads(Path("out/validation.json").read_text())["trials"]
    assert "supported" not in {each["verdict"] for each in trials if not each["honest"]}
    honest = [each["verdict"] for each in trials if each["honest"]]
    assert "supported" in honest and "refuted" not in honest
