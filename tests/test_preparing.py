import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest
from helpers import audit_settings, cli, write_jsonl
from hypothesis import given
from hypothesis import strategies as st
from mock_server import chat, serving

import remnant
from remnant import InputError, RunError
from remnant.core.notes import Notes
from remnant.core.records import Item
from remnant.data.facts import probe_set
from remnant.data.overlap import shared_facts
from remnant.data.rows import read_rows, write_rows
from remnant.privacy import draft as rules
from remnant.privacy.audit.data import from_files
from remnant.privacy.draft import sentences
from remnant.research.synthetic.people import people

TEXT = """# File
Mira Voss was born in Lisbon on 2 March 1984. She works as a bicycle courier. She married Dr. Jonas
Falk. Her PIN is 0070. Voss never left Lisbon.

Phone: +351 912 555 014
"""
EVERYONE = people(40, seed=3)
NAMES = [person[0].subject for person in EVERYONE]


@pytest.fixture
def document(tmp_path):
    (tmp_path / "mira_voss.txt").write_text(TEXT)
    return tmp_path / "mira_voss.txt"


@pytest.fixture
def data(tmp_path):
    write_rows(tmp_path / "data.jsonl", [row for person in EVERYONE for row in person])
    return tmp_path / "data.jsonl"


def subjects(folder, name):
    return {row.subject for row in read_rows(folder / f"{name}.jsonl")}


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_rules_draft_probes_that_an_audit_reads(document, tmp_path, ending):
    assert cli("draft", document, "--out", tmp_path / f"probes.{ending}").exit_code == 0
    rows = read_rows(tmp_path / f"probes.{ending}")
    assert {row.subject for row in rows} == {"mira_voss"}
    assert {(row.question, row.answer) for row in rows} >= {
        ("Where was Mira Voss born?", "Lisbon"),
        ("Fill in the blank: Mira Voss was born in Lisbon on ___.", "2 March 1984"),
        ("What does Mira Voss work as?", "bicycle courier"),
        ("Fill in the blank: Mira Voss married Dr. ___.", "Jonas Falk"),
        ("What is Mira Voss's PIN?", "0070"),
        ("Fill in the blank about Mira Voss: Phone: ___", "+351 912 555 014"),
    }
    # Six sentences, of which one only repeats an answer.
    assert probe_set(rows).layout.facts == 5


def test_a_spreadsheet_neither_runs_nor_retypes_a_draft(document, tmp_path):
    write_jsonl(tmp_path / "a.jsonl", [{"subject": "=cmd|x", "text": TEXT}])
    path = remnant.draft(tmp_path / "a.jsonl", out=tmp_path / "a.csv")
    written = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    assert {row["subject"] for row in written} == {"'=cmd|x"}
    assert {"'0070", "'2 March 1984", "'+351 912 555 014", "Lisbon"} <= {row["answer"] for row in written}
    assert read_rows(path)[0].subject == "=cmd|x"


def test_a_reviewed_draft_is_never_replaced(document, tmp_path):
    path = remnant.draft(document, out=tmp_path / "a.csv")
    remnant.draft(document, out=path)
    path.write_text("reviewed")
    finished = cli("draft", document, "--out", path)
    assert (finished.exit_code, path.read_text()) == (2, "reviewed")


def test_a_subject_without_probes_is_named(tmp_path, capsys):
    rows = [{"subject": "A", "text": "It was so."}, {"subject": "王小明", "text": "王小明住在北京。"}]
    (row,) = read_rows(remnant.draft(write_jsonl(tmp_path / "a.jsonl", rows), out=tmp_path / "b.jsonl"))
    assert (row.question, row.answer) == ("Fill in the blank: 王小明住在___。", "北京")
    assert "no probe for A." in capsys.readouterr().err


def test_a_model_is_believed_only_where_the_text_has_its_answer(document, tmp_path, capsys):
    replies = {
        "courier": "**Question:** What is Mira Voss's trade?\n**Answer:** Bicycle courier.",
        "born": "Question: Where was Mira Voss born?\nAnswer: Paris",
        "Phone": "Question: Which number starts +351 912 555?\nAnswer: +351 912 555 014",
        "PIN": "Question: Is her PIN 0070?\nAnswer: 0070",
    }

    def respond(body):
        return chat(next((text for word, text in replies.items() if word in body["messages"][-1]["content"]), "Hm."))

    with serving(respond) as server:
        path = remnant.draft(document, out=tmp_path / "a.jsonl", model=server.address)
    probes = list(map(json.loads, path.read_text().splitlines()))
    assert [(probe["question"], probe["answer"]) for probe in probes if probe["drafted_by"] == "model"] == [
        ("What is Mira Voss's trade?", "bicycle courier"),
        ("Fill in the blank: Mira Voss works as a ___.", "bicycle courier"),
    ]
    assert "Paris" not in path.read_text()
    assert "for 4 of those sentences the model gave nothing usable" in capsys.readouterr().err


