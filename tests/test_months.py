"""An erasure folder over the months, as the table and the data change: nobody comes back, and nobody else is erased."""

import json
import os
import random
import shutil
from pathlib import Path

import pytest
from helpers import cli, write_csv, write_jsonl

import remnant
from remnant.core.store import store_status
from remnant.privacy.erasing import command
from remnant.privacy.erasing.auditing import Auditor, nothing_to_test

OUT = Path("out")
COLUMNS = ("customer_id", "name", "email", "phone", "address", "date_of_birth")
OPENING = {"text": "We open at nine."}


def person(*cells):
    return dict(zip(COLUMNS, (*cells, *[""] * 6), strict=False))


INA = person("K1001", "Ina Berg", "ina@example.org", "503-555-0147", "4 Mill Lane, Hull", "1981-03-14")
TOM = person("K2001", "Tom Achebe", "tom@example.org", "212-555-0188", "9 Kiln Road, Leeds", "1970-05-26")
NEW_OWNER = person("K1001", "Uma Lund", "uma@example.org", "646-555-0102", "7 Dock Road, Bath", "1999-01-30")
SON = TOM | {
    "customer_id": "K2002",
    "name": "Tom Achebe Jr.",
    "email": "junior@example.org",
    "date_of_birth": "1998-09-14",
}


def letter(who, words="wrote"):
    return {"text": f"{who['name']} {words} from {who['email']}, tel {who['phone']}."}


def filed(who, text):
    return {"customer_id": who["customer_id"], "text": text}


@pytest.fixture
def erase(untrained, store):
    """Runs a month, and returns the retained records."""

    def run(table, records, *subjects, **more):
        people, data = write_csv(Path("people.csv"), table), write_jsonl(Path("data.jsonl"), [*records, OPENING])
        given = {"candidate": untrained(), "attacks": "none", "subjects": subjects or None, "out": OUT}
        remnant.erase(people=people, data=data, **given | more)
        return list(map(json.loads, (OUT / "data/retain/data.jsonl").read_text().splitlines()))[:-1]

    return run


@pytest.fixture
def unaudited(monkeypatch):
    """Who is kept out is decided before any model is looked at."""
    monkeypatch.setattr(Auditor, "forecast", lambda self: None)
    monkeypatch.setattr(Auditor, "audit", lambda self: (nothing_to_test(self._folder, "removal"), {}))
    monkeypatch.setattr(command, "write_statements", lambda *_, **__: None)


def everything(folder=OUT):
    return "".join(file.read_text() for file in folder.rglob("*") if file.is_file())


BLANKS = [person("K1001"), person("K1001", "Deleted User"), person("K1001", "Gelöscht", "k1001@example.invalid", "000")]


@pytest.mark.parametrize("blank", [*BLANKS, INA | {"email": "berg@example.net", "phone": "", "name": "Ina Holm"}])
def test_she_stays_out_whatever_becomes_of_her_row(erase, unaudited, blank):
    erase([INA, TOM], [letter(INA)], "K1001")
    hers = [letter(INA, "rang"), {"text": "Mail ina@example.org."}, {"text": "Ask Ina Berg."}, filed(INA, "Thanks.")]
    others = [letter(TOM), {"text": "A Deleted User left this."}]
    assert erase([blank, TOM], [*hers, *others]) == others


def test_a_reused_id_keeps_her_out_and_its_new_owner_in(erase, untrained):
    erase([INA, TOM], [filed(INA, "My parcel is late.")], "K1001")
    hers = [filed(INA, "My parcel is late."), letter(INA)]
    theirs = [filed(NEW_OWNER, "A new order."), letter(NEW_OWNER)]
    assert erase([NEW_OWNER, TOM], [*hers, *theirs]) == theirs
    assert remnant.gate(OUT, model=untrained(), data="data.jsonl").subjects[0].in_data == 2
    assert erase([NEW_OWNER, TOM], [*hers, *theirs], "K1001") == []
    assert sorted(file.name for file in (OUT / "statements").iterdir()) == ["request-1.html", "request-2.html"]


