"""She is found as people really write her, and a stranger's record is never removed as certain."""

import csv
import json
import random
from pathlib import Path

import pytest
from helpers import write_csv, write_jsonl
from stdnum import iban
from stdnum.es import dni
from stdnum.fr import nir
from stdnum.pl import pesel

import remnant
from remnant import InputError
from remnant.data.people.finder import Finder
from remnant.data.people.table import read_people
from remnant.data.requests import ErasureRequest, read_requests, requested_people
from remnant.data.shards import shards_of
from remnant.kinds import KINDS
from remnant.kinds.decoys import Column, Surroundings
from remnant.privacy.splitting.decisions import search_for
from remnant.privacy.splitting.sorting import Sorting

TABLE = """id,name,email,phone,born,address,postcode,account
48213,Agnieszka Wrońska,lanternfly@example.org,+48 601 734 298,1979-10-23,ul. Długa 14,31-147,7730415926
48214,João Teixeira Lobo,jtl@example.pt,+351 912 555 014,1991-02-08,"Rua das Flores, 27",4050-262,5521987034
48215,Maren Oosterhuis,maren@example.nl,+31 20 794 0018,1968-06-30,Kerkstraat 112,1017 GB,6109384752
48216,Gaspard Lefèvre,gl@example.fr,06 39 98 41 27,1985-12-01,"8, boulevard Saint-Michel",75006,9038271645
"""
AGNIESZKA, JOAO, MAREN, GASPARD = range(4)


def table(text, encoding="utf-8"):
    Path("people.csv").write_bytes(text.encode(encoding))
    return read_people(Path("people.csv"))


@pytest.fixture(scope="module")
def finder(tmp_path_factory):
    (file := tmp_path_factory.mktemp("finding") / "people.csv").write_text(TABLE)
    return Finder(read_people(file))


def found(finder, *texts):
    return {match.person: match.certain for match in finder.people_in(texts)}


CERTAIN = {
    AGNIESZKA: [
        *(
            f"{before}lanternfly@example.org{after}"
            for before, after in [("메일은", "입니다"), ("ok…", "-thanks"), ("_", "_")]
        ),
        "ＬＡＮＴＥＲＮＦＬＹ＠ｅｘａｍｐｌｅ．ｏｒｇ",
        "lantern\u200efly+news@example.org.Dziękuję",
        "?to=lanternfly%2540example.org&amp;x=1",
        "lanternfly&amp;#64;example.org",
        "Agnieszka Wro=C5=84ska",
        "Agnieszka WroÅ„ska",
        '<td class="a">Agnieszka</td>\n<td class="b"><b>Wrońska</b></td>',
        "tel. ٦٠١٧٣٤٢٩٨",
        "601\u2009734\u2011298",
        "22 555 01 00/601-734-298",
        "sześćset jeden siedemset trzydzieści cztery dwieście dziewięćdziesiąt osiem",
        "Wrońska, urodzona 23 października 1979 r.",
        "31-147, 23.10.79",
        "konto 7730415926.0",
    ],
    JOAO: ["Sr. Teixeira, nascido a 8 de fevereiro de 1991", "nove um dois, triple five, zero um quatro"],
    MAREN: ["one oh one seven golf bravo, thirtieth of June nineteen sixty-eight", "0031 (0)20-7940018"],
    GASPARD: ["zéro six, trente-neuf, quatre-vingt-dix-huit, quarante et un, vingt-sept", "+33639984127"],
}
DOUBTFUL = {
    AGNIESZKA: [
        "lantern fly małpa example kropka org",
        "lanternfly [at] example [dot] org",
        "lanternfly @ example.org",
        "Rozmowa z Agnieszką Wrońską",
        "list od pani Wrońskiej",
        "mieszka na ulicy Długiej 14",
        "Agnieszka, 23 10 1979",
        "Wronsca, 31-147",
        "numer klienta 48213",
        "ul 5 601 734 298",
    ],
    JOAO: ["D.ª Lobo", "o senhor Teixeira ligou", "R. das Flores n.º 27"],
    MAREN: ["bel 794 0018", "Kerkstr. 112", "marren oosterhuis", "m a r e n, 30 6 1968"],
    GASPARD: ["8 bd Saint-Michel à Paris", "Gaspar Lefevre", "M. Lefèvre"],
}
NOBODY = [
    "lanternfly@example.org.pl, or tom.jtl@example.pt",
    "It costs 601,734,298.50, or €912.555.014, or 0.7730415926.",
    "commit 9fe7730415926ab1",
    "Order 01734298, or call 22 173 42 98.",
    "Maren Visser and Pieter Oosterhuis",
    "Somebody was born on 23 October 1979.",
    "Mr Gaspard Petit lives at 18 bd Saint-Michel, and I take vitamin C 27 times.",
    "One of the two or three hotels at the point.",
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        *((text, {person: True}) for person, texts in CERTAIN.items() for text in texts),
        *((text, {person: False}) for person, texts in DOUBTFUL.items() for text in texts),
        *((text, {}) for text in NOBODY),
    ],
)
def test_a_row_mentions(finder, text, expected):
    assert found(finder, text) == expected