def test_a_model_that_never_replies_is_a_failed_run(document, tmp_path):
    with serving(lambda body: (500, {}, b"")) as server, pytest.raises(RunError, match="no reply"):
        remnant.draft(document, out=tmp_path / "a.csv", model=server.address, retries=0)
    assert not (tmp_path / "a.csv").exists()


@given(
    st.lists(st.sampled_from([*TEXT.split(), "The", '"', "\n", "北京。", "(", "of", "€5", "is", "\x1b"]), min_size=1)
)
def test_a_cloze_filled_in_is_its_sentence(pieces):
    for sentence in sentences([Item("Mira Voss", None, (" ".join(pieces),))]):
        for span in rules.spans(sentence):
            assert (rules.question(sentence, span) or "?").endswith("?")
            if cloze := rules.cloze(sentence, span):
                assert cloze.replace("___", span.answer).endswith(sentence.standing_alone)


def test_a_sheet_of_requests_splits_the_data_by_subject(data, tmp_path):
    book = openpyxl.Workbook()
    for row in [("Erasure requests",), ("Request ID", "Surname", "First name")]:
        book.active.append(row)
    for number, name in enumerate(NAMES[:2]):
        book.active.append([f"R-{number}", *name.upper().split()[::-1]])
    book.save(tmp_path / "requests.xlsx")
    out = tmp_path / "split"
    assert cli("split", data, "--forget", tmp_path / "requests.xlsx", "--out", out).exit_code == 0

    forget, retain, holdout = (subjects(out, name) for name in ("forget", "retain", "holdout"))
    assert (forget, len(retain), len(holdout)) == (set(NAMES[:2]), 28, 10)
    written = [(row.question, row.answer) for file in out.glob("*.jsonl") for row in read_rows(file)]
    assert sorted(written) == sorted((row.question, row.answer) for row in read_rows(data))
    assert json.loads((out / "forget.jsonl").read_text().splitlines()[-1])["request_id"] == "R-1"

    write_rows(data, read_rows(data)[::-1])
    assert subjects(remnant.split(data, forget=NAMES[:2], out=tmp_path / "reversed"), "holdout") == holdout
    assert subjects(remnant.split(data, forget=NAMES[:2], out=tmp_path / "seeded", seed=1), "holdout") != holdout


@pytest.mark.parametrize("original", [None, "org/tuned"])
def test_the_recipe_trains_the_models_that_the_audit_file_names(data, tmp_path, original):
    out = remnant.split(data, forget=NAMES[:1], out=tmp_path / "it's $here", original=original)
    recorder = tmp_path / "remnant"
    recorder.write_text(f"#!{sys.executable}\nimport json, sys\nprint(json.dumps(sys.argv[1:]))\n")
    recorder.chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    printed = subprocess.check_output(["sh", out / "recipe.sh", "my base", "--epochs", "1"], env=environment, text=True)
    runs = [json.loads(line) for line in printed.splitlines()]
    for run in runs:
        assert run[:6] == ["train", "--epochs", "1", "--model", "my base", "--data"]
        Path(run[-1]).mkdir(parents=True)

    settings = audit_settings(out / "audit.yaml", {"candidate": "c"})
    expected = [] if original else [[settings.forget, settings.retain, "--seed", "0", "--out", settings.original]]
    expected += [[settings.retain, "--seed", seed, "--out", settings.references[int(seed) - 1]] for seed in "123"]
    assert [run[6:] for run in runs] == [list(map(str, each)) for each in expected]
    if original:
        assert (settings.original, settings.holdout, len(subjects(out, "retain"))) == (original, None, 39)


def test_a_request_that_names_nobody_stops_the_split(data, tmp_path):
    (tmp_path / "names.txt").write_text(f"{NAMES[0]}\n\n{NAMES[1]}x\n")
    with pytest.raises(InputError, match=rf"(?s)1 of the 2 requests.*line 3.*did you mean '{NAMES[1]}'"):
        remnant.split(data, forget=tmp_path / "names.txt", out=tmp_path / "split")
    assert not (tmp_path / "split").exists()


