"""Training data with any columns: reading it, and writing the kept records back in its own format."""

import json
import tracemalloc
import zipfile
from datetime import date

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from openpyxl.comments import Comment

from remnant.core import limits
from remnant.core import text as text_file
from remnant.core.errors import InputError
from remnant.core.objects import as_rows
from remnant.data.readers import json_rows
from remnant.data.readers.json_rows import Numeral
from remnant.data.training_files import training_records, write_kept

HEADER = ["Ticket ID", "Customer", "Body"]
TICKETS = [["T1", "Voss, Mira", "My card; it is lost, again"], ["T2", "Okoro, Ben", "Two\nlines"], ["T3", "Li", "Hi"]]


def table(rows, mark=","):
    quote = lambda cell: f'"{cell}"' if mark in cell or "\n" in cell else cell  # noqa: E731
    return "".join(mark.join(map(quote, row)) + "\n" for row in rows)


def texts(path):
    return [record.all_text() for record in training_records(path)]


@pytest.mark.parametrize("mark", ",;\t|")
@pytest.mark.parametrize("title", ["", "Tickets\n\n", "Tickets, May 2024\n", "Tickets{0}{0}\n{0}{0}\n"])
def test_any_header_is_found_under_a_title_with_any_separator(tmp_path, mark, title):
    path = tmp_path / "tickets.csv"
    path.write_text(title.format(mark) + table([HEADER, *TICKETS], mark))
    assert texts(path) == TICKETS
    first = next(training_records(path))
    assert {name: first.spelled(name) for name in first.fields} == dict(
        zip(["ticket_id", "customer", "body"], HEADER, strict=True)
    )


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("C17,Mira Voss\nC18,Ben Okoro\n", "no header"),
        ("text\nHello, Mira, how are you\nFine, thanks\n", "line 2: more cells"),
        ("T1,Mira Voss\nticket,customer\nT2,Ben Okoro\n", "line 1: looks like data"),
    ],
)
def test_a_row_of_data_is_never_silently_a_header_or_a_title(tmp_path, text, complaint):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=complaint):
        texts(tmp_path / "a.csv")


def test_a_header_in_another_language_is_a_header_and_gives_no_warning(tmp_path, capsys):
    (tmp_path / "a.csv").write_text("Mitglied;Geburtsort\nBen Okoro;Riga\n")
    assert texts(tmp_path / "a.csv") == [["Ben Okoro", "Riga"]]
    assert not capsys.readouterr().err


def test_columns_that_share_a_name_or_have_none_are_all_kept(tmp_path):
    (tmp_path / "a.csv").write_text(",Phone,phone,prompt\n0,111,222,Hi\n")
    (record,) = training_records(tmp_path / "a.csv")
    assert record.fields == {"column_1": "0", "phone": "111", "phone_2": "222", "prompt": "Hi"}


def test_all_text_reaches_nested_values_keys_and_json_in_strings(tmp_path):
    arguments = json.dumps({"who": "Zoë"})
    (tmp_path / "a.jsonl").write_text(json.dumps({"n": 417, "ok": True, "calls": [{"Mira": arguments}], "x": None}))
    (record,) = training_records(tmp_path / "a.jsonl")
    assert record.all_text() == ["417", arguments, "Zoë", "Mira", "who"]
    assert type(record.fields["n"]) is Numeral


def copy_without(path, *dropped):
    target = path.parent / "out" / path.name
    write_kept(path, lambda index: index not in dropped, target)
    return target


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("dropped", [(), (0,), (1,), (2,), (0, 2), (0, 1, 2)])
def test_kept_lines_are_the_files_own_bytes(tmp_path, encoding, end, dropped):
    lines = {
        "a.jsonl": ("", ['{"who":"Zoë Müller",  "n": 1.50}\n', '{"who": "Ren\\u00e9"}\n', '"a café"\n']),
        "a.csv": ("Tickets\nwho;body\n", ['Zoë Müller;"a café"\n', 'Ben;"two\n""lines"""\n', 'Li;5" wide\n']),
    }
    for name, (head, rows) in lines.items():
        (tmp_path / name).write_bytes((head + "".join(rows)).replace("\n", end).encode(encoding))
        kept = head + "".join(row for at, row in enumerate(rows) if at not in dropped)
        assert copy_without(tmp_path / name, *dropped).read_bytes() == kept.replace("\n", end).encode(encoding)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("shape", [lambda rows: rows, lambda rows: {"version": 2, "data": rows}])
