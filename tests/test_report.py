import re
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
from helpers import cli

import remnant


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.links = []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.links += [value for name, value in attributes if name in ("src", "href", "xlink:href")]


def test_the_page_is_rebuilt_from_the_result_alone(world, tmp_path):
    world.audit("looks-clean", attacks="none")
    shutil.copy(world.out / "result.json", tmp_path)
    assert cli("report", tmp_path).exit_code == 0
    assert (tmp_path / "report.html").read_text() == (world.out / "report.html").read_text()


def test_the_page_has_every_part_and_names_the_reasons_that_it_does_not_spell_out(world, tmp_path):
    shutil.copy(world.folder / "looks-clean/result.json", tmp_path)
    page, reasons = remnant.report(tmp_path).read_text(), remnant.load_result(tmp_path).reasons
    why = re.search("<h3>Why</h3>(.*?)</ul>", page, re.S)[1]
    assert why.count("<li>") == min(len(reasons), 4) and all(reason.code in why for reason in reasons)
    assert re.findall("<h[12].*?>(.*?)<", page) == [
        *("Refuted", "What was checked", "What was found", "What to do next", "What this does not show"),
        *("Reasons", "Subjects", "Evidence", "Not tested", "Provenance", "Every detail", "Every subject"),
        "Annex for a regulator",
    ]
    assert page.count("<svg") == 1 + len(remnant.load_result(tmp_path).curves) > 1
    assert all(link.startswith(("#", "data:")) for link in Tags(page).links)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "has no result.json"),
        ("{}", "not a result of .remnant audit"),
        ('{"schema_version": 2}', "newer"),
        ('{"schema_version": 1}', "damaged"),
    ],
)
def test_a_result_that_cannot_be_read_is_explained(tmp_path, content, complaint):
    if content:
        (tmp_path / "result.json").write_text(content)
    with pytest.raises(remnant.InputError, match=complaint):
        remnant.report(tmp_path)


@pytest.mark.parametrize("record", ["result.json", "evaluation.json", "comparison.json"])
def test_a_page_of_the_users_own_is_not_replaced(tmp_path, record):
    shutil.copy(Path(__file__).with_name("stored") / "v1" / record, tmp_path)
    (tmp_path / "report.html").write_text("mine")
    assert (cli("report", tmp_path).exit_code, (tmp_path / "report.html").read_text()) == (2, "mine")


def first_page(folder):
    page = remnant.report(folder).read_text()
    return " ".join(re.sub("<.*?>", " ", page[page.index("<section") : page.index("</section>")]).split())


def test_the_first_page_answers_in_plain_words(demo_run, world, tmp_path):
    pages = {
        name: first_page(shutil.copytree(demo_run[0] / name, tmp_path / name))
        for name in ("honest-retrain", "holds-one-person", "erasure")
    }
    assert "Yes, as far as these tests can tell" in pages["honest-retrain"]
    assert (
        "96 details about 12 people" in pages["honest-retrain"]
        and "3 models trained without" in pages["honest-retrain"]
    )
    name = world.rows("left-in")[0].subject
    assert f"Data found: 1 The model still holds data about them. {name} " in pages["holds-one-person"]
    clear = sum(each.status == "clear" for each in remnant.load_result(tmp_path / "holds-one-person").subjects)
    assert clear >= 10 and f"No data found: {clear} " in pages["holds-one-person"]
    limit = remnant.load_result(tmp_path / "honest-retrain").detection_limit
    assert f"{limit.among:,} look-alikes would have been caught" in pages["honest-retrain"]
    assert re.search(r"(?i)phone 1st of \d+(, and written out)? \d+\w\w of \d+ Not found", pages["erasure"])
    for page in pages.values():
        assert not re.search("residual|nats|interval|likelihood|candidate|logit", page, re.I)


def test_without_support_the_first_page_clears_nobody(world):
    result = world.audit("looks-clean", claim="removal", attacks="none")
    assert (result.verdict, {each.status for each in result.subjects}) == ("inconclusive", {"clear"})
    page = first_page(world.out)
    assert "not evidence that the data is gone" in page and "does not show that their data is gone" in page