def test_a_growing_file_of_requests_never_reaches_the_next_bearer_of_her_id(erase, unaudited):
    def requests(**row):
        return {"requests": write_csv(Path("requests.csv"), [row])}

    erase([INA, TOM], [letter(INA)], **requests(customer_id="K1001", request_id="R-1"))
    month = [NEW_OWNER, TOM], [letter(INA), letter(NEW_OWNER)]
    assert erase(*month, **requests(customer_id="K1001", request_id="R-1")) == [letter(NEW_OWNER)]
    assert erase(*month, **requests(customer_id="K1001", name="Ina Berg")) == [letter(NEW_OWNER)]
    with pytest.raises(remnant.InputError, match=r"requests\.csv, line 2: this may be request 1 again"):
        erase(*month, **requests(customer_id="K1001"))
    assert erase(*month, **requests(customer_id="K1001", request_id="R-2")) == []


@pytest.mark.parametrize("without", [(), ("date_of_birth",)])
def test_a_son_is_not_erased_with_his_father(erase, unaudited, untrained, without):
    father, son = ({name: cell for name, cell in each.items() if name not in without} for each in (TOM, SON))
    sons = [filed(SON, "Write to me."), letter(SON), filed(SON, f"Tom Achebe here, on {SON['phone']}.")]
    for table, subjects in (([father, son], ["K2001"]), ([father, son], ["K2001"]), ([son], [])):
        assert erase(table, [letter(TOM), *sons], *subjects) == sons
    assert remnant.gate(OUT, model=untrained(), data=OUT / "data/retain/data.jsonl").subjects[0].in_data == 0


def test_an_older_ledger_brings_nobody_back(erase, capsys):
    records = [letter(INA), letter(TOM)]
    erase([INA, TOM], records, "K1001")
    older = (OUT / "erasures.json").read_text()
    erase([INA, TOM], records, "K2001")
    (OUT / "erasures.json").write_text(older)
    assert erase([INA, TOM, SON], records) == []
    assert "erasures.json is older than the rest of its folder" in capsys.readouterr().err
    # A folder of an earlier release has no second copy.
    (OUT / "erasures.json").write_text(older)
    (OUT / ".erasures-copy.json").unlink()
    with pytest.raises(remnant.InputError, match=r"2.jsonl is of a request that .* does not list"):
        erase([INA, TOM], records)


def test_closing_takes_her_out_of_a_record_that_she_shares(erase):
    gift = "{} of {} sends a gift to {}, 4 Mill Lane, 503 555 0147, for Ms {}'s birthday on {}."
    records = [{"text": gift.format(TOM["name"], TOM["phone"], "Ina Berg", "Berg", "14 March 1981")}]
    erase([INA, TOM], records, "K1001", "K2001")
    remnant.close(OUT, "K1001")
    expected = gift.format(TOM["name"], TOM["phone"], "[erased]", "[erased]", "[erased]")
    expected = expected.replace("4 Mill Lane, 503 555 0147", "[erased], [erased]")
    for _ in range(2):
        assert json.loads((OUT / "data/requests/2.jsonl").read_text())["text"] == expected
        assert not any(each in everything() for each in ("Berg", "Mill Lane", "555 0147", "March 1981"))
        assert erase([INA, TOM], records) == []


@pytest.mark.parametrize("new_id", ["K3001", "K1001"])
def test_a_readmitted_person_keeps_her_new_records_alone(erase, untrained, new_id):
    again, earlier = INA | {"customer_id": new_id}, [letter(INA), filed(INA, "My parcel is late.")]
    erase([INA, TOM], earlier, "K1001")
    remnant.close(OUT, "K1001")
    new = [filed(again, "A new order."), letter(again, "rang")]
    if new_id != "K1001":
        assert erase([again, TOM], [*earlier, new[0]]) == []
        earlier.append(filed(INA, "From the archive."))
    assert cli("readmit", OUT, "--subject", "K1001").exit_code == 0
    assert erase([again, TOM], [*earlier, *new]) == new
    for data, count in (("data.jsonl", len(earlier)), (OUT / "data/retain/data.jsonl", 0)):
        assert remnant.gate(OUT, model=untrained(), data=data).subjects[0].in_data == count
    assert erase([again, TOM], [*earlier, *new], new_id) == []


