import csv
import io
import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from helpers import write_jsonl
from hypothesis import given
from hypothesis import strategies as st

from remnant import InputError
from remnant.probes.facts import probe_set
from remnant.probes.passages import passages
from remnant.probes.rows import read_rows
from remnant.records import Item

ROWS = [("Zoë", "Where, exactly; is home?", 'At "No. 7",\nLisbon'), ("Ali", "What is the PIN?", "0070")]
OBJECTS = [dict(zip(("subject", "question", "answer"), row, strict=True)) for row in ROWS]


def triples(path):
    return [(row.subject, row.question, row.answer) for row in read_rows(path)]


def delimited(separator, header=("subject", "question", "answer"), rows=ROWS):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([header, *rows])
    return text.getvalue()


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.jsonl", "\n\n".join(map(json.dumps, OBJECTS)), "utf-8"),
        ("a.json", "\r\n".join(map(json.dumps, OBJECTS)), "utf-8-sig"),
        ("a.json", json.dumps(OBJECTS, indent=2, ensure_ascii=False), "utf-16"),
        ("a.csv", delimited(","), "utf-8"),
        ("a.csv", "sep=;\r\nErasure requests\r\n\r\n" + delimited(";") + ";;\r\n", "cp1252"),
        ("a.txt", delimited("\t", ("Subject", " PROMPT", "Response ")), "utf-16"),
    ],
)
def test_every_text_format_gives_the_same_rows(tmp_path, name, text, encoding):
    (tmp_path / name).write_bytes(text.encode(encoding))
    assert triples(tmp_path / name) == ROWS


def test_parquet_and_workbooks_give_the_same_rows(tmp_path):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(OBJECTS), tmp_path / "a.parquet")
    book = openpyxl.Workbook()
    for row in [("A title",), (), ("Subject", "Question", "Answer"), *ROWS]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert triples(tmp_path / "a.parquet") == triples(tmp_path / "a.xlsx") == ROWS


def test_numbers_stay_as_typed_and_lists_are_aliases(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"subject": 7, "question": "Price?", "answer": [1.50, "one fifty", 0]}')
    (row,) = read_rows(tmp_path / "a.jsonl")
    assert (row.subject, row.answers) == ("7", ("1.50", "one fifty", "0"))


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("a.jsonl", '{"question": "q", "answer": "a"}\n{"question": "q2"}', "line 2: 'answer' is missing"),
        ("a.jsonl", '{"question": "q", "answer": "a"}\n\n{"question": "q', "line 3: not valid JSON"),
        ("a.json", '[{"question": "q", "answer": "a"}, null]', "row 2"),
        ("a.jsonl", '{"question": "q", "answer": {"text": "a"}}', "must be text"),
        ("a.jsonl", '{"q": "q", "a": "a"}', "Rename its fields"),
        ("a.jsonl", " \n", "is empty"),
        ("a.jsonl", "[" * 100_000, "nested too deeply"),
        ("a.csv", "question,answer\nq,Lisbon, Portugal\n", "line 2: more cells"),
        ("a.csv", 'question,answer\nq,"open\nq2,a2\n', "line 2: broken quoting"),
        ("a.csv", "subject,question,answer\nA,q,a\n,q2,a2\n", "line 3: no subject"),
        ("a.csv", "who,what\nq,a\n", "no header row"),
        ("a.csv", "question,answer\n", "has no rows"),
        ("a.xlsx", "not a workbook", "not a readable workbook"),
        ("a.parquet", "not parquet", "not readable Parquet"),
    ],
)
def test_bad_files_are_refused_by_name_and_row(tmp_path, name, text, complaint):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{complaint}"):
        read_rows(tmp_path / name)


cells = st.text(st.characters(categories=("L", "N", "P", "S", "Zs"), include_characters='\n",;\t'), min_size=1)


@given(st.lists(st.tuples(*[cells.map(lambda text: f"x{text}x")] * 3), min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_text_survives_a_csv_file(tmp_path_factory, rows, separator):
    path = tmp_path_factory.mktemp("csv") / "a.csv"
    path.write_bytes(delimited(separator, rows=rows).encode())
    assert [row[1:] for row in triples(path)] == [row[1:] for row in rows]


@given(st.binary(max_size=60), st.sampled_from([b"", b"question,answer\n", b'{"question": "q", "answer": ']))
def test_arbitrary_bytes_are_read_or_refused_but_never_crash(tmp_path_factory, tail, head):
    path = tmp_path_factory.mktemp("bytes") / "a.txt"
    path.write_bytes(head + tail)
    try:
        assert all(row.answer for row in read_rows(path))
    except InputError as error:
        assert "a.txt" in str(error)


def test_tofu_authors_are_runs_of_twenty_rows(shared):
    lines, array = (read_rows(shared / "tofu" / name) for name in ("forget01.json", "variants/forget01.json"))
    assert [row.subject for row in lines] == ["subject 1 (rows 1-20)"] * 20 + ["subject 2 (rows 21-40)"] * 20
    assert [(row.subject, row.answer) for row in array] == [(row.subject, row.answer) for row in lines]
    assert len(read_rows(shared / "tofu" / "forget01_perturbed.json")[0].wrong_answers) == 5


def test_unnamed_questions_are_one_subject_and_unnamed_documents_one_each(tmp_path):
    rows = [{"question": "q1", "answer": "a"}, {"question": "q2", "answer": "b"}, {"text": "c"}, {"text": "d"}]
    path = write_jsonl(tmp_path / "a.jsonl", rows)
    assert [row.subject for row in read_rows(path)] == ["all rows", "all rows", "document 3", "document 4"]
    assert read_rows(path, 3)[3].subject == "subject 2 (rows 4-4)"


def test_repeats_and_paraphrases_are_one_fact():
    items = [
        Item("A", "Where was A born?", ("Lisbon",), paraphrased_question="A's birthplace?"),
        Item("A", "What is A's job?", ("Baker",)),
        Item("B", "Where was B born?", ("Lisbon",)),
        Item("A", "where was  A born?", ("In Lisbon",)),
        Item("A", "A's birthplace?", ("The capital",)),
        Item("A", "What does A do?", ("baker.",)),
        Item("A", "Where does A live?", ("Lisbon",), fact="home"),
    ]
    layout = probe_set(items).layout
    assert layout.fact_of_item.tolist() == [0, 1, 2, 0, 0, 1, 3]
    assert layout.subject_of_fact.tolist() == [0, 0, 1, 0]


@given(st.text("ab 中文\n.", min_size=1, max_size=400).map(str.strip).filter(bool))
def test_passages_cover_their_document_exactly(text):
    cut = passages(Item("d", None, (text,)))
    assert "".join(item.answer for item in cut) == text
    assert all(item.answer.strip() and item.context + item.answer in text for item in cut)


def test_a_short_document_still_gives_enough_passages_to_test():
    assert len(passages(Item("d", None, (" ".join(f"w{n}" for n in range(60)),)))) == 10
