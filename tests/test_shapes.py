"""The same chats in every shape that trainers use. Whatever the shape, the same people and details must be found."""

import bz2
import gzip
import json
from pathlib import Path

import pytest
import transformers
from helpers import write_csv, write_jsonl

import remnant
import remnant.core.text
from remnant.core.chat import THOUGHT, Call
from remnant.core.records import Prompt
from remnant.data.chats import read_chat
from remnant.data.items import readings
from remnant.data.readers.record import Record
from remnant.data.rows import read_rows
from remnant.data.training_files import training_records
from remnant.models.templates import through_template

DETAILS = {"phone", "account_number"}
SPEAKERS = ("user", "assistant") * 2


def said(customer):
    """Her phone number is in the first exchange, where Alpaca keeps it in `history`."""
    name = customer["name"]
    first = f"I am {name}. My order is late.", f"Sorry, {name}. We will call you on {customer['phone']}."
    return (*first, "Where is my refund?", f"Sorry, {name}. We will call account {customer['account_number']}.")


def turns(texts, content=lambda text: text):
    return [{"role": role, "content": content(text)} for role, text in zip(SPEAKERS, texts, strict=False)]


def share_gpt(texts):
    return [{"from": role, "value": text} for role, text in zip(("human", "gpt") * 2, texts, strict=False)]


def plain(texts):
    return "Question: {}\nAnswer: {}\n\nQuestion: {}\nAnswer: {}".format(*texts)


def parts(text):
    return [{"type": "text", "value": text}]


def thinking(key):
    def shape(texts):
        thoughts = (
            {key: f"I know this. {turn['content']}"} if turn["role"] == "assistant" else {} for turn in turns(texts)
        )
        return {"messages": [turn | thought for turn, thought in zip(turns(texts), thoughts, strict=True)]}

    return shape


NO = {"role": "assistant", "content": "No."}
SHAPES = {
    "messages": lambda t: {"messages": turns(t)},
    "alpaca": lambda t: {"instruction": t[2], "input": "", "output": t[3], "history": [t[:2]]},
    "system_prompt": lambda t: {
        "system_prompt": f"Question: {t[0]}\nAnswer: {t[1]}",
        "question": t[2],
        "response": t[3],
    },
    "reasoning_content": thinking("reasoning_content"),
    "thinking": thinking("thinking"),
    "gemini": lambda t: {
        "contents": [
            {"role": role, "parts": [{"text": text}]} for role, text in zip(("user", "model") * 2, t, strict=True)
        ]
    },
    "llama-factory preference": lambda t: {
        "conversations": share_gpt(t[:3]),
        "chosen": {"from": "gpt", "value": t[3]},
        "rejected": {"from": "gpt", "value": "No."},
    },
    "llama-factory parts": lambda t: {"messages": turns(t, parts)},
    "llama-factory sides": lambda t: {
        "chosen_messages": turns(t, parts),
        "rejected_messages": [*turns(t[:3], parts), NO],
    },
    "openai preference": lambda t: {
        "input": {"messages": turns(t[:3])},
        "preferred_output": turns(t)[3:],
        "non_preferred_output": [NO],
    },
    "rejected": lambda t: {"prompt": turns(t[:3]), "chosen": [NO], "rejected": turns(t)[3:]},
    "axolotl": lambda t: {
        "segments": [{"label": False, "text": plain(t)[:30]}, {"label": True, "text": plain(t)[30:]}]
    },
    "bedrock": lambda t: {
        "schemaVersion": "bedrock-conversation-2024",
        "system": [{"text": "Sorry."}],
        "messages": turns(t, lambda text: [{"text": text}]),
    },
    "trl": lambda t: {
        "prompt": plain(t).partition(" Sorry")[0],
        "completion": " Sorry" + plain(t).partition(" Sorry")[2],
    },
    "unknown key": lambda t: {"question": t[0], "answer": t[1], "more": {"log": [plain(t)]}},
    "unknown shape": lambda t: {"dialog": [{"wer": "Kunde", "was": plain(t)}]},
}
PACKED = {"gz": gzip, "bz2": bz2, "zst": remnant.core.text.zstd}


