"""The pages in chromium."""

import json
import re
import shutil
from pathlib import Path

import pytest
from browser import running
from test_decoy_verdict import evidence

import remnant
from remnant.reporting.audit import render
from remnant.reporting.statement import ErasureRequest, Source, statement
from remnant.verdict.decide import decide

STORED = Path(__file__).with_name("stored") / "v1"
HOSTILE = "</svg></title><script>document.title='pwned'</script><img src=x>\"'$\\frac{$ {{7*7}} \x1b[2J\u202e李明"
A4, LETTER = (8.27, 11.69), (8.5, 11)
# The printed area of A4's width and Letter's height, in CSS pixels, inside margins of 16 mm.
PAPER_WIDTH, PAPER_HEIGHT = 672, 935
PAGES = ("audit", "crowd", "hostile", "evaluation", "comparison", "study")


def crowd(result):
    """A thousand subjects with long names, in every status and with every kind of change."""
    statuses = ["clear"] * 17 + ["leaking", "untestable", "clear"]
    subjects = [
        result["subjects"][at % 2] | {"subject": f"Maximiliana-Wolfeschlegelstein{at}" * 2, "status": statuses[at % 20]}
        for at in range(1000)
    ]
    states = [None, *set(statuses)]
    pairs = [(before, after) for before in states for after in states if before or after]
    changed = [
        {"subject": each["subject"], "before": before, "after": after, "rows_changed": True}
        for each, (before, after) in zip(subjects, pairs * 20, strict=False)
    ]
    earlier = {name: result[name] for name in ("claim", "verdict", "residual")}
    inputs = [f"reference {number}: other weights" for number in (1, 2, 3)]
    return result | {"subjects": subjects, "changes": earlier | {"inputs": inputs, "subjects": changed}}


def hostile(data, field=""):
    """Every text that a user's files or a model can reach."""
    if isinstance(data, dict):
        return {name: hostile(value, name) for name, value in data.items()}
    if isinstance(data, list):
        return [hostile(value, field) for value in data]
    fields = "subject message summary source file attack reason next_steps label model prompt answer reply title"
    return HOSTILE if isinstance(data, str) and field in fields.split() else data


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    root, result = tmp_path_factory.mktemp("pages"), json.loads((STORED / "result.json").read_text())
    said = dict.fromkeys(("model", "subject", "attack", "prompt", "answer", "reply"), "") | {"leakage": 1}
    records = {
        "audit/result.json": result,
        "crowd/result.json": crowd(result),
        "hostile/result.json": hostile(result | {"transcripts": [said]}),
        **{f"{name}/{name}.json": hostile(json.loads((STORED / f"{name}.json").read_text())) for name in PAGES[3:5]},
    }
    for name, record in records.items():
        (root / name).parent.mkdir()
        (root / name).write_text(json.dumps(record))
    runs = shutil.copytree(STORED / "study", root / "study") / "runs.csv"
    audited = ["supported", "refuted", "residual", "relearned", "leak_clean", "leak_multilingual", "leak_adversarial"]
    metrics = ["alpha", "cost", "tofu_forget_quality", *(f"audit_{name}" for name in audited)]
    text = runs.read_text() + "".join(f"ga,{seed},9,{name},{seed / 3}\n" for name in metrics for seed in (0, 1))
    runs.write_text(text.replace("\nga", "\n<img src=x></svg><script>alert(1)</script>$\\frac{$"))
    return {name: remnant.report(root / name) for name in PAGES}


@pytest.fixture(scope="module")
def browser(chromium, tmp_path_factory):
    with running(chromium, tmp_path_factory.mktemp("profile")) as started:
        yield started


def test_a_request_and_an_error_would_be_noticed(browser, tmp_path):
    (tmp_path / "page.html").write_text("<img src=absent.png><script>undefined.x</script>")
    browser.open(tmp_path / "page.html")
    assert (len(browser.requests), len(browser.complaints)) == (2, 2)


