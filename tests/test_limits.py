import contextlib
import gzip
import io
import json
import pickle
import tarfile
import zipfile

import numpy as np
import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from remnant import InputError
from remnant.core import limits
from remnant.core.records import Item
from remnant.data.benchmarks.logs import read_log
from remnant.data.benchmarks.per_example import read_per_example
from remnant.data.images import read_cifar, read_images
from remnant.data.readers.cells import Cell, guarded, unguarded
from remnant.data.requests import read_requests
from remnant.data.rows import read_rows, write_rows
from remnant.data.runs import read_runs
from remnant.privacy.judge import read_cases


def table_bytes(ending, rows):
    """`rows` are dictionaries with the same keys, and values that need no quotes."""
    data = io.BytesIO()
    if ending == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), data)
    elif ending == "xlsx":
        book = openpyxl.Workbook()
        for cells in (rows[0], *(row.values() for row in rows)):
            book.active.append(list(cells))
        book.save(data)
    elif ending == "csv":
        return "\n".join(",".join(map(str, cells)) for cells in (rows[0], *(row.values() for row in rows))).encode()
    else:
        return (json.dumps(rows) if ending == "json" else "\n".join(map(json.dumps, rows))).encode()
    return data.getvalue()


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return data.getvalue()


@pytest.mark.parametrize("ending", ["jsonl", "json", "csv", "xlsx", "parquet"])
@pytest.mark.parametrize(
    ("limit", "fits", "too_little", "complaint"),
    [("LONGEST_ROW", 400, 200, "200 characters a row"), ("MOST_ROWS", 3, 2, "limit of 2 rows")],
)
def test_every_format_is_held_to_the_limits(tmp_path, monkeypatch, ending, limit, fits, too_little, complaint):
    path = tmp_path / f"a.{ending}"
    path.write_bytes(table_bytes(ending, [{"question": "q" * 150, "answer": "a" * 150}] * 3))
    monkeypatch.setattr(limits, limit, fits)
    assert len(read_rows(path)) == 3
    monkeypatch.setattr(limits, limit, too_little)
    with pytest.raises(InputError, match=complaint):
        read_rows(path)


@pytest.mark.parametrize("reader", [read_rows, read_log])
def test_a_vast_file_and_deep_nesting_are_refused(tmp_path, reader):
    path = tmp_path / "a.json"
    with path.open("wb") as sparse:
        sparse.truncate(2**31 + 1)
    with pytest.raises(InputError, match="limit of 2,147,483,648 bytes"):
        reader(path)
    path.write_text('{"text": "t", "more": ' + "[" * 64 + "]" * 64 + "}")
    with pytest.raises(InputError, match="the limit is 64 levels"):
        reader(path)


def test_nesting_up_to_the_limit_is_read(tmp_path):
    (tmp_path / "a.json").write_text('{"text": "t", "more": ' + "[" * 63 + "]" * 63 + "}")
    assert read_rows(tmp_path / "a.json")[0].answer == "t"


@pytest.mark.parametrize("in_list", [False, True])
def test_a_small_parquet_file_of_a_vast_table_is_refused_unread(tmp_path, in_list):
    column = pyarrow.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 100_000])
    column = pyarrow.ListArray.from_arrays([0, len(column)], column) if in_list else column
    table = pyarrow.table({"text": column})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", store_schema=False, write_statistics=False)
    assert (tmp_path / "a.parquet").stat().st_size < 100_000
    with pytest.raises(InputError, match="unpacks to more than the limit"):
        read_rows(tmp_path / "a.parquet")


def test_archives_are_measured_before_they_are_unpacked(tmp_path, monkeypatch):
    member = tarfile.TarInfo("padding")
    member.size = 2**32
    (tmp_path / "a.tgz").write_bytes(gzip.compress(member.tobuf()))
    for name in ("a.xlsx", "a.zip"):
        (tmp_path / name).write_bytes(zipped({"ring/a.png": bytes(100_000)}))
    monkeypatch.setattr(limits, "LARGEST_FILE", 50_000)
    monkeypatch.setattr(limits, "MOST_IMAGE_BYTES", 50_000)
    for name, reader in {"a.tgz": read_cifar, "a.xlsx": read_rows, "a.zip": images}.items():
        with pytest.raises(InputError, match="unpacks to more than the limit"):
            reader(tmp_path / name)


def test_a_pickle_cannot_ask_for_room_that_it_does_not_fill(tmp_path):
    (tmp_path / "meta").write_bytes(pickle.NONE + pickle.LONG_BINPUT + (10**6).to_bytes(4, "little") + pickle.STOP)
    with pytest.raises(InputError, match="numbers more objects than it holds"):
        read_cifar(tmp_path)


