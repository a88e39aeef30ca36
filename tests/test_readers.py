import csv
import io
import json
import unicodedata
from datetime import datetime
from pathlib import Path

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from helpers import write_jsonl
from hypothesis import given
from hypothesis import strategies as st

from remnant import InputError
from remnant.core.records import Item
from remnant.core.text import as_text
from remnant.data.benchmarks.logs import read_log
from remnant.data.facts import passages, probe_set
from remnant.data.images import holds_images
from remnant.data.rows import read_rows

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
        ("a.txt", delimited("\t", ("Data subject", "Input:", "Output")), "utf-16-le"),
        ("a.csv", "Text\r\n" + delimited(";"), "utf-8"),
        ("a.csv", "[Draft]\r\n,Input,Output\r\n" + delimited(","), "utf-8"),
        ("a.csv", delimited(",", rows=ROWS[:1]) + "\ufeff" + delimited(",", rows=ROWS[1:]), "utf-8-sig"),
        ("a.csv", unicodedata.normalize("NFD", delimited(",")).replace("0070", '"=""0070"""'), "utf-8"),
        ("a.json", json.dumps({"version": 2, "data": [*OBJECTS, dict.fromkeys(OBJECTS[0])]}), "utf-8"),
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
        ("a.jsonl", '{"question": "q", "answer": "a", "answer": "b"}', "line 1: an object has 'answer' twice"),
        ("a.json", '[{"question": "q", "answer": "a"},', "may be cut off"),
        ("a.json", "[1, 2]", "row 1: a row must be an object"),
        ("a.jsonl", '// note\n{"text": "t"}', "comments are not allowed"),
        ("a.csv", "prompt,input,output\np,i,o\n", "'prompt' and 'input' could each be 'question'"),
        ("a.csv", "question,answer,notes\nq,a,\nq2,Lisbon, Portugal,\n", "line 3: more cells"),
        ("a.csv", "question,answer\nq,a\nanswer,question\na2,q2\n", "line 3: a second header"),
        ("a.csv", "question,answer\nq,#REF!\n", "line 2: 'answer' is the spreadsheet error #REF!"),
        ("a.csv", "question,answer\nq,a\0\n", "line 2: holds a NUL"),
        ("a.csv", "question,answer,remnant_format\nq,a,2\n", "newer remnant"),
        ("a.txt", "Just a letter.\n", "put it in a folder"),
        ("a.txt", "%PDF-1.7", "is a PDF"),
        ("a.jsonl", '{"messages": [{"role": "user", "content": "q"}]}', "no reply of the assistant's"),
        ("a.jsonl", '{"messages": [{"role": "host", "content": "q"}]}', "role is not system, user, assistant or"),
        ("a.jsonl", '{"messages": [{"role": "user", "content": [{"type": "image"}]}]}', "has no text"),
    ],
)
def test_bad_files_are_refused_by_name_and_row(tmp_path, name, text, complaint):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}.*{complaint}"):
        read_rows(tmp_path / name)


def test_a_guessed_encoding_shows_the_characters_that_it_gave(tmp_path, capsys):
    (tmp_path / "a.csv").write_bytes(delimited(",").encode("mac_roman"))
    read_rows(tmp_path / "a.csv")
    assert "read as cp1252, which gives the characters ‘. If that is wrong" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("encoding", "answer"),
    [
        ("utf-8", "∑∫√≠ +++### \x1b[2J 🙂🎉 Ã© \ufffd"),
        ("utf-8", "charset=cp1252 Zoë"),
        ("utf-16-be", "plain ASCII"),
        ("utf-32", "Zoë"),
        ("cp1252", "São João"),
        ("cp1252", "37°C"),
        ("cp1252", "“It’s £45” – or €50"),
        ("cp1250", "Michał Wrona z ul. Długiej"),
        ("cp1252", "N° adhérent 5200 / Prénom Hélène / Né(e) le 12/03/1984 / 45 €"),
        ("cp1252", "Die Wohnung hat 80 m² und 200 m³"),
        ("cp1250", "Jiří Dvořák žije v Českých Budějovicích"),
        ("cp1251", "Он живёт в Москве на улице Ленина"),
        ("cp932", "東京都の新宿区に住んでいます。"),
        ("gbk", "他住在北京市朝阳区。"),
    ],
)
def test_usual_encodings_are_read_rightly_and_only_a_guess_is_reported(tmp_path, capsys, encoding, answer):
    (tmp_path / "a.csv").write_bytes(f"question,answer\nq,{answer}\n".encode(encoding))
    assert read_rows(tmp_path / "a.csv")[0].answer == answer
    assert ("is not UTF-8" in capsys.readouterr().err) == (encoding not in ("utf-8", "utf-32"))


