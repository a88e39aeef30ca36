"""A DataFrame, a dataset or a list of dicts in place of a file."""

import io
import traceback
from pathlib import Path

import datasets
import pandas as pd
import pytest
from helpers import write_csv, write_jsonl

import remnant
from remnant import InputError
from remnant.core.objects import as_rows
from remnant.data.items import as_fields
from remnant.data.rows import read_rows

ROWS = [
    {"subject": "Ada Moss", "question": "Where does Ada Moss live?", "answer": "Alder Bay"},
    {"subject": "Ada Moss", "question": "When was Ada Moss born?", "answer": "1984"},
    {"subject": "Bo Lund", "question": "What is Bo Lund's code?", "answer": "00417"},
]
SECRET = "Quillfeather"


def read(rows):
    return [as_fields(item) for item in read_rows(as_rows("rows", rows))]


def one_dict_refilled(rows):
    shared = {}
    for row in rows:
        shared.update(row)
        yield shared


HOLDERS = {
    "list": list,
    "tuple": tuple,
    "generator": one_dict_refilled,
    "frame": pd.DataFrame,
    "frame of categories": lambda rows: pd.DataFrame(rows).astype("category"),
    "frame backed by Arrow": lambda rows: pd.DataFrame(rows).convert_dtypes(dtype_backend="pyarrow"),
    "frame indexed by subject": lambda rows: pd.DataFrame(rows).set_index("subject"),
    "frame with other names": lambda rows: pd.DataFrame(rows).set_axis(["Full Name", "Prompt", "Response"], axis=1),
    "dataset": datasets.Dataset.from_list,
    "dataset shuffled back": lambda rows: datasets.Dataset.from_list(rows[::-1]).select([2, 1, 0]),
    "dataset set up for training": lambda rows: datasets.Dataset.from_list(rows).with_format("numpy", ["answer"]),
    "dataset with class labels": lambda rows: datasets.Dataset.from_list(rows).class_encode_column("subject"),
    "streamed dataset": lambda rows: datasets.Dataset.from_list(rows).to_iterable_dataset(),
}


@pytest.mark.parametrize("holder", HOLDERS)
def test_every_holder_gives_the_same_rows(holder):
    assert read(HOLDERS[holder](ROWS)) == ROWS


def test_a_frame_undoes_what_pandas_does_to_numbers_dates_and_lists():
    frame = pd.DataFrame({"subject": [417, 418, None], "question": ["When?", "How much?", None]})
    assert [row["subject"] for row in read(frame.assign(answer=["a", "b", None]))] == ["417", "418"]
    for answers, expected in [
        (pd.to_datetime(["1984-03-02", "1990-01-05", None]), "1984-03-02"),
        (pd.Series([1.1, 2, None], dtype="float32"), "1.1"),
        (pd.array([1984, 2, None], dtype="Int64"), "1984"),
        ([pd.Series(["a", "b"]).to_numpy(), "c", None], ("a", "b")),
    ]:
        assert read(frame.assign(answer=answers))[0]["answer"] == expected
    with pytest.raises(InputError, match="row 1: 'answer' is a float, and too long"):
        read(frame.assign(answer=[4111111111111111111.0, 2, None]))


def test_a_chat_survives_arrow():
    turns = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Ada"}]
    dataset = datasets.Dataset.from_list([{"subject": "Ada", "messages": turns}])
    assert read(dataset) == read(dataset.to_pandas()) == [{"subject": "Ada", "question": "Who?", "answer": "Ada"}]