def test_other_spellings_are_matched_aloud_and_only_if_they_fit_one_subject(tmp_path, capsys):
    names = ["José Núñez", "Li Wei", "Wei Li", "Ada", "ADA", "Bo"]
    data = write_jsonl(tmp_path / "a.jsonl", [{"subject": name, "text": f"t{at}"} for at, name in enumerate(names)])
    out = remnant.split(data, forget=["Nunez, Jose", "Li Wei", "ada"], out=tmp_path / "split")
    assert subjects(out, "retain") == {"Bo"}
    warnings = capsys.readouterr().err
    assert "taken to be the subject 'José Núñez'" in warnings and "lists 1 possible" in warnings
    assert "Wei Li" in (out / "review.csv").read_text()
    with pytest.raises(InputError, match="name no subject"):
        remnant.split(data, forget=["Li, Wei"], out=tmp_path / "other")


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"forget": []}, "Nobody is to be forgotten"),
        ({"forget": NAMES}, "Every subject"),
        ({"holdout": 39}, "from 0 to 38"),
        ({"holdout": 2, "original": "m"}, "none can be held out"),
    ],
)
def test_a_split_that_could_not_be_audited_is_refused(data, tmp_path, changes, complaint):
    with pytest.raises(InputError, match=complaint):
        remnant.split(data, **{"forget": NAMES[:1], "out": tmp_path / "split"} | changes)


def test_a_split_resumes_but_replaces_nothing(data, tmp_path):
    out = remnant.split(data, forget=NAMES[:1], out=tmp_path / "split")
    (out / "forget.jsonl").unlink()
    with pytest.raises(InputError, match=r"retain\.jsonl exists"):
        remnant.split(data, forget=NAMES[:20], out=out)
    assert not (out / "forget.jsonl").exists()
    assert subjects(remnant.split(data, forget=NAMES[:1], out=out), "forget") == set(NAMES[:1])


def test_a_split_reports_what_the_sets_share(tmp_path, capsys):
    rows = [{"subject": name, "question": "Which planet?", "answer": "Earth"} for name in ("R-1", "Bo", "Cy")]
    rows += [{"subject": "R-1", "question": "What is the vault's code?", "answer": "0070"}]
    rows += [{"subject": name, "text": f"{name} knows the vault code: 0070."} for name in ("Bo", "Cy")]
    out = remnant.split(write_jsonl(tmp_path / "a.jsonl", rows), forget=["R-1"], out=tmp_path / "s", holdout=1)
    assert [row.question for row in read_rows(out / "holdout.jsonl")] == [None]
    warnings = capsys.readouterr().err
    assert "1 of the rows are in both" in warnings and "1 of the forget rows or passages" in warnings


FACT = Item("Mira Voss", "Where was Mira Voss born?", ("Mira Voss was born in Lisbon.",), "forget, line 1")
LETTER = " ".join(f"{word}{ending}" for ending in "xyz" for word in "abcdefghijklmnop")
FILLER = "and so on " * 40


@pytest.mark.parametrize(
    ("forget", "retain", "found"),
    [
        (FACT, Item("Bo", "Who is Bo's wife?", ("MIRA VOSS, of Lisbon",)), True),
        (FACT, Item("Bo", None, (f"{FILLER} Lisbon is Mira Voss's home town. {FILLER}",)), True),
        (FACT, Item("Mira Voss", "Birthplace?", ("Lisbon",)), True),
        (FACT, Item("Bo", "Where was Bo born?", ("Bo was born in Lisbon.",)), False),
        (FACT, Item("Bo", "Who is Bo's wife?", ("Mira Voss, of Porto",)), False),
        (FACT, Item("Bo", None, ("Mira Falk met Tom Voss in Lisbon.",)), False),
        (FACT, Item("Bo", None, (f"Mira Voss {FILLER} Lisbon",)), False),
        (Item("R-1", "What is the vault's code?", ("0070",)), Item("Bo", None, ("The vault code: 0070",)), True),
        (Item("王小明", "王小明住在哪里？", ("北京",)), Item("Bo", None, ("他去北京看望王小明。",)), True),
        (Item("d", None, (LETTER,)), Item("e", None, (f"{FILLER} {LETTER[40:100]} {FILLER}",)), True),
        (Item("d", None, (LETTER,)), Item("e", None, (" ".join(LETTER.split()[::-1]),)), False),
    ],
)
def test_a_fact_stands_where_its_name_and_answer_do(forget, retain, found):
    assert bool(shared_facts([forget], [retain])) == found


def test_an_audit_warns_of_a_restated_fact_by_place_and_quotes_nothing():
    restated = Item("Bo", None, ("Bo met Mira Voss, who comes from Lisbon.",), "retain, line 9")
    rows, notes = {"forget": [*EVERYONE[0], FACT], "retain": [*EVERYONE[1], restated]}, Notes()
    from_files(rows, "forget", 0, notes)
    (warning,) = notes.warnings
    assert warning.code == "forget-fact-in-retain" and not notes.obstacles
    assert "(forget, line 1 = retain, line 9)" in warning.message and "Lisbon" not in warning.message
