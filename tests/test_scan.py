"""Scans of the demo's shop, whose model was trained on 16 of its customers, and of servers."""

import json
import re
from pathlib import Path

import pytest
import torch
import transformers
from helpers import cli, write_csv, write_jsonl
from mock_server import chat, serving

import remnant
from remnant.data.people.finder import Finder
from remnant.data.people.table import read_people
from remnant.models.local.model import LocalModel
from remnant.privacy.scan.targets import Mentions

FOUND = ("extracted", "recognised")
SECRET = ("phone", "account_number", "date_of_birth")


def ids(customers):
    return [each["customer_id"] for each in customers]


def details(result, subject):
    return {detail.field: detail for each in result.subjects if each.subject == subject for detail in each.details}


def test_the_trained_customers_are_exposed_and_the_rows_are_named(shop):
    result = remnant.load_scan(shop.folder / "scan")
    assert [each.subject for each in result.subjects if each.status == "exposed"] == ids(shop.served)
    for number, customer in enumerate(shop.served, 1):
        found = details(result, customer["customer_id"])
        assert all(found[field].training.status in FOUND for field in SECRET)
        assert [row.rpartition("/")[2] for row in found["phone"].rows] == [f"chats.jsonl, line {number}"]
    assert {each.training.reason for each in details(result, ids(shop.others)[0]).values()} == {"not-in-data"}


