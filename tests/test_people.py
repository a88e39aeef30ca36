"""The people table, and finding its people in rows."""

import json
from datetime import date
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import write_csv, write_jsonl
from hypothesis import given
from hypothesis import strategies as st

from remnant import InputError
from remnant.data.people.finder import Finder
from remnant.data.people.table import Field, People, Person, read_people
from remnant.kinds import KINDS

HEADER = ("Customer ID", "First name", "Surname", "E-mail", "Mobile", "DOB", "Street", "ZIP", "IBAN", "Plan", "Balance")
CELLS = [
    ("00417", "Mira", "Voss", "mira@example.org", "+351 912 555 014", "1984-03-02",
     "4 Kiln Road", "01841", "GB82 WEST 1234 5698", "gold", "12.5"),
    ("00533", "Ben", "Ott", "ben@example.org", "(415) 555-0132", "1979-11-30",
     "18 North Oak Street", "92867", "GB11 EAST 7777 1212", "gold", "300"),
    ("00600", "Mia", "Li", "mia.a@example.org", "020 7946 0018", "1990-04-05",
     "975 Sunset Drive", "78750", "GB40 NORT 3141 5926", "basic", "7"),
    ("00601", "Mia", "Li", "mia.b@example.org", "020 7946 0555", "1966-07-21",
     "12 Elm Avenue", "75379", "GB77 SOUT 2718 2818", "gold", "41"),
    ("00700", "Zoë", "Müller", "zoe@example.org", "+49 30 901820", "2001-12-25",
     "4 Kiln Road", "01841", "DE89 3704 0044 0532", "basic", "9"),
]  # fmt: skip
ROWS = [dict(zip(HEADER, cells, strict=True)) for cells in CELLS]
MIRA, BEN, MIA_A, MIA_B, ZOE = range(5)


def table(text, kinds=()):
    Path("people.csv").write_text(text)
    return read_people(Path("people.csv"), kinds)


def described(people):
    return people.columns, [(person.subject, person.name, person.values) for person in people.persons]


@pytest.fixture(scope="module")
def finder(tmp_path_factory):
    return Finder(read_people(write_csv(tmp_path_factory.mktemp("people") / "people.csv", ROWS)))


def found(finder, *texts):
    return {match.person: match.certain for match in finder.people_in(texts)}


def test_each_columns_kind_is_worked_out_and_said(finder):
    kinds = "id first-name last-name email phone date address postcode identifier small-set number".split()  # noqa: SIM905
    assert finder.people.columns == dict(zip(HEADER, kinds, strict=True))
    assert finder.people.assumed().startswith("Read 5 people, taking Customer ID=id, First name=first-name, ")
    assert described(finder.people)[1][0] == ("00417", "Mira Voss", CELLS[0][3:])


def test_kinds_are_told_by_the_values_where_headers_say_nothing():
    rows = [("name", *"abcdef"), *((f"{row[1]} {row[2]}", *row[3:7], *row[8:10]) for row in CELLS[:2])]
    people = table("\n".join(map(",".join, rows)))
    assert [field.kind.name for field in people.fields] == [
        "email",
        "phone",
        "date",
        "address",
        "identifier",
        "small-set",
    ]


@pytest.mark.parametrize(
    ("amounts", "expected"),
    [
        (("1.234,50", "20,75"), None),
        (("1 234,50", "15 300,25"), None),
        (("1.23450E+03", "2.075E+01"), ("1234.50", "20.75")),
    ],
)
def test_an_amount_is_a_number_however_it_is_written(amounts, expected):
    people = table("name;balance\nMira Voss;{}\nBen Ott;{}\n".format(*amounts))
    assert people.fields == [Field("balance", KINDS["number"])]
    assert tuple(person.values[0] for person in people.persons) == (expected or amounts)


def test_a_row_of_totals_is_nobody(capsys):
    people = table("id,name,balance\nC1,Mira Voss,5\nC2,Ben Ott,6\nTotal,,11\n")
    assert [person.subject for person in people.persons] == ["C1", "C2"]
    assert "line 4: skipped as a row of totals" in capsys.readouterr().err


def test_the_user_corrects_a_kind():
    text = "Ref,Holder,Notes\nA-17,Mira Voss,mira@example.org\n"
    with pytest.raises(InputError, match="--kind COLUMN=id"):
        table(text.replace("A-17,Mira Voss", "A,Voss"))
    people = table(text, ["ref=id", "Holder=Name", "notes=ignore"])
    assert described(people) == ({"Ref": "id", "Holder": "name", "Notes": "ignore"}, [("A-17", "Mira Voss", ())])
    assert table(text, {"Ref": "ignore"}).persons[0].subject == "Mira Voss"


@pytest.mark.parametrize(
    ("text", "kinds", "complaint"),
    [
        ("id,name\n1,Mira Voss\n", ["name=person"], "KIND is one of"),
        ("id,name\n1,Mira Voss\n", ["nom=name"], "no column 'nom'"),
        ("id,name\n1,Mira Voss\n", ["id=id", "name=id"], "only one column"),
        ("id,name\n1,Mira Voss\n1,Mira Lund\n", [], r"line 3: has the id of people\.csv, line 2"),
        ("id,name,email\n1,Mira Voss,\n,,mira@example.org\n", [], "line 3: a person needs an id or a name"),
        ("name,phone\nMira Voss,3.51913E+11\n", [], "line 2: 'phone' is a long number that a spreadsheet has rounded"),
    ],
)
def test_a_bad_table_is_refused_without_its_values(text, kinds, complaint):
    with pytest.raises(InputError, match=complaint) as refusal:
        table(text, kinds)
    assert "mira" not in str(refusal.value).lower()


