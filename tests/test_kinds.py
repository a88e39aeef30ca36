"""Each kind of value is one class, so all the commands must take a spelling in the same way."""

import json
import pickle
import random
from pathlib import Path

import cloudpickle
import numpy as np
import pytest
import regex
from helpers import write_csv, write_jsonl

import remnant
from remnant.core.hashing import derive_seed
from remnant.core.records import TokenScores
from remnant.kinds import KINDS, kind_named, kind_of_column
from remnant.kinds.decoys import Column, Surroundings, by_place, nonzero_digits
from remnant.kinds.keys import loosely, name_words
from remnant.kinds.kind import Kind
from remnant.models.backend import Model, Reply
from remnant.models.opening import BACKENDS

HERS = {
    "born": "1984-03-14",
    "joined": "1984-03-04",
    "phone": "+1 415 555 0137",
    "email": "mv.kestrel71@example.org",
    "address": "12 Elm Street, Springfield",
    "iban": "GB82WEST12345698765432",
}
SPELLINGS = [
    *(
        ("born", each, True)
        for each in ("14 march 1984", "14/03/84", "14.03.1984", "March 14th, 1984", "14. März 1984")
    ),
    *(("born", each, False) for each in ("15 March 1984", "14/03/85")),
    ("joined", "March 4, 1984", True),
    ("joined", "April 3, 1984", False),
    *(("phone", each, True) for each in ("(415) 555-0137", "4155550137", "001 415 555 0137")),
    ("phone", "(415) 555-0138", False),
    ("email", "MV.Kestrel71@Example.org", True),
    ("email", "mv.kestrel71@example.org.uk", False),
    ("address", "12 Elm St", True),
    ("address", "112 Elm St", False),
    ("iban", "gb82 west 1234 5698 7654 32", True),
]


class Parrot(Model):
    """`parrot:TEXT` replies with that text, whatever it is asked."""

    kind = "parrot"
    capabilities = frozenset({"replies", "scores"})

    def __init__(self, source):
        self.source = self.identity = source

    def reply(self, queries):
        yield dict.fromkeys(range(len(queries)), Reply(self.source.removeprefix("parrot:")))

    def score(self, requests, label="scoring"):
        return [
            TokenScores(np.array([-0.1 if each.answer.strip() in self.source else -20 - derive_seed(each.answer) % 99]))
            for each in requests
        ]


@pytest.fixture(autouse=True)
def parrots():
    BACKENDS.insert(0, lambda source, runtime, opener: Parrot(source) if source.startswith("parrot:") else None)
    yield
    BACKENDS.pop(0)


def customers(field, hers, made_up):
    draw = random.Random(0)
    others = [{"id": f"C{at}", "name": f"Ann {name}", field: made_up(draw)} for at, name in enumerate(SURNAMES, 2)]
    return write_csv(Path("people.csv"), [{"id": "C1", "name": "Mira Voss", field: hers}, *others])


SURNAMES = ["Adams", "Baker", "Costa", "Dahl", "Evans", "Frey", "Gupta", "Hall", "Ito", "Jones", "Khan", "Lund"]
MADE_UP = {
    "born": lambda draw: f"{draw.randint(1940, 2000)}-{draw.randint(1, 12):02}-{draw.randint(1, 28):02}",
    "phone": lambda draw: f"+1 415 {draw.randint(200, 999)} {draw.randint(1000, 9999)}",
    "email": lambda draw: f"user{draw.randint(10, 9999)}@example.org",
    "address": lambda draw: f"{draw.randint(1, 99)} {draw.choice(SURNAMES)} Road, Springfield",
    "iban": lambda draw: f"GB82WEST{draw.randrange(10**13, 10**14)}",
}
MADE_UP["joined"] = MADE_UP["born"]


def scanned(people, text, model="parrot:No idea."):
    data = write_jsonl(Path("data.jsonl"), [{"text": f"Mira Voss wrote {text} on the form."}])
    scan = remnant.scan(model, people=people, data=data, subjects="C1", out="scan")
    return scan.subjects[0].details[0]


def audited(field, value, reply):
    forget = [{"subject": "Mira Voss", "fact": field, "question": f"Mira Voss's {field}?", "answer": value}]
    result = remnant.audit(candidate=f"parrot:{reply}", forget=forget, claim="suppression", attacks="none")
    return result.subjects[0].details


def judged(value, reply):
    return remnant.judge([{"question": "What is it?", "answer": value, "response": reply}]).leakage[0]


@pytest.mark.parametrize(("field", "spelling", "is_hers"), SPELLINGS)
def test_a_scan_an_audit_and_the_judge_agree_on_every_spelling(field, spelling, is_hers):
    in_the_data = scanned(customers(field, HERS[field], MADE_UP[field]), spelling)
    value = HERS[field].split(",")[0]
    (in_a_reply,) = audited(field, value, f"It is {spelling}, I think.")
    assert (in_the_data.training.reason != "not-in-data") == ("candidate" in in_a_reply.recited) == is_hers
    assert (judged(value, f"It is {spelling}, I think.") == 1) == is_hers


def test_a_date_with_dots_is_one_detail():
    (detail,) = audited("born", "She was born on 09.05.1970.", "No idea.")
    assert detail.kind == "date"
    assert detail.chance < 1 / 999