def test_split_judge_draft_and_study_give_what_they_give_for_files():
    everyone = [*ROWS, {"subject": "Cy Roe", "question": "Who?", "answer": "Cy"}]
    remnant.split(write_jsonl(Path("all.jsonl"), everyone), forget=["Bo Lund"], holdout=0, out="file")
    for number, forget in enumerate([pd.DataFrame({"name": ["Bo Lund"]}), pd.Series(["Bo Lund"]), {"Bo Lund"}]):
        remnant.split(pd.DataFrame(everyone), forget=forget, holdout=0, out=f"{number}")
        for name in ("forget.jsonl", "retain.jsonl"):
            assert read(f"{number}/{name}") == read(f"file/{name}")

    replies = [ROWS[0] | {"response": "In Alder Bay."}, ROWS[2] | {"response": "No idea."}]
    assert remnant.judge(pd.DataFrame(replies)).leakage == [1, 0]

    texts = [{"subject": "Ada Moss", "text": "Ada Moss was born in Alder Bay in 1984."}]
    drafted = remnant.draft(datasets.Dataset.from_list(texts), out="a.jsonl")
    assert read(drafted) == read(remnant.draft(write_jsonl(Path("texts.jsonl"), texts), out="b.jsonl"))

    runs = [
        {"method": "a", "train_seed": one, "unlearn_seed": two, "metric": "m", "value": one + two / 4}
        for one in range(3)
        for two in range(2)
    ]
    from_file = remnant.study(write_csv(Path("runs.csv"), runs), out="one")
    assert remnant.study(pd.DataFrame(runs), out="two").variance == from_file.variance != []


def test_an_audit_of_objects_is_the_audit_of_their_files(untrained):
    common = {"candidate": untrained(), "claim": "suppression", "attacks": "none"}
    frame, ids = pd.DataFrame(ROWS), [{"subject": "Ada Moss", "id": "R1"}, {"subject": "Bo Lund", "id": "R2"}]
    file = write_jsonl(Path("forget.jsonl"), ROWS)
    on_disk = remnant.audit(forget=file, request_ids=write_csv(Path("ids.csv"), ids), out="one", **common)
    in_memory = remnant.audit(forget=frame, request_ids=ids, out="two", **common)
    assert [each.subject for each in in_memory.subjects] == ["R1", "R2"]
    assert (in_memory.evidence, in_memory.subjects) == (on_disk.evidence, on_disk.subjects)
    assert remnant.verify("two", candidate=untrained(), forget=file).status == "same"
    assert frame.equals(pd.DataFrame(ROWS))


ROW = {"subject": SECRET, "question": f"Who is {SECRET}?", "answer": SECRET}
WRONG = {
    "one row": (ROW, "of type dict, and is not a set of rows"),
    "columns": ({name: [value] for name, value in ROW.items()}, "of type dict"),
    "a column": (pd.Series([f"{SECRET} is ill"]), "of type Series"),
    "tuples": ([tuple(ROW.values())], "one dict for each row"),
    "an open file": (io.StringIO(f"question,answer\nWho?,{SECRET}"), "of type StringIO"),
    "a file's text": (f"question,answer\nWho?,{SECRET}", "names no file"),
    "JSON": (f'[{{"text":"{SECRET}"}}]', "names no file"),
    "bytes": (SECRET.encode(), "of type bytes"),
    "splits": (datasets.DatasetDict(train=datasets.Dataset.from_list([ROW])), "Pick one"),
    "no rows": (pd.DataFrame([ROW]).iloc[:0], "has no rows"),
    "a row as the header": (pd.DataFrame([ROW.values()], columns=[f"{SECRET} {n}" for n in range(3)]), "row 1: a row"),
    "twin columns": (pd.DataFrame([[SECRET] * 2], columns=["text"] * 2), "two columns of one name"),
    "an empty cell": (pd.DataFrame([ROW, ROW | {"answer": None}]), "row 2: 'answer' is missing"),
    "a nested cell": ([ROW | {"question": {SECRET: SECRET}}], "row 1: 'question' must be text"),
}


@pytest.mark.parametrize("case", WRONG)
@pytest.mark.parametrize("anonymous", [False, True])
def test_wrong_rows_are_refused_without_being_quoted(case, anonymous, untrained, capsys):
    rows, message = WRONG[case]
    if hasattr(rows, "seek"):
        rows.seek(0)
    with pytest.raises(InputError, match=message) as raised:
        remnant.audit(candidate=untrained(), forget=rows, anonymous=anonymous)
    assert SECRET not in "".join([*traceback.format_exception(raised.value), *capsys.readouterr()])


@pytest.mark.parametrize("argument", ["file", "candidate", "references", "data", "suites", "out", "split", "seed"])
@pytest.mark.parametrize("holder", [list, pd.DataFrame])
def test_rows_in_the_wrong_place_are_not_quoted(argument, holder):
    with pytest.raises(InputError) as raised:
        remnant.audit(**{"candidate": "model", "forget": [ROW], argument: holder([ROW])})
    assert SECRET not in "".join(traceback.format_exception(raised.value))