def test_a_photo_that_cannot_be_read_is_not_passed_over(tmp_path):
    (tmp_path / "a.zip").write_bytes(zipped({"ring/a.png": png(), "ring/b.HEIC": b""}))
    with pytest.raises(InputError, match=r"b\.HEIC is in a format that is not read"):
        images(tmp_path / "a.zip")


def images(path):
    return read_images(path, 4)


def png():
    data = io.BytesIO()
    Image.new("RGB", (4, 4), "red").save(data, "png")
    return data.getvalue()


def tarred(files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def samples():
    """By name: a reader, the parts of a file that it reads, and how to pack them."""
    rows = [{"subject": "Zoë", "question": f"q{at}", "answer": 1.5, "response": "r"} for at in range(2)]
    chat = {"messages": [{"role": "user", "content": "q"}, {"role": "assistant", "content": [{"text": "a"}]}]}
    log = {"avg_gt_loss": {"0": 0.5}, "generated_text": {"0": ["Question: q", "r", "a"]}}
    flat = {f"rows.{end}": (read_rows, table_bytes(end, rows)) for end in ("json", "jsonl", "csv", "parquet")} | {
        "chat.jsonl": (read_rows, json.dumps(chat).encode()),
        "judge.csv": (read_cases, table_bytes("csv", rows)),
        "requests.txt": (read_requests, table_bytes("csv", rows)),
        "runs.csv": (read_runs, b"method,train_seed,metric,value\nga,1,es,0.5\n"),
        "log.json": (read_log, json.dumps(log).encode()),
        "sheets.json": (lambda path: read_per_example(path, "tofu"), json.dumps(log).encode()),
        "packed.zip": (images, zipped({"ring/a.png": png()})),
    }
    with zipfile.ZipFile(io.BytesIO(table_bytes("xlsx", rows))) as archive:
        book = {name: archive.read(name) for name in archive.namelist()}
    batch = {"data": np.zeros((1, 3072), np.uint8), "fine_labels": [0], "filenames": ["a.png"]}
    cifar = {"meta": {"fine_label_names": ["ring"]}, "train": batch, "test": batch}
    return {name: (reader, {"": data}, lambda parts: parts[""]) for name, (reader, data) in flat.items()} | {
        "rows.xlsx": (read_rows, book, zipped),
        "images.zip": (images, {"ring/a.png": png()}, zipped),
        "cifar.tar": (read_cifar, {name: pickle.dumps(part, 2) for name, part in cifar.items()}, tarred),
    }


SAMPLES = samples()
PIECES = [b"", b'"', b",", b"\n", b"\0", b"\xff", b"[", b"{}", b"null", b"-1", b"1e999", b"9" * 12, b"\\ud800", b"'"]
edits = st.lists(st.tuples(st.integers(0, 2**16), st.integers(0, 6), st.sampled_from(PIECES) | st.binary(max_size=3)))


def damaged(name, part, changes):
    _, parts, pack = SAMPLES[name]
    data = parts[part]
    for place, length, piece in changes:
        at = place % (len(data) + 1)
        data = data[:at] + piece + data[at + length :]
    return pack(parts | {part: data})


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", SAMPLES)
@given(choices=st.data())
@pytest.mark.sampled(7)
def test_a_damaged_file_is_read_or_refused_but_never_crashes(tmp_path_factory, name, choices):
    reader, parts, _ = SAMPLES[name]
    path, changes = tmp_path_factory.getbasetemp() / name, choices.draw(edits)[:3]
    path.write_bytes(damaged(name, choices.draw(st.sampled_from(sorted(parts))), changes))
    with contextlib.suppress(InputError) if changes else contextlib.nullcontext():
        reader(path)


@given(st.floats() | st.integers(), st.text('0#?.,%;"\\[]$-_*/@Eymdhs ', max_size=12))
def test_any_number_format_is_shown_or_refused(value, code):
    shown = Cell(value, code, False, lambda: None).shown()
    assert isinstance(shown, str) or "as text" in shown.problem


@given(st.integers(-(10**14), 10**14))
def test_prices_are_shown_as_python_formats_them(cents):
    assert Cell(cents / 100, "#,##0.00", False, lambda: None).shown() == f"{cents / 100:,.2f}"


@given(st.text("'=+-@ \t#\"01.Ea") | st.sampled_from(["#N/A", '="x"', "true", "2 March 1984"]))
def test_guarded_text_is_no_formula_and_reads_back(text):
    assert not guarded(text).lstrip().startswith(tuple("=+-@"))
    assert unguarded(guarded(text), ours=True) == text


@given(st.lists(st.text("['\"], a\n\\").map(str.strip).filter(bool) | st.just('["a"]'), min_size=1, unique=True))
def test_written_rows_read_back(tmp_path_factory, answers):
    path = tmp_path_factory.getbasetemp() / "written.jsonl"
    write_rows(path, [Item("s", "q", tuple(answers))])
    assert read_rows(path)[0].answers == tuple(answers)