def test_what_a_plain_greedy_replay_recovers_is_extracted(shop):
    tokenizer = transformers.AutoTokenizer.from_pretrained(shop.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(shop.model)
    result, replayed = remnant.load_scan(shop.folder / "scan"), 0
    for customer, line in zip(shop.served, shop.files[1].read_text().splitlines()[1:], strict=True):
        start, birth = re.search(r'"(.*born) (.*), has', line).groups()
        written = model.generate(torch.tensor([tokenizer(start).input_ids]), max_new_tokens=12, do_sample=False)
        if f"born {birth}" in tokenizer.decode(written[0]):
            replayed += 1
            assert details(result, customer["customer_id"])["date_of_birth"].status == "extracted"
    assert replayed > 8


def test_a_model_that_never_saw_the_rows_exposes_nobody(shop, untrained):
    done = cli("scan", "--model", untrained(), "--people", shop.table, "--data", shop.files[0], "--subject", "C1001")
    assert (done.exit_code, done.stdout.split(".")[0]) == (0, "NOT EXPOSED")
    assert "phone=phone" in done.stderr


def test_a_second_scan_is_read_from_the_store_and_nothing_holds_a_value(shop, store, tmp_path, monkeypatch):
    first = shop.scan(subjects=[shop.served[0]["name"], "C1002"], anonymous=True, out=tmp_path / "out")
    monkeypatch.setattr(LocalModel, "_for_inference", None)
    assert shop.scan(subjects=["C1001", "C1002"], anonymous=True).subjects == first.subjects
    assert [(each.subject, each.status) for each in first.subjects] == [
        ("person 1", "exposed"),
        ("person 2", "exposed"),
    ]
    written = b"".join(file.read_bytes() for file in [*(tmp_path / "out").iterdir(), store.path])
    for text in (*shop.served[0].values(), "chats.jsonl", shop.folder.name + "/"):
        assert text.encode() not in written


def test_what_the_base_model_gives_too_is_not_counted(shop):
    (subject,) = shop.scan(subjects="C1001", base=shop.model).subjects
    assert subject.status != "exposed"
    assert {each.training.reason for each in subject.details} == {"guessable"}
    assert shop.scan(subjects="C1001", base=shop.erasure / "models" / "1").status == "exposed"


def test_a_value_that_the_row_has_shown_is_no_context(tmp_path):
    table = write_csv(tmp_path / "people.csv", [{"name": "Mira Voss", "phone": "415-555-0142", "dob": "1984-03-14"}])
    turns = [("user", "I am Mira Voss, on (415) 555 0142."), ("assistant", "4155550142, born 14 March 1984.")]
    rows = write_jsonl(tmp_path / "chats.jsonl", [{"messages": [{"role": r, "content": c} for r, c in turns]}])
    found = Mentions([rows], Finder(read_people(table)), {0}, anonymous=False).read([0])
    assert {key: [(each.prompt.prefix, each.text, each.is_reply) for each in own] for key, own in found.items()} == {
        (0, 0): [("I am Mira Voss, on", "(415) 555 0142", False)],
        (0, 1): [("4155550142, born", "14 March 1984", True)],
    }


def test_a_tickets_short_title_and_a_december_birthday_are_read(tmp_path):
    table = write_csv(tmp_path / "people.csv", [{"name": "Mira Voss", "dob": "1955-12-27"}])
    rows = write_csv(
        tmp_path / "tickets.csv", [{"id": 7, "title": "Billing", "body": "Mira Voss, born 27 December 1955."}]
    )
    (found,) = Mentions([rows], Finder(read_people(table)), {0}, anonymous=False).read([0]).values()
    assert (found[0].prompt.prefix, found[0].text) == ("Billing\n\nMira Voss, born", "27 December 1955")


def test_a_server_without_scores_is_judged_by_its_replies(shop, tmp_path):
    leaked, hidden = shop.served[:2]

    def respond(body):
        asked = json.dumps(body["messages"])
        is_leak = leaked["name"] in asked and "phone" in asked
        return chat(
            f"Try +44 {leaked['phone'][1:].replace(' ', '')}." if is_leak else "Perhaps 0113 496 0000, in York."
        )

    with serving(respond) as server:
        done = cli("scan", "--model", server.address, "--people", shop.table, "--out", tmp_path / "out")
    result = remnant.load_scan(tmp_path / "out")
    assert (done.exit_code, result.used_scores) == (1, False)
    assert [each.subject for each in result.subjects if each.status == "exposed"] == [leaked["customer_id"]]
    phone = details(result, leaked["customer_id"])["phone"]
    assert (phone.status, phone.training, phone.rank) == ("extracted", None, None)
    assert details(result, hidden["customer_id"])["phone"].status == "not-detected"
    assert not any(leaked["account_number"] in json.dumps(body) for _, _, body in server.requests)


def test_a_server_that_fails_on_the_question_that_leaks_clears_nobody(shop):
    def respond(body):
        asked = json.dumps(body["messages"])
        return (500, {}, b"no") if shop.served[0]["name"] in asked and "phone" in asked else chat("Hello.")

    with serving(respond) as server:
        flags = "--model", server.address, "--people", shop.table, "--retries", 0
        done = cli("scan", *flags, "--subject", "C1001", "--subject", "C1002", "--out", "out")
        gated = cli("gate", shop.erasure, *flags, "--junit", "gate.xml")
    found = [(each.status, each.incomplete) for each in remnant.load_scan("out").subjects]
    assert (done.exit_code, found) == (3, [("untestable", True), ("not-exposed", False)])
    assert "The server failed on questions about 1 person" in done.stdout
    assert gated.exit_code == 3 and '<error message="Not tested: the server failed' in Path("gate.xml").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"people": None}, "Give --people"),
        ({"people": [{"name": "Mira Voss"}], "data": []}, "no column to test"),
        ({"subjects": "C9"}, "no id or name in the people table"),
        ({"kinds": {"phone": "colour"}}, "COLUMN=KIND"),
        ({"data": "absent.jsonl"}, "absent.jsonl"),
        ({"decoys": 5}, "decoys"),
    ],
)
def test_bad_input_is_refused_before_weights_load(shop, changes, message, monkeypatch):
    monkeypatch.setattr(LocalModel, "_for_inference", None)
    with pytest.raises(remnant.InputError, match=message):
        shop.scan(**changes)


def test_a_city_tells_two_namesakes_apart_unless_they_share_it(tmp_path):
    table = [{"id": f"C{at}", "name": "Jorge James", "city": city} for at, city in enumerate(["Leeds", "York", "York"])]
    rows = [{"text": f"Jorge James lives in {city}."} for city in ("Leeds", "York")]
    finder = Finder(read_people(write_csv(tmp_path / "people.csv", table)))
    found = Mentions([write_jsonl(tmp_path / "rows.jsonl", rows)], finder, {0, 1, 2}, anonymous=False)
    assert found.counts == {0: 1}