def test_a_sign_counts_for_less_the_more_people_have_it():
    """A first name and a postcode are 8 and 12 bits, of the 15 that are needed. With 64 holders each, 2 and 6."""
    rows = ["C1,Mira Voss,10115", "C2,Anna Reed,80336"]
    rows += [f"D{at},Anna Other,20457\nE{at},Ben Other,80336" for at in range(10, 73)]
    finder = Finder(table("\n".join(["id,name,postcode", *rows])))
    assert [found(finder, text) for text in ("Mira from 10115", "Anna from 80336")] == [{0: False}, {}]


def test_a_value_is_placed_in_the_text_as_it_stands_there(finder):
    text = "<p>Mail: lanternfly%40example.org, <i>601</i> <i>734 298</i></p>"
    assert [text[start:end] for _, start, end in finder.places(AGNIESZKA, text)] == [
        "lanternfly%40example.org",
        "601</i> <i>734 298",
    ]


@pytest.mark.parametrize(
    "header",
    [
        "Nr klienta;Tytuł;Imię;Nazwisko;Data urodzenia;Komórka;Ulica;Nr domu;Kod pocztowy;PESEL",
        "Ügyfél;Megszólítás;Utónév;Vezetéknév;Született;Szám;Utca;Házszám;Irányítószám;Azonosító",
    ],
)
def test_a_columns_kind_is_told_in_a_language_with_or_without_a_file(header):
    people = [
        ("Anna", "Nowak"),
        ("Piotr", "Wójcik"),
        ("Ewa", "Mazur"),
        ("Jan", "Król"),
        ("Olga", "Sikora"),
        ("Adam", "Baran"),
    ]
    rows = []
    for at, (first, last) in enumerate(people):
        start = f"8{at}031{at}4{at}7{at}"
        cells = [
            f"K-90{at}",
            "Pan" + "i" * (first[-1] == "a"),
            first,
            last,
            f"1{at}.03.198{at}",
            f"60{9 - at} 73{at} 298",
        ]
        rows.append([*cells, f"ul. {last}a", str(at + 3), f"31-14{at}", start + pesel.calc_check_digit(start)])
    read = table("\r\n".join([header, *map(";".join, rows)]), "utf-8-sig")
    assert " ".join(read.columns.values()) == (
        "id ignore first-name last-name date phone address house-number postcode identifier"
    )
    assert (read.persons[0].name, read.persons[0].values[2]) == ("Anna Nowak", "ul. Nowaka 3")


def test_a_national_id_never_becomes_what_results_call_her():
    rows = [
        f"{number}{dni.calc_check_digit(number)},{name}"
        for number, name in [("12345678", "Ana Gil"), ("23456789", "Luis Rey"), ("34567890", "Eva Paz")]
    ]
    assert [each.subject for each in table("\n".join(["Nº cliente,Nombre", *rows])).persons] == [
        "Ana Gil",
        "Luis Rey",
        "Eva Paz",
    ]