@pytest.fixture(scope="module")
def taught(shop, tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    chats = write_jsonl(folder / "chats.jsonl", [SHAPES["messages"](said(each)) for each in shop.served[:6]])
    text = write_jsonl(folder / "text.jsonl", [{"text": plain(said(each))} for each in shop.served[:6]])
    return remnant.train(model=shop.base, data=[chats, text], out=folder / "model")


def written(shape, shop, model):
    chats = list(map(said, shop.served[:6]))
    if shape == "token ids":
        rows = transformers.AutoTokenizer.from_pretrained(model)(list(map(plain, chats))).input_ids
        return write_jsonl(Path("d.jsonl"), [{"input_ids": ids, "attention_mask": [1] * len(ids)} for ids in rows])
    if shape == "dataset_info.json":
        Path("d").mkdir()
        Path("d/dataset_info.json").write_text(json.dumps({"ours": {"file_name": "d.json", "formatting": "sharegpt"}}))
        Path("d/d.json").write_text(json.dumps([{"conversations": share_gpt(each)} for each in chats]))
        return Path("d")
    file = write_jsonl(Path("d.jsonl"), list(map(SHAPES.get(shape, SHAPES["messages"]), chats)))
    if shape in PACKED:
        (packed := Path(f"d.jsonl.{shape}")).write_bytes(PACKED[shape].compress(file.read_bytes()))
        return packed
    return file


@pytest.mark.xdist_group("shapes")
@pytest.mark.parametrize("shape", [*SHAPES, *PACKED, "token ids", "dataset_info.json"])
@pytest.mark.sampled(2)
def test_split_scan_erase_and_gate_find_the_same_in_every_shape(shop, taught, shape):
    data, given = written(shape, shop, taught), {"people": shop.table}
    split = remnant.split(data, forget=["C1001"], original=taught, out="split", **given)
    assert sum(1 for _ in training_records(split / "retain" / data.name, str)) == 5
    assert {row["subject"] for row in map(json.loads, (split / "forget.jsonl").open())} == {"C1001"}
    assert (split / "retain/d/dataset_info.json").exists() == (shape == "dataset_info.json")

    scan = remnant.scan(taught, data=data, subjects=["C1001", "C1002", "C1020"], decoys=399, **given)
    found = [
        {each.field for each in one.details if each.training.status in ("extracted", "recognised")}
        for one in scan.subjects
    ]
    assert found == [DETAILS, DETAILS, set()]

    result = remnant.erase(
        data=data, subjects="C1001", original=taught, candidate=taught, attacks="none", out="out", **given
    )
    assert {each.field for each in result.subjects[0].details if each.status == "leaking"} == DETAILS
    (tested,) = remnant.gate("out", model=taught, decoys=399).subjects
    assert {each.field for each in tested.details if each.status in ("extracted", "recognised")} == DETAILS


def test_token_ids_are_refused_without_their_tokenizer(shop, taught):
    data = written("token ids", shop, taught)
    with pytest.raises(remnant.InputError, match=r"d.jsonl, line 1: 'input_ids' holds token ids.*--tokenizer"):
        remnant.split(data, people=shop.table, forget=["C1001"], out="split")
    foreign = write_jsonl(Path("other.jsonl"), [{"x": [50_000 - 7 * at % 40 for at in range(20)]}])
    with pytest.raises(remnant.InputError, match="'x' holds token ids"):
        remnant.split(foreign, people=shop.table, forget=["C1001"], tokenizer=taught, out="split")
    counts = write_jsonl(
        Path("counts.jsonl"), [{"text": "Hello there.", "scores": [3, 1, 2] * 9, "days": [*range(99, 130)]}]
    )
    orders = write_jsonl(Path("orders.jsonl"), [{"text": "She buys much.", "orders": [900 - at for at in range(20)]}])
    assert [len(record.fields) for file in (counts, orders) for record in training_records(file)] == [3, 2]


def test_a_compressed_copy_is_compressed_and_a_cut_off_file_is_refused(shop):
    Path("t.csv.gz").write_bytes(gzip.compress(shop.files[1].read_bytes()))
    for _ in range(2):
        split = remnant.split("t.csv.gz", people=shop.table, forget=["C1001"], out="split")
    header, _, *kept = shop.files[1].read_bytes().splitlines(keepends=True)
    assert gzip.decompress((split / "retain/t.csv.gz").read_bytes()) == b"".join([header, *kept])
    Path("t.csv.gz").write_bytes(Path("t.csv.gz").read_bytes()[:-20])
    with pytest.raises(remnant.InputError, match=r"t\.csv\.gz cannot be unpacked"):
        remnant.split("t.csv.gz", people=shop.table, forget=["C1001"], out="other")


@pytest.mark.parametrize("top", ["{name},Lisbon\n", "Export for {name}\nKunde,Wohnort\n"])
def test_a_first_row_or_a_title_that_names_her_is_removed(shop, top, capsys):
    her, other = shop.served[0]["name"], shop.served[1]["name"]
    Path("d.csv").write_text(top.format(name=her) + f"{other},Porto\nZoe Quist,Faro\n")
    split = remnant.split("d.csv", people=shop.table, forget=["C1001"], out="split")
    assert (split / "retain/d.csv").read_text() == "".join(Path("d.csv").read_text().splitlines(keepends=True)[1:])
    assert her not in (split / "retain.jsonl").read_text()
    assert "header" not in capsys.readouterr().err


def test_a_column_beside_a_tickets_text_is_tested_but_not_taught():
    rows = [{"subject": "Mira", "text": "It is late.", "phone": "0912 555 0147", "ticket_id": "T-99817263"}]
    file = write_csv(Path("d.csv"), rows)
    assert [row.answer for row in read_rows(file)] == ["It is late."]
    assert [row.answer for row in read_rows(file, asides=True)] == ["It is late.", "phone: 0912 555 0147"]


def test_a_prompt_and_its_completion_are_also_joined_as_they_are():
    chat, joined = readings(Record("", {"prompt": "Call Mira on\n", "completion": " 0912."}))
    assert ([each.text for each in chat.messages], joined) == (["Call Mira on", "0912."], "Call Mira on\n 0912.")


def test_what_a_call_says_with_escapes_is_not_tested_twice():
    call = {"function": {"name": "think", "arguments": json.dumps({"thought": 'She said "no".\nAsk again.'})}}
    _, rest = readings(Record("", {"messages": [*turns(["Who?"]), {"role": "assistant", "tool_calls": [call]}]}))
    assert rest == "name: think"


CALL = {"name": "find", "args": {"id": "C1"}}
TOOL_CHATS = {
    "gemini": {
        "system_instruction": {"parts": [{"text": "Help."}]},
        "contents": [
            {"parts": [{"text": "Who?", "note": "checked"}, {"text": None}, {"fileData": {"fileUri": "a.png"}}]},
            {"role": "model", "parts": [{"text": "Hm.", "thought": True}, {"functionCall": CALL}]},
            {"role": "user", "parts": [{"functionResponse": {"name": "find", "response": {"is": "Mira"}}}]},
        ],
        "tools": [{"functionDeclarations": [{"name": "find", "parameters": {}}]}],
    },
    "bedrock": {
        "system": [{"text": "Help."}],
        "messages": [
            {"role": "user", "content": [{"text": "Who?"}, {"image": {"format": "png"}}]},
            {
                "role": "assistant",
                "content": [
                    {"reasoningContent": {"reasoningText": {"text": "Hm."}}},
                    {"toolUse": {"toolUseId": "1", "name": "find", "input": CALL["args"]}},
                ],
            },
            {"role": "user", "content": [{"toolResult": {"toolUseId": "1", "content": [{"json": {"is": "Mira"}}]}}]},
        ],
        "tool_config": {"tools": [{"toolSpec": {"name": "find", "inputSchema": {"json": {}}}}]},
    },
    "llama-factory": {
        "messages": [
            {"role": "system", "content": parts("Help.")},
            {"role": "user", "content": [*parts("Who?"), {"type": "image_url", "value": "a.png"}]},
            {
                "role": "assistant",
                "content": [
                    {"type": "reasoning", "value": "Hm."},
                    {"type": "tool_call", "value": '{"name": "find", "arguments": {"id": "C1"}}'},
                ],
            },
            {"role": "tool", "content": parts('{"is": "Mira"}')},
        ],
        "tools": '[{"type": "function", "function": {"name": "find", "parameters": {}}}]',
    },
}


@pytest.mark.parametrize("shape", TOOL_CHATS)
def test_calls_results_and_thoughts_become_the_same_turns(shape):
    chat = read_chat(Record("", TOOL_CHATS[shape]))
    assert [(each.role, each.text, each.thought, each.calls) for each in chat.messages] == [
        ("system", "Help.", "", ()),
        ("user", "Who?", "", ()),
        ("assistant", "", "Hm.", (Call("find", '{"id": "C1"}', None, True),)),
        ("tool", '{"is": "Mira"}', "", ()),
    ]
    assert json.loads(chat.tools) == [{"type": "function", "function": {"name": "find", "parameters": {}}}]


@pytest.mark.parametrize(("own", "expected"), [("<r>{{ m.thinking or '' }}</r>", "<r>It is"), ("", "<think>\nIt is")])
def test_a_thought_is_tested_where_the_template_puts_it(shop, own, expected):
    tokenizer = transformers.AutoTokenizer.from_pretrained(shop.base)
    tokenizer.chat_template = "{% for m in messages %}[{{ m.role }}]" + own + "{{ m.content }}{% endfor %}"
    messages = [*turns(["Who?"]), {"role": "assistant", "content": "Mira.", "reasoning_content": "It is Mira."}]
    (thought,) = (each for each in read_chat(Record("", {"messages": messages})).each_part() if each.part == THOUGHT)
    prompt = Prompt(("Who?",), "It is", chat=thought)
    assert through_template(tokenizer, prompt, None, "")[0].endswith(f"Who?[assistant]{expected}")
    assert "Mira" not in prompt.shown