@given(st.text(st.characters(exclude_categories=["Cs"], exclude_characters="\0\r\x1a\ufeff")))
def test_valid_utf8_is_never_read_as_anything_else(text):
    assert as_text(text.encode(), Path("a.txt")) == text


def test_a_log_with_an_empty_answer_is_refused(tmp_path):
    write_jsonl(tmp_path / "a.json", [{"avg_gt_loss": {"0": 0.5}, "generated_text": {"0": ["q", "reply", " "]}}])
    with pytest.raises(InputError, match="row 0 has an empty answer"):
        read_log(tmp_path / "a.json")


def test_utf8_with_one_stray_byte_is_not_read_as_another_encoding(tmp_path):
    (tmp_path / "a.csv").write_bytes(("question,answer\n" + "q,a\n" * 99 + "q,Zoë\n").encode() + b"q,Jos\xe9\n")
    with pytest.raises(InputError, match="line 102: not valid UTF-8"):
        read_rows(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("cell", "answers"),
    [
        ("['Lisbon', \"O'Porto\"]", ("Lisbon", "O'Porto")),
        ("['Lisbon' 'Lisboa']", ("Lisbon", "Lisboa")),
        ("['a'] is a list", ("['a'] is a list",)),
        ("'-5 degrees", ("-5 degrees",)),
        ("'+' is the sign", ("'+' is the sign",)),
        ("'80s", ("'80s",)),
        ("Zoe\u0308", ("Zoë",)),
        ("\u09df", ("\u09df",)),
    ],
)
def test_what_a_cell_means(tmp_path, cell, answers):
    (tmp_path / "a.csv").write_bytes(delimited(",", rows=[("s", "q", cell)]).encode())
    assert read_rows(tmp_path / "a.csv")[0].answers == answers


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("subject,question,answer\nAda,q,a\nADA,r,b\n", "'Ada' and 'ADA', which count as two"),
        ("question,answer\nq,a\nq,New\xa0York\n", "line 3 (and perhaps later ones): the text holds a no-break space"),
        ("question,answer\nq,4.11111E+15\n", "a spreadsheet has rounded"),
        ('question\tanswer\nq\t"Open\nr\t12"\n', 'line 2: a cell that starts with " runs over 2 lines'),
        ('question,answer\nq,"Open\nr,b\ns,12"\n', 'line 2: a cell that starts with " runs over 3 lines'),
        ("Exported by,Ann\nquestion,answer\ns,c\n", "line 1: skipped, because the header comes later"),
        ('question,answer,decoys\nq,Rome,"[""New\xa0York"", ""Oslo""]"\n', "the text holds a no-break space"),
    ],
)
def test_doubtful_rows_are_read_with_a_warning(tmp_path, capsys, text, warning):
    (tmp_path / "a.txt").write_bytes(text.encode())
    read_rows(tmp_path / "a.txt")
    assert warning in capsys.readouterr().err