def test_every_format_gives_the_same_people(finder):
    typed = [row | {"DOB": date.fromisoformat(row["DOB"]), "ZIP": int(row["ZIP"])} for row in ROWS]
    book = openpyxl.Workbook()
    for cells in [["Customer export"], HEADER, *(list(row.values()) for row in typed)]:
        book.active.append(cells)
    book.save("a.xlsx")
    pq.write_table(pa.Table.from_pylist([row | {"ZIP": float(row["ZIP"])} for row in typed]), "a.parquet")
    german = [row | {"DOB": row["DOB"].strftime("%d.%m.%Y")} for row in typed]
    for path in (
        Path("a.xlsx"),
        Path("a.parquet"),
        write_jsonl(Path("a.jsonl"), ROWS),
        write_csv(Path("a.csv"), german),
    ):
        assert described(read_people(path)) == described(finder.people), path


def test_namesakes_are_chosen_by_id_or_by_their_place(finder):
    assert finder.people.choose(["601", "voss, mira", "Zoe Muller", "417.0"]) == [MIA_B, MIRA, ZOE]
    with pytest.raises(InputError, match=r"ambiguous: it could be 2 people \(.*line 4.*line 5\). Give her id"):
        finder.people.choose(["Mia Li"])
    people = table("name,born\nMia Li,1990-04-05\nMia Li,1966-07-21\nMia Li,1990-04-05\n")
    assert [person.subject for person in people.persons] == ["Mia Li #1", "Mia Li #2"]
    assert people.choose(["Mia Li #2"]) == [1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((f"Ring {phone}.", {MIRA: True}) for phone in ("912555014", "00351-912-555-014", "+351 (0) 912.555.014")),
        *((f"Ring {phone}", {BEN: True}) for phone in ("+1 415 555 0132", "1-415-555-0132", "tel:+14155550132")),
        ("Ring +44 20 7946 0018.", {MIA_A: True}),
        ("Order 77912555014123, or 913 555 014.", {}),
        ("[mail](mailto:MIRA%40example.org)", {MIRA: True}),
        ("almira@example.org or mira@example.org.uk", {}),
        ("Pay gb82west12345698.", {MIRA: True}),
        ("Pay XGB82WEST12345698.", {}),
        (json.dumps({"result": json.dumps({"name": "Zoë Müller"})}), {ZOE: True}),
        ('{"first_name": "Mira", "last_name": "Voss"}', {MIRA: True}),
        ('{"user_id": 417}', {MIRA: False}),
        ("\x1b[32mMira Voss\x1b[0m logged in.", {MIRA: True}),
        ("Flight 417 costs 533.", {}),
        ("Ben Ott's wife, Mira Voss, has gout.", {MIRA: True, BEN: True}),
        ("Thanks, Mira. Voss is a town.", {MIRA: False}),
        ("Mira Lund and Tom Voss rang.", {}),
        ("Zoe Mueller rang.", {ZOE: False}),
        ("Mira and Tom Voss rang.", {MIRA: False}),
        ("Deliver to 4 Kiln Rd.", {MIRA: False, ZOE: False}),
        ("Mrs Voss, 4 Kiln Rd.", {MIRA: True}),
        ("Mia Li rang.", {MIA_A: False, MIA_B: False}),
        ("Mia Li rang from 020-7946-0555.", {MIA_B: True}),
        *(
            (f"Mia Li, born {day}.", {MIA_B: True})
            for day in ("21/07/1966", "7/21/66", "July 21st, 1966", "21. Juli 1966", "21-JUL-1966", "1966年7月21日")
        ),
        ("Someone born on 21 July 1966.", {}),
    ],
)
def test_a_row_mentions(finder, text, expected):
    assert found(finder, text) == expected


def test_a_value_that_many_hold_points_at_nobody():
    rows = "".join(f"C-{number}00,+351 912 555 014\n" for number in range(11))
    assert found(Finder(table(f"id,phone\n{rows}")), "Ring +351 912 555 014.") == {}


def test_her_values_are_placed_as_the_text_spells_them(finder):
    text = r'{"note": "Zo\u00eb\nsays (912) 555-014, mira\u0040example.org, 2 March 1984; Ben: ben@example.org"}'
    places = [(finder.people.fields[at].name, text[start:end]) for at, start, end in finder.places(MIRA, text)]
    assert places == [("Mobile", "(912) 555-014"), ("E-mail", r"mira\u0040example.org"), ("DOB", "2 March 1984")]


@given(st.integers(2 * 10**8, 10**9 - 1), st.lists(st.sampled_from(["", " ", "-", "."]), min_size=8, max_size=8))
def test_a_phone_number_is_found_however_its_digits_are_grouped(number, gaps):
    finder = Finder(People([Person("C1", None, (f"+351 {number}",), "")], [Field("phone", KINDS["phone"])], {}))
    for digits, expected in ((str(number), {0: True}), (str(number ^ 1), {})):
        spelled = "".join(digit + gap for digit, gap in zip(digits, [*gaps, ""], strict=True))
        assert found(finder, f"Ring {spelled} today") == expected
