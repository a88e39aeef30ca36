"""A scan's page in chromium."""

import re

import pytest
from browser import running
from scans import ABSENT, EXTRACTED, GUESSABLE, NOTHING, RECOGNISED, crowd, detail, five_people, scan, subject, written
from test_browser import A4, HOSTILE, PAPER_HEIGHT, PAPER_WIDTH

from remnant.core.progress import printable

PEOPLE = "[...document.querySelectorAll('#people-table tbody th')].map(cell => cell.firstChild.data)"


def numbered(at):
    """Of C1 to C120, every third has her phone trained in, and every tenth has her email asked out."""
    phone = detail("phone", EXTRACTED, NOTHING, [f"chats.jsonl, line {at}00"]) if at % 3 == 0 else None
    email = detail("email", ABSENT, RECOGNISED if at % 10 == 0 else NOTHING)
    return subject(f"C{at}", *filter(None, [phone, email]))


def hostile():
    leak = detail(HOSTILE, EXTRACTED, GUESSABLE, [HOSTILE])
    people = [subject(f"</script><!--{HOSTILE}{at}", leak, detail(HOSTILE * 2, ABSENT, NOTHING)) for at in range(60)]
    more = {"warnings": [{"code": "any", "message": HOSTILE}], "provenance": {"versions": {HOSTILE: HOSTILE}}}
    return scan(people, learned=[HOSTILE * 2], model=HOSTILE, data=[HOSTILE], **more)


SCANS = {
    "five": five_people,
    "paged": lambda: scan([numbered(at) for at in range(1, 121)]),
    "usual": lambda: crowd(200),
    "hostile": hostile,
    "many fields": lambda: crowd(60, fields=[f"a_field_with_a_long_name_{at}" for at in range(25)]),
    "replies only": lambda: crowd(20, used_scores=False, data=[]),
    "no fields": lambda: scan([subject("C1")]),
}


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    return {name: written(make(), tmp_path_factory.mktemp("scan")) for name, make in SCANS.items()}


@pytest.fixture(scope="module")
def browser(chromium, tmp_path_factory):
    with running(chromium, tmp_path_factory.mktemp("profile")) as started:
        yield started


def load(browser, page, *arguments):
    """Opens the page, and waits until its people are unpacked."""
    browser.open(page, *arguments)
    browser.value(
        "new Promise((done, fail) => { setTimeout(fail, 60000);"
        "setInterval(() => document.querySelector('#controls[hidden]') || done(), 10) })"
    )


def enter(browser, control, text):
    browser.value(f"{control}.focus(); {control}.select()")
    browser.call("Input.insertText", text=text)
    browser.press("Enter")


def choose(browser, title):
    browser.value(f"[...filter.options].find(option => option.text === {title!r}).selected = true")
    browser.value("filter.dispatchEvent(new Event('change'))")


def cells(browser, rows):
    found = browser.value(f"[...document.querySelectorAll({rows!r})].map(row => [...row.cells].map(c => c.innerText))")
    return [[" ".join(cell.split()) for cell in row] for row in found]


@pytest.mark.parametrize("name", SCANS)
def test_the_page_fetches_nothing_raises_nothing_and_fits_a_phone_and_paper(browser, pages, name):
    load(browser, pages[name], 320)
    assert (browser.complaints, browser.requests) == ([], [pages[name].as_uri()])
    assert browser.value("document.documentElement.scrollWidth") <= 320
    assert browser.value("[...document.links].every(link => document.querySelector(link.hash))")
    load(browser, pages[name], PAPER_WIDTH, "print")
    assert browser.value("document.documentElement.scrollWidth") <= PAPER_WIDTH


def test_it_opens_with_who_is_exposed_and_through_which_fields(browser, pages):
    load(browser, pages["five"])
    assert " ".join(browser.value("document.querySelector('header').innerText").split()).startswith(
        "Scan of models/support-bot 2 of 5 people are exposed Through phone (2), email (1). "
        "The model writes out a value word for word for 1 person. For 1 more, it picks"
    )
    assert cells(browser, "#fields tbody tr") == [
        ["phone", "3", "2", "1", "1", "2 of 3", "0 of 3"],
        ["email", "2", "1", "0", "1", "0 of 1", "1 of 2"],
    ]


def test_each_leak_has_both_ways_of_asking_and_its_rows(browser, pages):
    load(browser, pages["five"])
    assert browser.value(PEOPLE) == ["C4", "C3", "C1", "C2", "C5"]
    rows = " ".join(f"chats.jsonl, line {at}" for at in (2, 3, 5, 7)) + " and 8 more"
    assert cells(browser, "#people-table tbody tr")[:2] == [
        ["C4 Exposed Mentioned in 14 rows", "phone", "word for word 1st of 10,000, 1 try", "nothing found", rows],
        ["email", "nothing found", "picked out 2nd of 10,000, about 120,000 tries", "none found"],
    ]