@pytest.mark.parametrize(
    ("kind", "cell", "parts"),
    [
        ("phone", "home: 030 9018204 / mobile: 0171/2345678", ["030 9018204", "0171/2345678"]),
        ("phone", "01 99 00 12 34 poste 204", ["01 99 00 12 34"]),
        ("phone", "+44 20 7946 0018 +44 20 7946 0555", ["+44 20 7946 0018", "+44 20 7946 0555"]),
        ("identifier", "QX55218, QX90417 | AB-1", ["QX55218", "QX90417", "AB-1"]),
        ("identifier", "GB82 WEST 1234 5698", ["GB82 WEST 1234 5698"]),
        ("identifier", "850312/4471", ["850312/4471"]),
    ],
)
def test_a_cell_lists_its_values(kind, cell, parts):
    assert KINDS[kind].parts(cell) == parts


def french_iban(draw):
    account = f"3000600001{draw.randrange(10**11):011}"
    return f"FR76{account}{97 - int(account) * 100 % 97:02}"


@pytest.mark.parametrize(
    ("make", "scheme", "kept"),
    [
        (french_iban, iban, 17),
        (lambda draw: (start := f"{draw.randrange(10**8):08}") + dni.calc_check_digit(start), dni, 0),
        (
            lambda draw: (
                (start := f"28{draw.randrange(10)}0375114{draw.randrange(1000):03}") + nir.calc_check_digits(start)
            ),
            nir,
            10,
        ),
        (
            lambda draw: (
                (start := f"{draw.randrange(50, 99)}031{draw.randrange(10**5):05}") + pesel.calc_check_digit(start)
            ),
            pesel,
            6,
        ),
    ],
)
def test_a_decoy_is_valid_in_her_country_and_keeps_what_follows_from_who_she_is(make, scheme, kept):
    draw = random.Random(0)
    column = [make(draw) for _ in range(40)]
    made = KINDS["identifier"].redraw(column[0], Surroundings(Column(column)))
    spell = made.spelled_as(column[0])
    decoys = {spell(tuple(draw.randrange(len(slot.options)) for slot in made.slots)) for _ in range(30)}
    assert spell(tuple(slot.truth for slot in made.slots)) == column[0]
    assert len(decoys) > 25 and all(scheme.is_valid(each) and each[:kept] == column[0][:kept] for each in decoys)


def split(*files, people=TABLE, subject="48213"):
    """By file, the numbers of the rows that are retained. And the review's reasons, by the number of the row."""
    Path("people.csv").write_text(people)
    names = [write_jsonl(Path(f"{at}.jsonl"), rows) for at, rows in enumerate(files)]
    out = remnant.split(names, people="people.csv", subjects=subject, out="out")
    kept = [[json.loads(line) for line in (out / "retain" / name).read_text().splitlines()] for name in names]
    review = csv.DictReader((out / "review.csv").read_text("utf-8-sig").splitlines())
    numbers = [[at for at, row in enumerate(rows, 1) if row in own] for rows, own in zip(files, kept, strict=True)]
    return numbers, {int(row["record"]): row["reason"] for row in review}


def test_the_turns_of_her_conversation_leave_together_wherever_they_stand():
    turns = [("a", "I am pregnant."), ("b", "Hello."), ("a", "This is Agnieszka Wrońska."), (None, "We open at nine.")]
    first = [{"meta": {"thread": {"id": thread}}, "text": text} for thread, text in turns]
    second = [{"meta": {"thread": {"id": thread}}, "text": "Noted."} for thread in "ab"]
    kept, review = split([{"text": "No thread."}, *first], second)
    assert (kept, review) == ([[1, 3, 5], [2]], {1: "a turn of a conversation that is about her"})