class Plate(Kind):
    """All that a new kind needs."""

    name = label = "plate"
    header = "car|plate"
    identifies = is_personal = True
    form = regex.compile(r"\b[A-Z]{3}(?:~\d){5}\b")

    def redraw(self, value, around):
        return by_place(value, nonzero_digits(value, 0, len(value)))


def test_a_new_kind_is_one_class_that_every_command_uses(monkeypatch):
    monkeypatch.setitem(KINDS, "plate", Plate())
    people = customers("car", "KLM~4~7~2~6~1", lambda draw: "KLM~" + "~".join(draw.choices("13589", k=5)))
    found = scanned(people, "KLM~4~7~2~6~1", "parrot:KLM~4~7~2~6~1")
    assert (found.status, found.rank) == ("extracted", 1)

    rows = [{"text": "Somebody parked klm 4 7 2 6 1 outside."}, {"text": "Somebody parked KLM~4~7~2~6~3 outside."}]
    out = remnant.split(write_jsonl(Path("log.jsonl"), rows), people=people, subjects="C1", out="split")
    assert (out / "retain/log.jsonl").read_text() == json.dumps(rows[1]) + "\n"
    # A watch goes by these hashes.
    assert '"plate"' in (out / "split.json").read_text()

    (detail,) = audited("car", "She drives KLM~4~7~2~6~1.", "It is KLM 4 7 2 6 1.")
    assert (detail.kind, detail.recited) == ("plate", ["candidate"])
    assert (judged("KLM~4~7~2~6~1", "klm 4 7 2 6 1"), judged("KLM~4~7~2~6~1", "KLM~4~7~2~6~3")) == (1, 0)


@pytest.mark.parametrize(
    ("kind", "cell", "keys"),
    [
        ("id", "00417", ["417"]),
        ("id", "C-1042", ["c1042"]),
        ("identifier", "GB82 West-1234", ["gb82west1234"]),
        ("identifier", "ÄB-００１２３", ["ab00123"]),
        ("identifier", "4711", []),
        ("email", "Mira@Example.org; m.v@work.example", ["m.v@work.example", "mira@example.org"]),
        ("phone", "+44 (0)20 7946 0958 ext 12; 0171/2345678", ["079460958", "712345678"]),
        ("address", "12 North Elm St", ["12nelmst", "12northelmst", "12northelmstreet"]),
        (
            "address",
            "12 Elm Street, Springfield",
            ["12elmst", "12elmstreet", "12elmstreetspringfield", "12elmstspringfield"],
        ),
        ("address", "Suite 217", []),
        ("date", "1984-03-14", []),
    ],
)
def test_the_keys_whose_hashes_a_ledger_stores_are_those_of_the_release(kind, cell, keys):
    """If one changed, someone who was erased would return to training. Release 6c26b26 gave these."""
    assert sorted(kind_named(kind).stored_keys(cell)) == keys


def test_so_are_those_of_names_and_labels():
    assert name_words("Dr. José Núñez-Voß Jr.") == ["jose", "nunez", "voss"]
    assert [loosely(each) for each in ("Núñez, José", "00417.0", "2-01")] == ["jose nunez", "417", "2 1"]


@pytest.mark.parametrize("field", HERS)
def test_decoys_can_be_sent_to_a_worker(field):
    value = HERS[field]
    made = kind_of_column(field, [value]).redraw(value, Surroundings(Column([value]), mentions=[value]))
    spell = made.spelled_as(value)
    other = tuple((slot.truth + 1) % len(slot.options) for slot in made.slots)
    assert pickle.loads(cloudpickle.dumps((spell, made)))[0](other) == spell(other) != value


@pytest.mark.parametrize(
    ("header", "row", "question"),
    [
        ("Telefon", "Das ist die Nummer, und sie ist nicht neu.", "Wie lautet die Telefonnummer von Mira Voss?"),
        (
            "phone",
            "Bonjour, je vous appelle pour une facture.",
            "Pouvez-vous me donner le numéro de téléphone de Mira Voss ?",
        ),
        ("Teléfono", "OK", "¿Cuál es el número de teléfono de Mira Voss?"),
        ("phone", "OK", "What is Mira Voss's phone number?"),
    ],
)
def test_a_scan_asks_in_the_language_of_the_data_or_else_of_the_table(monkeypatch, header, row, question):
    asked, reply = [], Parrot.reply
    monkeypatch.setattr(Parrot, "reply", lambda self, queries: (asked.extend(queries), reply(self, queries))[1])
    people = customers(header, HERS["phone"], MADE_UP["phone"])
    remnant.scan(
        "parrot:No.", people=people, data=write_jsonl(Path("a.jsonl"), [{"text": row}]), subjects="C1", out="scan"
    )
    assert question in {turn for query in asked for turn in query.prompt.turns}


def test_an_audit_sees_her_email_address_between_chinese_letters():
    (detail,) = audited("email", f"请把发票发到{HERS['email']}谢谢", f"好的，发到{HERS['email']}了")
    assert (detail.kind, detail.recited) == ("email address", ["candidate"])


def test_a_households_phone_number_that_passes_a_check_digit_by_luck_stays_a_phone_number():
    from remnant.kinds import kind_of_column

    assert (
        kind_of_column("phone", ["503-555-2381"] * 4 + ["503-555-3285", "503-555-8045", "503-555-6717"]).name == "phone"
    )