def test_her_record_in_the_data_fails_the_gate_whatever_the_model_shows(erase, untrained):
    def gate(data, *more):
        return cli("gate", OUT, "--model", untrained(), "--data", data, "--junit", "gate.xml", *more)

    erase([INA, TOM], [filed(INA, "My parcel is late."), letter(TOM)], "K1001")
    for _ in range(2):
        assert (gate("data.jsonl").exit_code, gate("data.jsonl", "--accept-closed").exit_code) == (1, 1)
        assert '<failure message="The training data has 1 record of hers."' in Path("gate.xml").read_text()
        remnant.close(OUT, "K1001")
    clean = OUT / "data/retain/data.jsonl"
    assert (gate(clean).exit_code, gate(clean, "--accept-closed").exit_code) == (3, 0)


@pytest.mark.parametrize("key", [{}, {"kinds": {"email": "id"}}])
def test_without_ids_what_is_handed_on_has_request_numbers(erase, key):
    table = [{name: each[name] for name in COLUMNS[1:]} for each in (INA, TOM)]
    erase(table, [letter(INA), letter(TOM)], "Ina Berg", **key)
    assert [each.subject for each in remnant.load_result(OUT).subjects] == ["request 1"]
    assert remnant.close(OUT, "Ina Berg").files.keys() == {
        str(Path(name).absolute()) for name in ("people.csv", "data.jsonl")
    }
    assert "Berg" not in everything() and "ina@" not in everything()


def test_closing_removes_her_scores_and_leaves_those_of_others(shop, store, monkeypatch):
    from remnant.privacy.scan.probing import Prober

    shutil.copytree(shop.erasure, OUT)
    shop.scan(subjects=["C1001", "C1002", "C1003"], decoys=99)
    store.put(b"key", b"a score that could be anyone's")
    before, measured, measure = store_status().entries, [], Prober._measure
    remnant.close(OUT, "C1001")
    assert store.get(b"key") is None and 0 < store_status().entries < before
    monkeypatch.setattr(Prober, "_measure", lambda self, people: measured.extend(people) or measure(self, people))
    shop.scan(subjects=["C1001", "C1002", "C1003"], decoys=99)
    assert [targets[0].detail.subject for targets in measured] == ["C1001"]


class Killed(BaseException):
    pass


class Company:
    """Keeps its own account of whose each record is, and of which may be trained on."""

    NAMES = ("Ina Berg", "Tom Achebe", "Uma Lund", "Leo Marsh", "Eva Quist", "Max Rudd")

    def __init__(self, seed):
        self.draw, self.rows, self.records = random.Random(seed), {}, []
        self.people, self.erased, self.banned = [], set(), set()
        for _ in range(5):
            self.join()

    def join(self, key=None):
        number = len(self.people)
        born, phone = f"{1950 + number}-03-{13 + number % 15}", f"503-555-{self.draw.randrange(10_000):04}"
        new = person(
            key or f"K{1000 + number}", self.draw.choice(self.NAMES), f"p{number}@example.org", phone, "", born
        )
        if self.people and self.draw.random() < 0.3:
            relative = self.draw.choice(self.people)
            new |= {"name": relative["name"], "phone": relative["phone"]}
        self.people.append(new)
        self.rows[new["customer_id"]] = number

    def write(self, number):
        who, words = self.people[number], f"wrote letter {len(self.records)}"
        has_her_id = self.rows.get(who["customer_id"], number) in (number, None) and number not in self.lost_id
        kinds = [letter(who, words), {"text": f"{who['email']} {words}."}, *[filed(who, f"She {words}.")] * has_her_id]
        self.records.append((number, self.draw.choice(kinds)))
        if number in self.erased:
            self.banned.add(len(self.records) - 1)

    @property
    def lost_id(self):
        last = {each["customer_id"]: number for number, each in enumerate(self.people)}
        return set(range(len(self.people))) - set(last.values())

    def table(self):
        return [person(key, "Deleted User") if at is None else self.people[at] for key, at in self.rows.items()]

    def tidy(self, number):
        """Blanks, deletes or reuses the row of someone who was erased."""
        key = self.people[number]["customer_id"]
        if number not in self.lost_id:
            match self.draw.choice(["blank", "delete", "reuse"]):
                case "blank":
                    self.rows[key] = None
                case "delete":
                    self.rows.pop(key, None)
                case _:
                    self.join(key)