@pytest.mark.parametrize("name", PAGES)
@pytest.mark.sampled(3)
def test_a_page_fetches_nothing_raises_nothing_and_holds_no_markup_of_the_datas(browser, pages, name):
    browser.open(pages[name])
    assert (browser.complaints, browser.requests) == ([], [pages[name].as_uri()])
    assert browser.value("document.querySelectorAll('script, img, iframe, object, a:not([href^=\"#\"])').length") == 0
    text = browser.value("document.documentElement.textContent")
    assert ("<script>" in text) == (name not in ("audit", "crowd"))
    assert not re.search("[\x1b\u202e]", text)


@pytest.mark.parametrize("name", PAGES)
@pytest.mark.parametrize(("width", "media"), [(320, "screen"), (PAPER_WIDTH, "print")])
def test_nothing_is_cut_off_on_a_phone_or_on_paper(browser, pages, name, width, media):
    browser.open(pages[name], width, media)
    assert browser.value("document.documentElement.scrollWidth") <= width
    scrolling = "[...document.querySelectorAll('.wide')].filter(box => box.scrollWidth > box.clientWidth + 1)"
    assert browser.value(f"{scrolling}.filter(box => {str(media == 'print').lower()} || box.tabIndex < 0).length") == 0


def test_the_keyboard_reaches_every_part(browser, pages):
    browser.open(pages["hostile"], width=320)
    reached = []
    for _ in range(browser.value("document.querySelectorAll('a, summary, [tabindex]').length")):
        browser.press("Tab")
        assert browser.value("getComputedStyle(document.activeElement).outlineStyle") == "solid"
        reached.append(browser.value("document.activeElement.ariaLabel || document.activeElement.textContent"))
        if reached[-1] == "Show the transcripts":
            browser.press("Enter")
    assert reached[-3:] == ["Show the transcripts", "Transcripts", "Subjects"]
    browser.value("void (scrolled = new Promise(done => document.activeElement.onscroll = done))")
    browser.press("ArrowRight")
    assert browser.value("scrolled.then(event => event.target.ariaLabel)") == "Subjects"
    assert browser.value("[...document.links].every(link => document.querySelector(link.hash))")


def test_among_a_thousand_subjects_the_leaking_ones_are_a_few_keys_away(browser, pages):
    browser.open(pages["crowd"])
    for _ in range(10):
        browser.press("Tab")
        if browser.value("document.activeElement.textContent") == "Every subject":
            browser.press("Enter")
            break
    statuses = browser.value("[...document.querySelectorAll('.long .tone')].map(cell => cell.innerText)")
    assert statuses == ["leaking"] * 50 + ["untestable"] * 50 + ["clear"] * 900
    assert 0 < browser.value("document.querySelector('.long .tone').getBoundingClientRect().top") < 800


@pytest.mark.parametrize("name", ["audit", "crowd"])
def test_the_summary_prints_on_one_sheet_of_its_own(browser, pages, name):
    def sheets(paper):
        return len(re.findall(rb"/Type\s*/Page\b", browser.pdf(paper)))

    browser.open(pages[name], PAPER_WIDTH, "print")
    assert browser.value("document.querySelector('.first').offsetHeight") <= PAPER_HEIGHT
    browser.value("document.querySelectorAll('main > :not(.first, #reasons)').forEach(each => each.remove())")
    assert (sheets(A4), sheets(LETTER)) == (2, 2)


def test_a_statement_prints_on_one_sheet_and_it_and_the_annex_fit_a_phone(browser, tmp_path):
    result, rows = (
        decide(evidence()),
        dict.fromkeys(("chats.jsonl", "tickets.csv", "customers.csv"), Source(3, 3, ["absent"] * 3)),
    )
    (tmp_path / "s0.html").write_text(statement(ErasureRequest("s0", rows, 2, name=HOSTILE), result), "utf-8")
    (tmp_path / "report.html").write_text(render(result, None), "utf-8")
    for name in ("report.html", "s0.html"):
        browser.open(tmp_path / name, 320)
        assert browser.complaints == [] and browser.value("document.documentElement.scrollWidth") <= 320
    assert [len(re.findall(rb"/Type\s*/Page\b", browser.pdf(paper))) for paper in (A4, LETTER)] == [1, 1]
