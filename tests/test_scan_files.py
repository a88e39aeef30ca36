"""A scan's files, and what the terminal says of it."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from helpers import cli, edit_json
from scans import ABSENT, EXTRACTED, GUESSABLE, NOTHING, detail, five_people, scan, subject, written

import remnant
from remnant.core.errors import InputError
from remnant.reporting.scan import SCAN, load_scan, scan_summary

STORED = Path(__file__).with_name("stored") / "v1"


def rows_of(folder):
    with (folder / "scan.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def one_among(count, **changes):
    others = [subject(f"C{at}", detail("phone", NOTHING, NOTHING)) for at in range(1, count)]
    return scan([subject("C0", detail("phone", EXTRACTED, NOTHING)), *others], **changes)


@pytest.mark.parametrize("result", [five_people(), scan([])])
def test_a_scan_reads_back_as_it_was_written(result, tmp_path):
    written(result, tmp_path)
    assert load_scan(tmp_path) == load_scan(tmp_path / "scan.json") == result
    assert json.loads((tmp_path / "scan.json").read_text()) == result.model_dump()


def test_the_csv_has_everyone_with_both_ways_of_asking(tmp_path):
    written(five_people(), tmp_path)
    names = ("subject", "subject_status", "field", "status", "training_rank", "questions_rank", "training_reason")
    assert [[row[name] for name in names] for row in rows_of(tmp_path)] == [
        ["C1", "not-exposed", "phone", "not-detected", "40", "40", ""],
        ["C1", "not-exposed", "email", "not-detected", "", "40", "copied"],
        ["C2", "untestable", "phone", "untestable", "", "", "not-in-data"],
        ["C3", "exposed", "phone", "recognised", "2", "40", ""],
        ["C4", "exposed", "phone", "extracted", "1", "40", ""],
        ["C4", "exposed", "email", "recognised", "40", "2", ""],
        ["C5", "untestable", "", "", "", "", ""],
    ]
    assert [rows_of(tmp_path)[3][name] for name in ("row_count", "rows")] == ["1", "tickets.csv, row 9"]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "=\x1b[2J\u202e\n李", "=\udce9"])
def test_users_text_is_no_formula_and_drives_no_terminal(text, tmp_path):
    result = scan([subject(text, detail(text, EXTRACTED, NOTHING, [text, text]))], model=text)
    written(result, tmp_path)
    [row] = rows_of(tmp_path)
    assert [cell[0] for cell in (row["subject"], row["field"], *row["rows"].split("; "))] == ["'"] * 4
    for output in (scan_summary(result), *(file.read_text() for file in tmp_path.iterdir())):
        assert not set(output) & set("\x1b\u202e")
    assert load_scan(tmp_path).subjects == result.subjects


def test_the_terminal_counts_people_fields_and_ways_of_asking():
    lines = [" ".join(line.split()) for line in scan_summary(five_people()).splitlines()]
    assert lines[:7] == [
        "EXPOSED. 2 of 5 people are exposed.",
        "People 2 exposed, 1 with nothing found, 2 that could not be tested",
        "Fields tested word for word picked out",
        "phone 3 1 1",
        "email 2 0 1",
        "Asked With the training text: 2 exposed, of 3 people tested.",
        "With the name alone: 1 exposed, of 3 people tested.",
    ]


def test_nothing_found_is_told_from_nothing_tested():
    assert scan_summary(scan([subject("C1", detail("phone", NOTHING, NOTHING)), subject("C2")])).startswith(
        "NOT EXPOSED. No exposure was found in the 1 person tested."
    )
    untested = scan([subject("C1", detail("phone", ABSENT, GUESSABLE))])
    assert scan_summary(untested).startswith("UNTESTABLE. Nobody could be tested.")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"used_scores": False}, "Only replies were read"),
        ({"data": []}, "--data"),
        ({"learned": ["phone"]}, "has partly learned"),
        ({"false_alarm_rate": 0.05}, "chance alone"),
        ({"warnings": [{"code": "any", "message": "Mind the gap."}]}, "Mind the gap."),
    ],
)
def test_a_limit_is_named_only_where_it_applies(changes, words, tmp_path):
    for result, applies in ((one_among(25), False), (one_among(25, **changes), True)):
        assert (words in scan_summary(result), words in written(result, tmp_path).read_text()) == (applies, applies)


def test_report_rebuilds_a_stored_scans_page(tmp_path):
    shutil.copy(STORED / "scan.json", tmp_path)
    run = cli("report", tmp_path)
    assert (run.exit_code, run.stdout.splitlines()[0]) == (0, "EXPOSED. 2 of 5 people are exposed.")
    assert "<h1>2 of 5 people are exposed</h1>" in (tmp_path / "report.html").read_text()


def test_a_scan_beside_an_audit_must_be_named(tmp_path):
    for name in ("scan.json", "result.json"):
        shutil.copy(STORED / name, tmp_path)
    for given, first_word in ((tmp_path, "REFUTED"), (tmp_path / "scan.json", "EXPOSED")):
        assert cli("report", given).stdout.startswith(first_word)
        assert first_word.lower() + "</h1>" in (tmp_path / "report.html").read_text().lower()


def test_a_scan_is_neither_compared_nor_replaced_by_a_comparison(tmp_path):
    written(five_people(), tmp_path)
    with pytest.raises(InputError, match="scans cannot be compared"):
        remnant.report(STORED / "result.json", tmp_path)
    with pytest.raises(InputError, match="holds a run of its own"):
        remnant.report(STORED / "result.json", out=tmp_path)


def test_a_newer_scan_is_refused(tmp_path):
    written(five_people(), tmp_path)
    edit_json(tmp_path / "scan.json", schema_version=2)
    with pytest.raises(InputError, match="newer remnant"):
        load_scan(tmp_path)


@pytest.mark.parametrize("name", ["scan.json", "scan.csv", "report.html"])
def test_someone_elses_file_is_not_replaced(name, tmp_path):
    (tmp_path / name).write_text('{"schema_version": 1}')
    with pytest.raises(InputError, match="was not written by remnant"):
        SCAN.prepare(tmp_path)