def test_signs_in_different_turns_add_up_under_a_column_of_any_name():
    said = ["Name?", "Agnieszka", "Born?", "23.10.1979", "Name?", "Agnieszka", "Born?", "1.1.1990"]
    rows = [{"x": f"r{at // 4}", "who": ("bot", "caller")[at % 2], "text": text} for at, text in enumerate(said)]
    assert split(rows)[0] == [[5, 6, 7, 8]]


def test_a_turn_that_the_user_keeps_takes_no_conversation_with_it():
    rows = [{"chat_id": 1, "text": text} for text in ("Is pani Wrońska there?", "No.")]
    assert split(rows)[0] == [[]]
    review = list(csv.DictReader(Path("out/review.csv").read_text("utf-8-sig").splitlines()))
    write_csv(Path("out/review.csv"), [review[0] | {"decision": "keep"}])
    assert split(rows)[0] == [[1, 2]]


def test_a_batchs_id_is_no_conversation():
    people = "id,name\n" + "".join(f"K-{at}0000,\n" for at in range(12))
    rows = [{"session_id": "import-1", "text": f"Customer K-{at}0000 rang."} for at in range(12)]
    assert split(rows, people=people, subject="K-00000")[0] == [list(range(2, 13))]


def test_a_column_of_the_tables_ids_files_a_record_but_one_that_fits_by_chance_does_not():
    people = "id,name\n" + "".join(f"{at},\n" for at in range(1, 201))
    draw = random.Random(0)
    rows = [{"n": at, "kto": 1 + at * 7 % 200, "stars": draw.randint(1, 5), "text": "Fine."} for at in range(1, 201)]
    (kept,), review = split(rows, people=people, subject="3")
    assert [rows[at - 1]["kto"] for at in set(range(1, 201)) - set(kept)] == [3]
    assert list(review.values()) == ["a column that may hold ids"]


def test_a_column_that_disagrees_with_the_text_removes_nothing_as_certain():
    people = "id,email\n" + "".join(f"{1001 + at},user{at}@example.org\n" for at in range(6))
    rows = [{"order_no": 1001 + (at * 5 + 3) % 6, "text": f"Mail user{at}@example.org"} for at in range(6)]
    (kept,), review = split(rows, people=people, subject="1001")
    assert (kept, review) == ([2, 3, 5, 6], {4: "a column that may hold ids"})


def test_a_second_search_removes_what_the_first_misses_and_counts_it(capsys):
    rows = [
        {"text": "mailtolanternfly@example.org"},
        {"text": "The loss was 0.601734298."},
        {"text": "xjtl@example.pt"},
    ]
    assert split(rows) == ([[2, 3]], {1: "a rare value of hers, which only the second search found"})
    assert "the first search missed 1 of the 1 records" in capsys.readouterr().err


def test_the_second_search_imports_nothing_of_the_first():
    source = Path(remnant.__file__).with_name("privacy") / "splitting/second_search.py"
    assert "import re" in source.read_text() and "from remnant" not in source.read_text()


@pytest.mark.parametrize(
    ("text", "case", "received"),
    [
        (
            "Nr wniosku;Imię;Nazwisko;Termin;Data wpływu\nW/17;Agnieszka;Wrońska;03.04.2026;04.03.2026",
            "W/17",
            "2026-03-04",
        ),
        ("Dossier;Nom complet;Reçue le\n77;WROŃSKA Agnieszka;25/11/2026", "77", "2026-11-25"),
        ("Iktatószám;Ügyfél\nAB-2026-5;48213", "AB-2026-5", None),
        ("request id,email,received\nDSR-9,lanternfly@example.org,03/04/2026", "DSR-9", "03/04/2026"),
        ("Correo;Nacimiento;Cuenta\nlanternfly@example.org;23/10/2019;7730415926", None, None),
    ],
)
def test_a_file_of_requests_is_read_like_the_table(text, case, received):
    Path("requests.csv").write_text(text)
    people = table(TABLE)
    (request,) = requests = read_requests(Path("requests.csv"), people)
    assert (list(requested_people(requests, people)), request.request_id, request.received) == (
        [AGNIESZKA],
        case,
        received,
    )