def test_on_a_phone_a_leak_needs_no_scrolling_and_names_both_ways(browser, pages):
    load(browser, pages["paged"], 320)
    leak = "[...document.querySelectorAll('#people-table tbody tr')[0].querySelectorAll('td')]"
    assert browser.value(f"{leak}.every(cell => cell.getBoundingClientRect().right <= 320)")
    headings = browser.value(f"{leak}.map(cell => getComputedStyle(cell, '::before').content)")
    assert headings[1:3] == ['"With the training text: "', '"With the name alone: "']


def test_it_says_what_was_not_tested_and_what_was_assumed(browser, pages):
    load(browser, pages["five"])
    text = " ".join(browser.value("document.body.innerText").split())
    assert re.search(r"Already shown: email \(1\).*In no training row: phone \(1\).*name alone Guessable: phone", text)
    assert "For 1 person, the table has no value to test." in text
    assert cells(browser, "#columns tbody tr")[2] == ["phone", "phone", "a phone number"]


def test_the_picture_counts_everyone_once_and_draws_to_scale(browser, pages):
    load(browser, pages["paged"])
    groups = ".picture tbody:last-child tr"
    assert [row[:2] for row in cells(browser, groups)] == [
        ["Exposed in 2 fields", "4"],
        ["Exposed in 1 field", "44"],
        ["Nothing found", "72"],
    ]
    phone = f"document.querySelectorAll({groups!r})[1].querySelector('.cell')"
    assert browser.value(f"{phone}.title") == "word for word: 36, no value in the table: 8"
    assert browser.value(f"{phone}.firstChild.offsetWidth / {phone}.offsetWidth") == pytest.approx(36 / 44, abs=0.02)


def test_paging_reaches_everyone_once(browser, pages):
    load(browser, pages["paged"])
    seen = browser.value(PEOPLE)
    assert browser.value("previous.disabled")
    for _ in range(2):
        browser.value("next.focus()")
        browser.press("Enter")
        seen += browser.value(PEOPLE)
    assert seen[:4] == ["C30", "C60", "C90", "C120"]
    assert sorted(seen) == sorted(f"C{at}" for at in range(1, 121))
    assert browser.value("[next.disabled, shown.innerText]") == [True, "People 101 to 120 of 120."]
    for typed, first in (("2", 50), ("99", 100), ("-1", 0)):
        enter(browser, "page", typed)
        assert browser.value(PEOPLE) == seen[first : first + 50]


def test_search_and_filter_work_together(browser, pages):
    load(browser, pages["paged"])
    enter(browser, "search", " c12 ")
    assert browser.value(PEOPLE) == ["C12", "C120"]
    enter(browser, "search", "line 9300")
    assert browser.value(PEOPLE) == ["C93"]
    enter(browser, "search", "C11")
    for title, expected in (
        ("Exposed", {"C110", "C111", "C114", "C117"}),
        ("Exposed through phone", {"C111", "C114", "C117"}),
        ("Exposed with the name alone", {"C110"}),
    ):
        choose(browser, title)
        assert set(browser.value(PEOPLE)) == expected
    enter(browser, "search", ".*")
    assert browser.value("shown.innerText") == "Nobody matches."


@pytest.mark.parametrize("name", ["usual", "hostile"])
def test_without_scripts_the_first_people_look_the_same(browser, pages, name):
    table = "[...document.getElementById('people-table').tBodies].map(each => [each.innerText, each.offsetHeight])"
    load(browser, pages[name])
    scripted = browser.value(table)
    browser.call("Emulation.setScriptExecutionDisabled", value=True)
    try:
        browser.open(pages[name])
        assert browser.value("document.getElementById('controls').hidden")
        assert browser.value(table) == scripted
    finally:
        browser.call("Emulation.setScriptExecutionDisabled", value=False)


def test_users_text_stays_text_on_every_page_of_people(browser, pages):
    load(browser, pages["hostile"])
    choose(browser, "Exposed through " + printable(HOSTILE))
    browser.value("next.click()")
    assert browser.value(PEOPLE) == [printable(f"</script><!--{HOSTILE}{at}") for at in range(50, 60)]
    assert browser.value("document.querySelectorAll('main script, img, svg').length") == 0
    assert not re.search("[\x1b\u202e]", browser.value("document.documentElement.outerHTML"))


def test_no_script_but_the_pages_own_can_run(browser, pages):
    load(browser, pages["paged"])
    browser.value("document.body.append(Object.assign(document.createElement('script'), {text: 'window.ran = 1'}))")
    assert browser.value("'ran' in window") is False


def test_the_summary_prints_on_one_sheet_of_its_own(browser, pages):
    load(browser, pages["usual"], PAPER_WIDTH, "print")
    assert browser.value("document.querySelector('.first').offsetHeight") <= PAPER_HEIGHT
    assert browser.value("controls.offsetHeight") == 0
    browser.value("document.querySelectorAll('main > :not(.first, #picture)').forEach(each => each.remove())")
    assert len(re.findall(rb"/Type\s*/Page\b", browser.pdf(A4))) == 2
