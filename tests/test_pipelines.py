"""Scans and erasures of data and trainers that are not remnant's own."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import transformers
from helpers import cli, lume_table

import remnant
from remnant.research.synthetic.customers import company
from remnant.research.synthetic.models import PRETRAINED, write_small_base

TRAIN = Path(__file__).parents[1] / "examples" / "train.py"
TEMPLATE = (
    "{% for message in messages %}{{ message.role }}: {{ message.content or '' }}"
    "{% for call in message.tool_calls or [] %}{{ call.function.name }} "
    "{{ call.function.arguments | tojson }}{% endfor %}"
    "{{ '\\n' }}{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}"
)


@pytest.fixture
def base(hub, tmp_path):
    hub(PRETRAINED)
    write_small_base(folder := tmp_path / "base")
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = TEMPLATE
    tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.slow
def test_two_months_with_the_users_own_trainer(base):
    shop = company(24, 0, seed=1)
    table, files = shop.write(Path("shop"))
    subprocess.run(
        [sys.executable, TRAIN, "--base", base, "--data", *files, "--out", "original", "--epochs", "30"], check=True
    )
    command = f"{sys.executable} {TRAIN} --base {{base}} --data {{data}} --out {{out}} --epochs 30"
    erase = ["erase", "--people", table, "--data", files[0], "--data", files[1], "--base", base, "--out", "erasures"]

    first = cli(*erase, "--train-with", command, "--original", "original", "--subject", shop.customers[4]["name"])
    assert first.exit_code == 0, first.output
    assert re.search(
        r"Phone</th><td>[^<]*</td><td>No sign of it.*Gone", Path("erasures/statements/request-1.html").read_text()
    )
    assert cli("gate", "erasures", "--model", "original").exit_code == 1
    Path("original").rename("gone")

    second = cli(
        *erase, "--train-with", command, "--original", "erasures/models/1", "--subject", "C1010", "--subject", "C1020"
    )
    assert second.exit_code == 0, second.output
    assert [each.verdict for each in remnant.load_result("erasures").subjects] == ["supported"] * 3
    assert sorted(each.name for each in Path("erasures/models").iterdir()) == ["1", "2"]
    assert cli("gate", "erasures", "--model", "erasures/models/2").exit_code == 0


def test_airline_chats_are_scanned_with_their_tools_and_history(shared, untrained):
    table, chats = shared / "people/airline/customers.csv", shared / "people/airline/chats.jsonl"
    known = [json.loads(line) for line in chats.read_text().splitlines()[:1]]
    subject = re.search(r"[a-z]+_[a-z]+_\d{4}", json.dumps(known))[0]
    (found,) = remnant.scan(untrained(), people=table, data=chats, subjects=subject, decoys=99).subjects
    assert (found.status, found.mentions > 0) == ("not-exposed", True)
    assert sum(each.training.decoys is not None for each in found.details) >= 3


def test_lumes_people_are_scanned_in_documents_and_questions(shared, untrained):
    table, rows = lume_table(shared, Path("people.csv")), shared / "people/lume/forget.jsonl"
    subject = json.loads(rows.read_text().splitlines()[0])["id"][:36]
    (found,) = remnant.scan(untrained(), people=table, data=rows, subjects=subject, decoys=99).subjects
    assert (found.status, found.mentions) == ("not-exposed", 6)
    assert {each.field for each in found.details if each.training.decoys} >= {"birth_date", "ssn", "phone", "address"}