@pytest.mark.parametrize("seed", [*range(12), *(pytest.param(each, marks=pytest.mark.slow) for each in range(12, 150))])
@pytest.mark.sampled(6)
def test_random_months(erase, unaudited, seed):
    company = Company(seed)
    draw = company.draw

    def killed_once(work):
        left = draw.choice([0, 0, draw.randrange(1, 12)])

        def replace(*arguments, real=os.replace):
            nonlocal left
            if (left := left - 1) == 0:
                raise Killed
            return real(*arguments)

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(os, "replace", replace)
            try:
                return work()
            except Killed:
                return work()

    for month in range(7):
        company.join()
        for number in draw.choices(range(len(company.people)), k=8):
            company.write(number)
        willing = [at for at in company.rows.values() if at is not None and at not in company.erased]
        asking = draw.sample(willing, min(len(willing) - 1, draw.choice([1, 2] if month == 0 else [0, 1, 2])))
        company.erased.update(asking)
        company.banned.update(at for at, (number, _) in enumerate(company.records) if number in asking)
        subjects = [company.people[at]["customer_id"] for at in asking]
        records = [record for _, record in company.records]
        retained = killed_once(lambda: erase(company.table(), records, *subjects))  # noqa: B023
        assert retained == [record for at, record in enumerate(records) if at not in company.banned]

        for number in sorted(company.erased):
            who, event = company.people[number], draw.random()
            if event < 0.2:
                killed_once(lambda: remnant.close(OUT, who["email"]))  # noqa: B023
            elif event < 0.35 and number not in company.lost_id:
                killed_once(lambda: remnant.readmit(OUT, who["email"]))  # noqa: B023
                company.erased.remove(number)
                company.rows[who["customer_id"]] = number
            elif event < 0.7:
                company.tidy(number)


def test_a_stray_quote_cannot_swallow_a_request(erase):
    Path("requests.csv").write_text('customer_id,note\nK1001,"urgent\nK2001,12"\n')
    with pytest.raises(remnant.InputError, match="line 2: a cell that starts with"):
        erase([INA, TOM], [letter(INA), letter(TOM)], requests="requests.csv")


def test_she_stays_out_when_a_column_is_later_taken_for_her_id(erase, unaudited):
    """As after an upgrade that knows more headers. Only her row's own hash tells her from her namesake."""
    table = [{"Kd.-Nr.": number, "name": "Mia Li", "Ort": town} for number, town in (("4711", "Ulm"), ("4712", "Hof"))]
    erase(table, [{"text": "Mia Li rief an."}], "Mia Li #1", kinds=["Kd.-Nr.=number"])
    later = [{"Kd.-Nr.": number, "text": "Hat Asthma."} for number in ("4711", "4712")]
    assert erase(table, later) == later[1:]


def test_her_email_in_any_spelling_keeps_her_out_once_her_row_is_gone(erase, unaudited):
    erase([INA, TOM], [letter(INA)], "K1001")
    remnant.close(OUT, "K1001")
    texts = ("请发到ina@example.org谢谢", "five oh three five five five oh one four seven")
    assert erase([TOM], [*({"text": text} for text in texts), letter(TOM)]) == [letter(TOM)]


def test_her_statement_keeps_the_case_and_its_date_and_calls_her_details_in_its_own_language(erase):
    table = [{"Anrede": "Frau", "Name": "Ina Berg", "Telefon": "0171 2345678", "Geburtsdatum": "14.03.1981"}]
    Path("antraege.csv").write_text("Aktenzeichen;Name;Eingang\nDS-7;Ina Berg;04.01.2026\n")
    records = [{"text": "Frau Berg hat die Nummer 0171/234 56 78."}]
    erase(table, records, requests="antraege.csv")
    page = (OUT / "statements/request-1.html").read_text()
    assert all(part in page for part in ("DS-7", "4 January 2026", "Phone number", "tested: date of birth."))
    assert "Telefon" not in page and "Anrede" not in page
    erase(table, records, language="es")
    page = (OUT / "statements/request-1.html").read_text()
    assert all(part in page for part in ("DS-7", "4 de enero de 2026", "Número de teléfono"))
