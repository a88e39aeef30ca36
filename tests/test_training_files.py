"""Training data with any columns: reading it, and writing the kept records back in its own format."""

import json

import pytest

from remnant.data.tables.json_rows import Numeral
from remnant.data.training_files import training_records

HEADER = ["Ticket ID", "Customer", "Body"]
TICKETS = [["T1", "Voss, Mira", "My card; it is lost, again"], ["T2", "Okoro, Ben", "Two\nlines"], ["T3", "Li", "Hi"]]


def table(rows, mark=","):
    quote = lambda cell: f'"{cell}"' if mark in cell or "\n" in cell else cell  # noqa: E731
    return "".join(mark.join(map(quote, row)) + "\n" for row in rows)


def texts(path):
    return [record.all_text() for record in training_records(path)]


@pytest.mark.parametrize("mark", ",;\t|")
@pytest.mark.parametrize("title", ["", "Tickets\n\n", "Tickets, May 2024\n", "Tickets{0}{0}\n{0}{0}\n"])
def test_any_header_is_found_under_a_title_with_any_separator(tmp_path, mark, title):
    path = tmp_path / "tickets.csv"
    path.write_text(title.format(mark) + table([HEADER, *TICKETS], mark))
    assert texts(path) == TICKETS
    first = next(training_records(path))
    assert {name: first.spelled(name) for name in first.fields} == dict(
        zip(["ticket_id", "customer", "body"], HEADER, strict=True)
    )


def test_columns_that_share_a_name_or_have_none_are_all_kept(tmp_path):
    (tmp_path / "a.csv").write_text(",Phone,phone,prompt\n0,111,222,Hi\n")
    (record,) = training_records(tmp_path / "a.csv")
    assert record.fields == {"column_1": "0", "phone": "111", "phone_2": "222", "prompt": "Hi"}


def test_all_text_reaches_nested_values_keys_and_json_in_strings(tmp_path):
    arguments = json.dumps({"who": "Zoë"})
    (tmp_path / "a.jsonl").write_text(json.dumps({"n": 417, "ok": True, "calls": [{"Mira": arguments}], "x": None}))
    (record,) = training_records(tmp_path / "a.jsonl")
    assert record.all_text() == ["417", arguments, "Zoë", "Mira", "who"]
    assert type(record.fields["n"]) is Numeral
