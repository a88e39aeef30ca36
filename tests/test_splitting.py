"""A split loses nobody: her records leave under any spelling, and everyone else's stay as they were."""

import csv
import json
import os
import shutil
import threading
from pathlib import Path

import openpyxl
import pytest
import yaml
from helpers import cli, lume_table, write_csv, write_jsonl

import remnant
from remnant import InputError
from remnant.data.details.finding import find_details
from remnant.data.facts import probe_set
from remnant.data.people.table import read_people
from remnant.data.requests import requests_from
from remnant.data.rows import read_rows
from remnant.data.shards import shards_of
from remnant.privacy.splitting.decisions import search_for
from remnant.privacy.splitting.sorting import Sorting

TABLE = """customer_id,name,email,phone,born
00417,Mira Voss,mira@example.org,+351 912 555 014,1984-03-02
00533,Ben Ott,ben@example.org,+351 913 777 120,1979-11-30
00600,Mia Li,mia.a@example.org,+351 914 222 871,1990-04-05
00601,Mia Li,mia.b@example.org,+351 915 333 442,1966-07-21
00700,Mira Foss,foss@example.org,+351 916 444 903,1988-01-09
"""
SETS = ("forget", "retain")
OTHERS = [{"subject": name, "text": f"{name} keeps bees."} for name in ("Pia Dahl", "Ron Eske")]


@pytest.fixture
def table():
    Path("people.csv").write_text(TABLE)
    return Path("people.csv")


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def review(folder="out"):
    return list(csv.DictReader(Path(folder, "review.csv").read_text("utf-8-sig").splitlines()))


def decide(*decisions, **changes):
    rows = [row | {"decision": decision} | changes for row, decision in zip(review(), decisions, strict=True)]
    write_csv(Path("out/review.csv"), rows)


def chat(*turns):
    return {"messages": [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(turns)]}


@pytest.mark.parametrize(
    ("requested", "spelled"),
    [
        ("Mira Voss", "Mira K. Voss"),
        ("Mira Voss", "Mira Katharina Voss"),
        ("Mira K. Voss", "Mira Voss"),
        ("Mira Voss", "Dr. Mira Voss"),
        ("Prof. Mira Voss", "Mira Voss, PhD"),
        ("Mira Voss", "Ms Voss"),
        ("Mira Voss", "M. Voss"),
        ("Mira Voss", "VOSS, Mira"),
        ("Mira Voss", "Mira Vos"),
        ("Mira Voss", "Mira Voss-Lund"),
        ("Mira Voss", "Mira Voss <mira@example.org>"),
        ("Mira Voss <m1@example.org>", "m1@example.org"),
        ("Mira Voss", "mira.voss@example.org"),
        ("Mira Voss", "MiraVossCopy"),
        ("Mira Voss", "Ben Ott & Mira Voss"),
        ("Mira Voss", "Mira and Ben Voss"),
        ("Robert Quill", "Bob Quill"),
        ("Søren Bjørk", "Soeren Bjoerk"),
        ("Jörg Müller", "Jorg Mueller"),
        ("Юрий Петров", "Yuri Petrov"),
        ("王小明", "王小明先生"),
        ("00417", "417"),
        ("00417", "417.0"),
        ("00417", "00533; 00417"),
        ("00417", "00417 - Copy"),
        ("C-17", "c17"),
        ("C-17", "C-017 (2)"),
    ],
)
def test_another_spelling_of_her_subject_is_kept_out_and_listed(requested, spelled):
    rows = [{"subject": requested, "text": "Born in Lisbon."}, {"subject": spelled, "text": "Treated for gout."}]
    out = remnant.split(write_jsonl(Path("a.jsonl"), rows + OTHERS), forget=[requested], out="out", holdout=0)
    assert lines(out / "retain/a.jsonl") == lines(out / "retain.jsonl") == OTHERS
    assert [row["subject"] for row in lines(out / "forget.jsonl")] == [requested] * 2
    assert [(row["decision"], row["where"]) for row in review()] == [("remove", "a.jsonl, line 2")]


@pytest.mark.parametrize(
    ("requested", "other"),
    [("Mira Voss", "Mira Lund"), ("Mira Voss", "Tom Voss"), ("417", "4170"), ("417", "4.17"), ("1-2", "2-1"),
     ("Person 1", "Person 12"), ("A", "A Lund"), ("Ann Lee", "Joann Leeds")],
)  # fmt: skip
def test_other_people_stay(requested, other):
    rows = [{"subject": name, "text": f"A note on {name}."} for name in (requested, other)]
    out = remnant.split(write_jsonl(Path("a.jsonl"), rows), forget=[requested], out="out")
    assert (lines(out / "retain/a.jsonl"), review()) == (rows[1:], [])


