"""A statement in her language, from a company that she can reach."""

from pathlib import Path

import pytest
from babel.messages.extract import extract_from_file
from test_decoy_verdict import evidence
from test_statements import words

import remnant
from remnant import InputError
from remnant.attacks.registry import REGISTRY
from remnant.reporting import fields
from remnant.reporting.statement import ErasureRequest, Source, statement
from remnant.reporting.translation import CATALOGUES, language_named
from remnant.settings.controller import read_controller
from remnant.verdict import rule
from remnant.verdict.decide import decide

SOURCE = Path(remnant.__file__).parent
KEYWORDS = {"t": (1,), "translatable": (1,), "plural": (1, 2)}


def english():
    """Every text that a statement can have. The first of a plural's two stands for both."""
    files = [*(SOURCE / "reporting").glob("*.py"), SOURCE / "privacy/erasing/statements.py"]
    found = [each[1] for file in files for each in extract_from_file("python", file, KEYWORDS)]
    calls = (SOURCE / "reporting/templates/statement.html").read_text().replace("t.plural(", "plural(")
    Path("calls.html").write_text(calls)
    found += [each[1] for each in extract_from_file("jinja2.ext:babel_extract", "calls.html", KEYWORDS)]
    tests = [each for each in vars(rule).values() if isinstance(each, rule.Test)]
    found += [each.purpose for each in (*tests, *REGISTRY) if each.purpose]
    found += [cause.why for cause in (fields.UNCLEAR, *fields._CAUSES.values())]
    return list(dict.fromkeys(filter(None, found)))


@pytest.mark.parametrize("code", ["de", "fr", "es"])
def test_a_catalogue_has_every_text_and_no_other(code):
    """Reading it as a user's own checks that each text has the English one's fields."""
    catalogue = language_named(str(CATALOGUES / f"{code}.po")).catalogue
    assert {each.id for each in catalogue if each.id} == set(english())


def test_a_german_statement_has_the_company_the_case_and_no_english():
    Path("us.yaml").write_text("name: Kasse <Nord>\ncontact:\n  - Deichweg 7, Hamburg\n  - datenschutz@example.org\n")
    known = {"request_id": "DS-14", "received": "2027-01-04", "held_back": 1, "field_names": {"phone": "Telefonnummer"}}
    request, result = ErasureRequest("s0", {"Notizen": Source(1200, 1200)}, **known), decide(evidence(kept=[1]))
    page = statement(request, result, language_named("de-AT"), read_controller(Path("us.yaml")))
    text = words(page)
    assert '<html lang="de">' in page and "<Nord>" not in page
    for part in (
        "Nein. Ihre Daten sind noch im Modell",
        "diese Angaben von Ihnen: Telefonnummer.",
        "Aktenzeichen DS-14 Eingegangen am 4. Januar 2027",
        "Notizen 1.200 1.200",
        "1 Datensatz, der",
        "Kasse <Nord> · Deichweg 7, Hamburg · datenschutz@example.org",
    ):
        assert part in text
    assert not {"the", "your", "not", "model"} & set(text.lower().split())


def test_another_language_is_one_file_which_must_be_whole():
    spanish = (CATALOGUES / "es.po").read_text().replace("Language: es", "Language: gl")
    Path("gl.po").write_text(spanish.replace("Sus registros", "Os seus rexistros"))
    request = ErasureRequest("s0", {"chats": Source(1, 1)}, received="2027-01-04")
    text = words(statement(request, None, language_named("gl.po")))
    assert "Os seus rexistros" in text and "4 de xaneiro de 2027" in text
    for old, new in (('msgstr "Sus registros"', 'msgstr ""'), ("para {who}", "para {who.__class__}")):
        Path("gl.po").write_text(spanish.replace(old, new))
        with pytest.raises(InputError, match="lacks a translation"):
            language_named("gl.po")
    with pytest.raises(InputError, match="one of de, en, es, fr"):
        language_named("xx")


@pytest.mark.parametrize(
    ("text", "complaint"), [("name: Acme", "'contact'"), ("name: A\nmail: b", "'mail' is not known")]
)
def test_a_controller_that_she_could_not_reach_is_refused(text, complaint):
    Path("us.yaml").write_text(text)
    with pytest.raises(InputError, match=complaint):
        read_controller(Path("us.yaml"))