@pytest.mark.parametrize("dropped", [(), (0,), (1,), (2,), (0, 1), (1, 2)])
def test_kept_json_has_the_files_shape(tmp_path, indent, shape, dropped):
    rows = [dict(zip(HEADER, row, strict=True)) for row in TICKETS]
    (tmp_path / "a.json").write_text(json.dumps(shape(rows), indent=indent))
    kept = shape([row for at, row in enumerate(rows) if at not in dropped])
    assert copy_without(tmp_path / "a.json", *dropped).read_text() == json.dumps(kept, indent=indent)


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("wrapped", [False, True])
def test_json_is_the_same_wherever_its_blocks_are_cut(tmp_path, monkeypatch, indent, wrapped):
    rows = [{"n": 10**at, "body": 'a "b" ]}' * at} for at in range(60)]
    shape = lambda rows: {"count": 10**300, "data": rows, "tags": ["x", "y"]} if wrapped else rows  # noqa: E731
    (tmp_path / "a.json").write_text(json.dumps(shape(rows), indent=indent))
    expected = [[*filter(None, map(str, row.values())), *"xy" * wrapped] for row in rows]
    for block in (7, 100, 301):
        for module in (text_file, json_rows):
            monkeypatch.setattr(module, "BLOCK", block)
        assert texts(tmp_path / "a.json") == expected
        kept = copy_without(tmp_path / "a.json", *range(0, 60, 2))
        assert kept.read_text() == json.dumps(shape(rows[1::2]), indent=indent)


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "wrapped.json", "a.csv"])
def test_ten_times_the_rows_take_no_more_memory(tmp_path, monkeypatch, name):
    for module in (text_file, json_rows):
        monkeypatch.setattr(module, "BLOCK", 10_000)
    peaks = []
    for count in (150, 1500):
        rows = [{"id": at, "body": f"{at:0300}"} for at in range(count)]
        forms = {
            "a.jsonl": "\n".join(map(json.dumps, rows)),
            "a.json": json.dumps(rows),
            "wrapped.json": json.dumps({"data": rows}),
            "a.csv": "id,body\n" + "".join("{id},{body}\n".format(**row) for row in rows),
        }
        (tmp_path / name).write_text(forms[name])
        tracemalloc.start()
        copy_without(tmp_path / name, 0)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    # Holding the further rows would take 400,000 bytes at least.
    assert peaks[1] - peaks[0] < 100_000


@pytest.mark.parametrize("block", [1, 7, 1000])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'Tickets\r\nid,body\r\n1,"a\r\n""b""\r\n"\r\n,\r\n\r\n2,c\r\n3,d'),
        ("a.json", json.dumps({"data": [{"id": at, "body": {"a": '"}{\\'}} for at in range(3)]})),
        ("a.jsonl", '{"body": "\\"{", "more": {}}\n' * 3),
    ],
)
def test_too_many_rows_are_refused_before_the_first_is_made(tmp_path, monkeypatch, block, name, text):
    (tmp_path / name).write_text(text, newline="")
    blocks = lambda _: (text[at : at + block] for at in range(0, len(text), block))  # noqa: E731
    monkeypatch.setattr(text_file.TextFile, "blocks", blocks)
    monkeypatch.setattr(limits, "MOST_ROWS", 3)
    assert len(texts(tmp_path / name)) == 3
    monkeypatch.setattr(limits, "MOST_ROWS", 2)
    with pytest.raises(InputError, match="limit of 2 rows"):
        next(training_records(tmp_path / name))