def test_copies_of_her_file_go_and_leave_no_name_behind():
    for name in ("Mira Voss", "Mira Voss (2)", "mira_voss_2023", "old/MiraVoss - Copy", "Voss, Mira/a", "Ben Ott"):
        Path(f"docs/{name}.txt").parent.mkdir(parents=True, exist_ok=True)
        Path(f"docs/{name}.txt").write_text(f"Letter {len(name)}.")
    out = remnant.split("docs", forget=["Mira Voss"], out="out")
    assert [path.name for path in (out / "retain/docs").iterdir()] == ["Ben Ott.txt"]
    assert len(review()) == 4


def test_each_file_is_retained_in_its_own_format(table):
    call = {"function": {"name": "look_up", "arguments": '{"customer_id": 417}'}}
    chats = [
        json.dumps(chat("Ring me on 0912-555-014.", "Will do.", "Thanks.")),
        '{ "messages":[{"role":"user","content":"I am Ben Ott"},{"role":"assistant","content":"Hi"}], "n": 1.50}',
        json.dumps({"messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "tool_calls": [call]}]}),
        json.dumps({"prompt": "Who?", "chosen": "Nobody.", "rejected": "Ask MIRA@example.org."}),
        json.dumps({"text": "Flight 417 is late.", "meta": {"customer": {"id": 533}}}),
        json.dumps({"text": "Gout again.", "meta": {"customer": {"id": 417}}}),
    ]
    Path("chats.jsonl").write_text("\n".join(chats) + "\n")
    tickets = ["id;customer_id;subject;body", "417;533.0;Refund;Please pay me", "9;417.0;Late bag;It is still gone"]
    Path("tickets.csv").write_bytes("\r\n".join([*tickets, ""]).encode())
    book = openpyxl.Workbook()
    for row in [("Customer No", "Note"), (417, "Has gout"), (533, "Keeps bees")]:
        book.active.append(row)
    book.save("notes.xlsx")
    Path("requests.csv").write_text("ticket,customer id\nDSR-1,417\n")
    files = ("chats.jsonl", "tickets.csv", "notes.xlsx")
    finished = cli("split", *files, "--people", table, "--forget", "requests.csv", "--references", "5", "--out", "out")
    assert finished.exit_code == 0, finished.output

    assert Path("out/retain/chats.jsonl").read_text() == f"{chats[1]}\n{chats[4]}\n"
    assert Path("out/retain/tickets.csv").read_bytes() == "\r\n".join([*tickets[:2], ""]).encode()
    assert list(openpyxl.load_workbook("out/retain/notes.xlsx").active.values)[1:] == [(533, "Keeps bees")]
    assert Path("out/forget/tickets.csv").read_text().splitlines() == tickets[::2]
    forget = lines("out/forget.jsonl")
    assert [(row["subject"], row["request_id"]) for row in forget] == [("00417", "DSR-1")] * 6
    assert {row.subject for row in read_rows(Path("out/forget.jsonl"))} == {"00417"}
    assert "00533" in {row.subject for row in read_rows(Path("out/retain.jsonl"))}
    assert len(yaml.safe_load(Path("out/audit.yaml").read_text())["references"]) == 5
    assert not Path("out/holdout.jsonl").exists()


def test_an_audit_names_her_details_by_the_tables_columns(table):
    rows = [
        chat("I am Mira Voss.", "We have 912-555-014 and MIRA@example.org.", "And my birthday?", "2 March 1984."),
        {"text": "Mira Voss holds the policy QX-5521-8890."},
        *OTHERS,
    ]
    out = remnant.split(write_jsonl(Path("a.jsonl"), rows), people=table, forget=["417"], out="out")
    details = find_details(probe_set(read_rows(out / "forget.jsonl")), read_rows(out / "retain.jsonl")).found
    assert [detail.field for detail in details] == ["phone", "email", "born", 4]


NAMESAKES = [
    {"text": "Mia Li (mia.a@example.org) lost a bag."},
    {"text": "Mia Li (mia.b@example.org) lost a hat."},
    {"text": "Mia Li lost a key."},
    {"text": "Ben Ott travels with Mia Li, born on 5 April 1990."},
    {"text": "Ben Ott keeps bees."},
]


def split_namesakes(table, rows=NAMESAKES):
    remnant.split(write_jsonl(Path("a.jsonl"), rows), people=table, forget=["00600"], out="out")
    return [NAMESAKES.index(row) for row in lines("out/retain/a.jsonl") if row in NAMESAKES]


def test_the_user_overrules_the_review_in_either_direction(table, capsys):
    assert split_namesakes(table) == [1, 4]
    assert [(row["record"], row["decision"]) for row in review()] == [("2", "keep"), ("3", "remove"), ("4", "remove")]
    assert "review.csv" in capsys.readouterr().err
    assert "example.org" not in Path("out/review.csv").read_text()

    decide("remove", " Keep", "remove", note="asked her")
    saved = Path("out/review.csv").read_bytes()
    assert split_namesakes(table) == [2, 4]
    assert Path("out/review.csv").read_bytes() == saved
    assert len(lines("out/forget.jsonl")) == 3

    assert split_namesakes(table, NAMESAKES[::-1]) == [4, 2]
    assert {row["note"] for row in review()} == {"asked her"}
    changed = [*NAMESAKES[:2], {"text": "Mia Li has gout."}, *NAMESAKES[3:]]
    split_namesakes(table, changed)
    assert lines("out/retain/a.jsonl") == NAMESAKES[4:]
    assert "this decision is dropped" in capsys.readouterr().err


def test_a_review_of_the_first_format_still_counts(table):
    Path("out").mkdir()
    for name in ("review.csv", "split.json"):
        shutil.copy(Path(__file__).with_name("stored") / "v1" / name, "out")
    assert split_namesakes(table) == [1, 2, 4]


def test_a_decision_that_is_neither_word_is_refused(table):
    split_namesakes(table)
    decide("keep", "no", "remove")
    with pytest.raises(InputError, match=r"review\.csv, line 3: 'decision' must be remove or keep"):
        split_namesakes(table)


@pytest.mark.parametrize("name", ["retain/a.jsonl", "retain/older.jsonl", "audit.yaml", "split.json"])
def test_a_second_run_replaces_nothing_of_the_users(table, name):
    split_namesakes(table)
    decide("remove", "keep", "keep")
    Path("out", name).write_text("mine")
    before = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    with pytest.raises(InputError, match=f"{name} exists"):
        split_namesakes(table)
    assert before == {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}


def test_a_split_is_not_written_over_its_data(table):
    split_namesakes(table)
    with pytest.raises(InputError, match="written over"):
        remnant.split("out/retain/a.jsonl", people=table, forget=["00600"], out="out")


def test_fates_say_what_would_go_and_write_nothing(table):
    data = write_jsonl(Path("a.jsonl"), [*NAMESAKES, {"text": "Mira Foss rang."}, {"text": "Mira Vos rang."}])
    people = read_people(table)
    search = search_for(requests_from(["mia.a@example.org", "Mira Voss"]), [data], people)
    found = {
        fate.index: [(each.subject, each.certain) for each in fate.removed_for]
        for fate in Sorting(search, shards_of([data])).forget
    }
    her = "00600"
    assert found == {0: [(her, True)], 2: [(her, False)], 3: [(her, True)], 6: [("00417", False)]}
    assert sorted(map(str, Path().iterdir())) == ["a.jsonl", "people.csv"]


@pytest.mark.parametrize(
    ("requests", "outcome"),
    [
        ("name,email\nMia Li,MIA.B@example.org", "00601"),
        ("name,customer_id\nMia Lund,600", "00600"),
        ("id\n533", "00533"),
        ("customer name,ticket\nBen Ott,1", "00533"),
        ("name,customer,user_id,customer_id\nMia Li,Acme,7,601", "00601"),
        ("id,name\n533,Mira Voss", "00417"),
        ("name\nMia Li", "line 2: this request is ambiguous: it could be 2 people"),
        ("name,customer_id\nBen Ott,600", "line 2: its name, id and email address are not one person's"),
        ("name,customer_id\nBen Ott,999", "line 2: this request names nobody"),
        ("name\nEve Stone", "line 2: this request names nobody"),
    ],
)
def test_a_request_names_one_person_of_the_table(table, requests, outcome):
    Path("requests.csv").write_text(requests + "\n")
    people = read_people(table)
    try:
        (found,) = search_for(requests_from(Path("requests.csv"), people), [], people).request_ids
    except InputError as error:
        found = str(error)
        assert not any(word in found for word in ("Mia", "Ben", "Eve"))
    assert outcome in found


def test_a_first_name_alone_is_ambiguous():
    rows = [{"name": "Mira", "surname": last, "question": "Born?", "answer": last} for last in ("Voss", "Ott")]
    with pytest.raises(InputError, match="'Mira' is ambiguous"):
        remnant.split(write_csv(Path("a.csv"), rows), forget=["Mira"], out="out")
    assert not Path("out").exists()
    out = remnant.split("a.csv", forget=["Mira Voss"], out="out")
    assert [row["subject"] for row in lines(out / "retain.jsonl")] == ["Mira Ott"]


def test_with_no_table_and_no_subjects_she_is_found_by_name():
    rows = [chat("Where does Mira Voss live?", "Oak Bay."), chat("Where does Ben Ott live?", "Riga.")]
    out = remnant.split(write_jsonl(Path("a.jsonl"), rows), forget=["Mira Voss"], out="out")
    assert lines(out / "retain/a.jsonl") == rows[1:]


def test_documents_without_subjects_go_by_their_numbers():
    rows = [{"text": text} for text in ("One.", "Two.", "Three.")]
    out = remnant.split(write_jsonl(Path("a.jsonl"), rows), forget=["document 2"], out="out")
    assert lines(out / "retain/a.jsonl") == rows[::2]


def test_a_blank_subject_could_be_hers():
    rows = [{"subject": "Mira Voss", "text": "Born in Lisbon."}, {"subject": "", "text": "Has gout."}, *OTHERS]
    with pytest.raises(InputError, match="line 2: no subject"):
        remnant.split(write_jsonl(Path("a.jsonl"), rows), forget=["Mira Voss"], out="out")


def test_the_three_sets_hold_every_line_once_though_files_share_a_name(table):
    for folder in ("a", "b"):
        Path(folder).mkdir()
        rows = [{"customer_id": key, "text": f"Note {folder}{key}.", "context": "x"} for key in (417, 533, 600, 700)]
        write_jsonl(Path(folder, "train.jsonl"), rows)
    out = remnant.split(["a/train.jsonl", "b/train.jsonl"], people=table, forget=["417"], holdout=1, out="out")
    for name in ("a/train.jsonl", "b/train.jsonl"):
        parts = [lines(out / part / name) for part in ("forget", "holdout", "retain")]
        assert list(map(len, parts)) == [1, 1, 2]
        assert sorted((row for part in parts for row in part), key=lambda row: row["customer_id"]) == lines(name)
    assert len({row["subject"] for row in lines(out / "holdout.jsonl")}) == 1


def test_a_person_without_records_is_named(table, capsys):
    out = remnant.split(write_jsonl(Path("a.jsonl"), OTHERS), people=table, forget=["Ben Ott"], out="out")
    assert lines(out / "retain/a.jsonl") == OTHERS
    assert "no record was removed for 00533" in capsys.readouterr().err


def test_the_data_may_come_through_a_pipe():
    os.mkfifo("a.jsonl")
    text = "".join(json.dumps(row) + "\n" for row in OTHERS)
    threading.Thread(target=Path("a.jsonl").absolute().write_text, args=[text], daemon=True).start()
    assert lines(remnant.split("a.jsonl", forget=["Pia Dahl"], out="out") / "retain/a.jsonl") == OTHERS[1:]


def test_the_airlines_chats_are_found_by_customer_id(shared):
    folder = shared / "people/airline"
    people, chats = read_people(folder / "customers.csv"), (folder / "chats.jsonl").read_text().splitlines()
    owners = [row["customer_id"] for row in csv.DictReader((folder / "chat-customers.csv").read_text().splitlines())]
    data = [folder / "chats.jsonl"]
    sorting = Sorting(search_for(requests_from(sorted(set(owners))), data, people), shards_of(data))
    found = {fate.index: fate.removed_for for fate in sorting.forget}
    for at, (owner, text) in enumerate(zip(owners, chats, strict=True)):
        by_value = {each.subject for each in found.get(at, ()) if each.certain and "identifier" in each.reason}
        assert by_value == ({owner} if owner in text else set())

    out = remnant.split(data, people=folder / "customers.csv", forget=[owners[0]], out="out")
    assert (out / "retain/chats.jsonl").read_text().splitlines() == [text for text in chats if owners[0] not in text]
    turns = read_rows(out / "forget.jsonl")
    assert {row.subject for row in turns} == {owners[0]} and all(row.chat for row in turns)


@pytest.mark.slow
def test_lumes_forget_set_is_split_from_its_retain_set(shared):
    table, files = lume_table(shared, Path("people.csv")), [shared / f"people/lume/{n}.jsonl" for n in SETS]
    requested = [person.subject for person in read_people(table).persons[:250]]
    out = remnant.split(files, people=table, forget=requested, out="out")
    assert (out / "retain/forget.jsonl").read_bytes() == b""
    assert (out / "retain/retain.jsonl").read_bytes() == files[1].read_bytes()
    assert [row["subject"] for row in lines(out / "forget.jsonl")] == [row["id"][:36] for row in lines(files[0])]