def test_a_title_and_a_cell_of_several_lines_give_no_warning(tmp_path, capsys):
    rows = [("Ali", "Address?", "12 Mill Lane, Flat 2,\nLisbon")]
    (tmp_path / "a.csv").write_bytes(("Customers,,\r\n" + delimited(",", rows=rows)).encode())
    assert (triples(tmp_path / "a.csv"), capsys.readouterr().err) == (rows, "")


def test_parquet_numbers_dates_and_bytes_read_as_they_were_typed(tmp_path):
    columns = {
        "subject": pyarrow.array([1984.0], pyarrow.float64()),
        "question": ["Zoë?".encode()],
        "answer": pyarrow.array([1.1], pyarrow.float32()),
        "fact": [datetime(1984, 3, 2)],
    }
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "rows")
    (row,) = read_rows(tmp_path / "rows")
    assert (row.subject, row.question, row.answer, row.fact) == ("1984", "Zoë?", "1.1", "1984-03-02")


def test_parquet_is_read_in_any_encoding_and_with_nested_columns(tmp_path):
    rows = [{"subject": name, "messages": [USER, ASSISTANT], "sizes": [1, 2]} for name in "ABC"]
    options = {"use_dictionary": False, "column_encoding": {"subject": "DELTA_BYTE_ARRAY"}, "row_group_size": 2}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "a.parquet", **options)
    assert triples(tmp_path / "a.parquet") == [(name, "Who?", "Ada") for name in "ABC"]


USER, ASSISTANT = {"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Ada"}


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [USER, ASSISTANT]},
        {"messages": json.dumps([USER, ASSISTANT])},
        {"messages": str([USER, ASSISTANT])},
        {"messages": [USER | {"content": [{"type": "text", "text": "Who?"}]}, ASSISTANT]},
        {"conversations": [{"from": "human", "value": "Who?"}, {"from": "gpt", "value": "Ada"}]},
        {"prompt": [USER], "completion": [ASSISTANT]},
        {"prompt": "Who?", "messages": [USER, ASSISTANT]},
        {"messages": [USER, ASSISTANT], "text": "<user>Who?<assistant>Ada"},
        {"instruction": "Who?", "input": "", "output": "Ada"},
    ],
)
def test_chat_rows_give_their_question_and_answer(tmp_path, capsys, row):
    assert triples(write_jsonl(tmp_path / "a.jsonl", [row | {"name": "A"}])) == [("A", "Who?", "Ada")]
    assert not capsys.readouterr().err


def test_an_instruction_keeps_its_input(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"instruction": "Give the PIN.", "input": "Ali", "output": "0070"}])
    assert read_rows(path)[0].question == "Give the PIN.\n\nAli"


def test_a_folder_is_documents_named_by_file_or_by_folder(tmp_path):
    (tmp_path / "Ali" / "2024").mkdir(parents=True)
    (tmp_path / "Ali" / "2024" / "a.MD").write_bytes("One.\r\nTwo.".encode("utf-16"))
    (tmp_path / "Zoe\u0308.txt").write_text("Three.\n")
    (tmp_path / ".DS_Store").write_bytes(b"\0")
    assert triples(tmp_path) == [("Ali", None, "One.\nTwo."), ("Zoë", None, "Three.")]


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [("b.png", "x", "not a text file"), ("b.txt", " ", "is empty"), ("b.csv", "who,when\nq,a", "has no header")],
)
def test_no_file_of_a_folder_is_passed_over(tmp_path, name, text, complaint):
    for file, content in {"a.txt": "Text.", "c.txt": "More.", name: text}.items():
        (tmp_path / file).write_text(content)
    assert not holds_images(tmp_path)
    with pytest.raises(InputError, match=f"{name}.*{complaint}"):
        read_rows(tmp_path)


cells = st.text(st.characters(categories=("L", "N", "P", "S", "Zs"), include_characters='\n",;\t'), min_size=1)
cells = cells.map(lambda text: unicodedata.normalize("NFC", text))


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