def test_a_request_tells_namesakes_apart_by_any_value_and_is_never_taken_for_a_header():
    people = table("id,name,born\nC1,Mia Li,1990-04-05\nC2,Mia Li,1966-07-21\nC3,Ben Ott,1970-01-30")
    Path("requests.csv").write_text("Name;Geburtsdatum\nMia Li;21.07.1966")
    assert list(requested_people(read_requests(Path("requests.csv"), people), people)) == [1]
    Path("requests.csv").write_text("Ben Ott\nC1")
    with pytest.raises(InputError, match="no header"):
        read_requests(Path("requests.csv"), people)


# The lines that must stay, where that is not just the second. Others may leave only if they are listed.
STAY = {
    "family": [2, 4],
    "short-id": [5],
    "weak-signs-and-threads": [8],
    "wrong-amount-and-footer": [2, 5, 6],
}


def test_the_inputs_that_once_went_wrong(shared):
    folders = sorted((shared.parent / "cases/finding").glob("*/chats.jsonl"))
    assert len(folders) > 35
    for data in (each for each in folders if each.parent.name != "token-ids"):
        people, name = read_people(data.with_name("people.csv")), data.parent.name
        search = search_for([ErasureRequest(people.persons[0].subject, "")], [data], people)
        made = Sorting(search, shards_of([data]))
        expected = STAY.get(name, [1, 2] if name.startswith("wrong") else [2])
        assert sorted({*range(1, made.totals[data] + 1)} - {each.index + 1 for each in made.forget}) == expected, name
        if name == "wrong-amount-and-footer":
            assert not any(mention.certain for each in made.notable if each.index for mention in each.mentions)

    german = shared.parent / "cases/finding/german"
    out = remnant.split(
        german / "notizen.csv", people=german / "mitglieder.csv", subjects=["4711", "4712", "4713"], out="out"
    )
    assert [line[0] for line in (out / "retain/notizen.csv").read_text().splitlines()[1:]] == ["z"]
    people = read_people(german / "mitglieder.csv")
    for name in ("antraege.csv", "antraege-nr.csv"):
        assert requested_people(read_requests(german / name, people), people) == {2: ["DS-2027-014"]}


def test_callers_are_found_in_what_a_speech_recogniser_wrote(shared):
    folder = shared / "people/evi"
    truth, people = json.loads((folder / "truth.json").read_text()), read_people(folder / "people.csv")
    callers = {line: caller for caller, lines in truth.items() for line in lines}
    requests = [ErasureRequest(caller, "") for caller in truth]
    made, total = Sorting(search_for(requests, [], people), shards_of([folder / "chats.jsonl"])), len(callers)
    removed = {decision.index + 1: {each.subject for each in decision.removed_for} for decision in made.forget}
    assert made.totals.total() == total
    assert sum(callers[line] in own for line, own in removed.items()) >= 0.95 * total
    assert sum(len(own - {callers[line]}) for line, own in removed.items()) <= 0.03 * total


def test_a_states_code_is_no_first_name():
    people = table("name,address\nMae Scarlet,945 South 5th Street\nNadine Scarlet,3825 West Oak Boulevard\n")
    said = "Nadine Scarlet lives at 3825 West Oak Boulevard, New Bedford, MA, 02740."
    assert found(Finder(people), said) == {1: True}
    assert 0 in found(Finder(people), "Nadine Scarlet called about her sister Mae.")


@pytest.mark.parametrize("header", ["first_name", "firstname", "given_name", "forename"])
def test_a_requests_first_name_is_read_under_each_of_its_headers(header):
    Path("requests.csv").write_text(f"{header},surname,Anna\nMaren,Oosterhuis,handled\n")
    assert [each.name for each in read_requests(Path("requests.csv"))] == ["Maren Oosterhuis"]
