"""The recogniser, with a real named-entity model."""

from pathlib import Path

import pytest
from helpers import write_jsonl

from remnant import InputError
from remnant.data.people.table import read_people
from remnant.privacy.recognising import with_recognised

HELP = "Our helpline is +44 20 7946 0000."
ROWS = [
    {"text": f"Maria Jensen has the email maria@example.org and the phone 912-555-0147. {HELP}"},
    {"text": f"Peter Brandt was born on 2 March 1984. Laura Costa lives at 41 Kiln Road. {HELP}"},
    {"text": "The weather was fine. " * 130 + f"Dr. Peter Brandt holds the policy QX-5521-8890. {HELP}"},
    {
        "messages": [
            {"role": "user", "content": "Hello, this is Susan Walker from London."},
            {"role": "assistant", "content": "We will write to s.walker@example.org."},
        ]
    },
]


def test_people_and_values_that_the_table_lacks_are_added(hub, store, monkeypatch):
    name, data = hub("dslim/bert-base-NER"), [write_jsonl(Path("a.jsonl"), ROWS)]
    Path("people.csv").write_text("id,name,email\nC-1,Maria Jensen,maria@example.org\n")
    people = with_recognised(read_people(Path("people.csv")), data, name)
    assert {
        person.subject: {field.name: value for field, value in zip(people.fields, person.values, strict=True) if value}
        for person in people.persons
    } == {
        "C-1": {"email": "maria@example.org", "found phone": "912-555-0147"},
        "Peter Brandt": {"found birth date": "1984-03-02", "found identifier": "QX-5521-8890"},
        "Laura Costa": {"found address": "41 Kiln Road"},
        "Susan Walker": {"found email": "s.walker@example.org"},
    }
    assert b"Brandt" not in store.path.read_bytes()

    # A second run reads the store, and needs no weights.
    monkeypatch.setattr("transformers.AutoModelForTokenClassification.from_pretrained", None)
    assert with_recognised(None, data, name).persons[0].subject == "Maria Jensen"


def test_a_model_of_another_kind_is_refused(untrained):
    with pytest.raises(InputError, match="has no label for people"):
        with_recognised(None, [write_jsonl(Path("a.jsonl"), ROWS)], str(untrained(0)))