def test_kept_parquet_has_the_schema_and_no_trace_of_a_dropped_category(tmp_path):
    names = pyarrow.array(["Mira Voss", None, "Ben Okoro", "Li"]).dictionary_encode()
    turns = [[{"role": "user", "content": "Lupus"}], None, [], [{"role": "user", "content": "Hi"}]]
    whole = pyarrow.table({"who": names, "n": pyarrow.array([1, None, 2, 3], pyarrow.int16()), "messages": turns})
    pyarrow.parquet.write_table(whole.replace_schema_metadata({"made": "here"}), tmp_path / "a.parquet")
    # The empty second row is no record.
    kept = pyarrow.parquet.read_table(copy_without(tmp_path / "a.parquet", 0, 2))
    assert kept.schema.equals(pyarrow.parquet.read_schema(tmp_path / "a.parquet"), check_metadata=True)
    assert kept.to_pylist() == whole.to_pylist()[1:3]
    assert kept["who"].chunk(0).dictionary.to_pylist() == ["Ben Okoro"]


def test_a_kept_workbook_holds_the_dropped_row_in_none_of_its_parts(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Tickets"], ["Customer", "Code", "Team"], ["Mira Voss", 11, "North"], ["Ben Okoro", 70]]:
        book.active.append(row)
    book.active["B4"].number_format = "0000"
    book.active["A4"].comment = Comment("Married to Mira Voss", "Ann")
    book.active.merge_cells("C3:C4")
    book.create_sheet("Mira Voss").append(["Call Mira Voss"])
    book.properties.title = "Mira Voss"
    book.save(tmp_path / "a.xlsx")
    target = copy_without(tmp_path / "a.xlsx", 0)
    assert texts(target) == [["Ben Okoro", "0070", "North"]]
    with zipfile.ZipFile(target) as archive:
        assert not [name for name in archive.namelist() if b"Mira" in archive.read(name)]
    first = target.read_bytes()
    assert copy_without(tmp_path / "a.xlsx", 0).read_bytes() == first


def test_rows_in_memory_are_kept_as_json_lines(tmp_path):
    rows = as_rows("rows", [{"who": "Mira"}, {}, {"who": "Zoë", "born": date(1984, 3, 2), "n": 1}])
    write_kept(rows, lambda index: index == 1, tmp_path / "a.jsonl")
    assert (tmp_path / "a.jsonl").read_text() == '{}\n{"who": "Zoë", "born": "1984-03-02", "n": 1}\n'


def test_a_mixed_folder_keeps_no_file_or_folder_that_is_named_after_dropped_records(tmp_path):
    files = {
        "Mira Voss/a.jsonl": '{"body": "Lupus"}\n',
        "Mira Voss/notes/b.txt": "She has lupus.",
        "c.eml": "From: ben@example.com\n\nHello\n",
        "shards/0.csv": "who,body\nBen,Hi\nMira,Ho\n",
        "shards/1.txt": "who\tbody\nMira\tHu\nLi\tHe\n",
    }
    for name, text in files.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "in" / name).write_text(text)
    hers = [at for at, record in enumerate(texts(tmp_path / "in")) if "Mira" in " ".join(record)]
    assert hers == [0, 1, 4, 5]
    # An earlier copy kept everything.
    copy_without(tmp_path / "in")
    target = copy_without(tmp_path / "in", *hers)
    assert {path.relative_to(target).as_posix(): path.is_file() and path.read_text() for path in target.rglob("*")} == {
        "c.eml": files["c.eml"],
        "shards": False,
        "shards/0.csv": "who,body\nBen,Hi\n",
        "shards/1.txt": "who\tbody\nLi\tHe\n",
    }


def test_a_copy_is_never_written_over_its_source(tmp_path):
    (tmp_path / "a.txt").write_text("A letter.")
    for path in (tmp_path, tmp_path / "a.txt"):
        with pytest.raises(InputError, match="over it or into it"):
            write_kept(path, lambda _: False, tmp_path / "a.txt")
    assert (tmp_path / "a.txt").read_text() == "A letter."
    assert not copy_without(tmp_path / "a.txt", 0).exists()
