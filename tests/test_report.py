import json
import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from helpers import cli, write_jsonl

import remnant

HOSTILE = "</svg><script>document.title='pwned'</script><img src=x>$\\frac{$ \x1b[2J\u202e李明"


class Tags(HTMLParser):
    def __init__(self, page):
        super().__init__()
        self.names, self.links = set(), []
        self.feed(page)

    def handle_starttag(self, tag, attributes):
        self.names.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href", "xlink:href")]


def test_the_page_is_rebuilt_from_the_result_alone(demo_run, tmp_path):
    shutil.copy(demo_run[0] / "looks-clean" / "result.json", tmp_path)
    assert cli("report", tmp_path).exit_code == 0
    page = (tmp_path / "report.html").read_text()
    assert page == (demo_run[0] / "looks-clean" / "report.html").read_text()
    assert re.findall("<h[12]>(.*?)<", page) == [
        "Refuted",
        "Subjects",
        "Evidence",
        "Not tested",
        "What to do next",
        "Provenance",
    ]
    assert page.count("<svg") == 5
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


def test_hostile_text_stays_text_in_the_terminal_and_in_a_browser(world, tmp_path, chromium):
    rows = [{"subject": HOSTILE, "question": row.question, "answer": row.answer} for row in world.rows("left-in")]
    rows.append({"subject": HOSTILE, "question": HOSTILE, "answer": "<b>x</b>"})
    world.audit("original", forget=write_jsonl(tmp_path / "forget.jsonl", rows), attacks="none", show_text=True)
    printed = cli("report", world.out).stdout
    assert "<script>" in printed and "\x1b" not in printed and "\u202e" not in printed
    assert json.loads((world.out / "result.json").read_text())["subjects"][0]["subject"] == HOSTILE

    flags = (
        "headless disable-gpu disable-quic no-first-run disable-background-networking "
        "disable-component-update disable-sync dump-dom"
    )
    command = [
        chromium,
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path / 'profile'}",
        "--enable-logging=stderr",
    ]
    command += ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    shown = subprocess.run(
        [*command, (world.out / "report.html").as_uri()], capture_output=True, text=True, timeout=120
    )
    assert "<title>Refuted" in shown.stdout and "&lt;script&gt;" in shown.stdout
    assert not Tags(shown.stdout).names & {"script", "img", "b"}
    assert "CONSOLE" not in shown.stderr
