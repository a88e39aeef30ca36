"""Whole chats: how they are read, and that the model is shown just what a trainer would have shown it."""

import copy
import json

import pytest
import torch
from helpers import local, write_jsonl

from remnant.core.chat import Chat, Message
from remnant.core.records import Prompt, Query
from remnant.data import overlap
from remnant.data.details.finding import find_details
from remnant.data.facts import probe_set
from remnant.data.rows import read_rows, write_rows
from remnant.models.templates import for_server

WITH_TOOLS = (
    "{{ bos_token }}{% if tools %}[tools] {{ tools | tojson }}\n{% endif %}{% for m in messages %}[{{ m.role }}]\n"
    "{{ m.content }}{% for c in m.tool_calls or [] %} call {{ c.function.name }} {{ c.function.arguments | tojson }}"
    "{% endfor %}{{ eos_token }}\n{% endfor %}{% if add_generation_prompt %}[assistant]\n{% endif %}"
)
TWO_ROLES = (
    "{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('roles') }}"
    "{% endif %}[{{ m.role }}]\n{{ m.content }}{{ eos_token }}{% endfor %}"
)
TOOLS = [{"type": "function", "function": {"name": "find", "parameters": {"maximum": 5}}}]
CALL = {"id": "a", "type": "function", "function": {"name": "find", "arguments": {"account": "AC-739104", "most": 2}}}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "I am Mira Voss. Is my order late?"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": '{"phone": "555-382-9182", "sent": "2024-05-20"}', "tool_call_id": "a"},
    {"role": "assistant", "content": "We will ring 555-382-9182 and write to 41 Kiln Road."},
    {"role": "user", "content": "Thanks."},
]


def rows_of(tmp_path, *rows):
    return read_rows(write_jsonl(tmp_path / "a.jsonl", [{"subject": "Mira Voss"} | row for row in rows]))


def with_template(untrained, store, template):
    model = local(untrained(), store)
    model.encoder.tokenizer.chat_template = template
    model.encoder = type(model.encoder)(model.encoder.tokenizer, "m", context=512)
    return model


def test_replies_and_whatever_identifies_someone_are_rows_and_survive_being_written(tmp_path):
    rows = rows_of(tmp_path, {"messages": MESSAGES, "tools": TOOLS})
    assert [(row.where.rpartition(" ")[2], row.is_reply) for row in rows] == [("3", False), ("4", False), ("5", True)]
    assert {row.question for row in rows} == {"I am Mira Voss. Is my order late?"}
    write_rows(tmp_path / "b.jsonl", rows)
    assert read_rows(tmp_path / "b.jsonl")[0].chat == rows[0].chat
    assert [row.request for row in read_rows(tmp_path / "b.jsonl")] == [row.request for row in rows]


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": MESSAGES[:4], "chosen": MESSAGES[4:5], "rejected": [{"role": "assistant", "content": "No."}]},
        {"chosen": MESSAGES[:5], "rejected": MESSAGES[:2]},
        {"prompt": MESSAGES[:4], "completion": MESSAGES[4]["content"]},
        {"system": "Be brief.", "messages": json.dumps(MESSAGES[1:])},
    ],
)
def test_other_shapes_of_one_chat_give_the_same_rows(tmp_path, row):
    expected = [each.request for each in rows_of(tmp_path, {"messages": MESSAGES})]
    assert [each.request for each in rows_of(tmp_path, row)] == expected


def test_tools_in_content_blocks_are_read_as_calls_and_results(tmp_path):
    used = {"type": "tool_use", "id": "a", "name": "find", "input": CALL["function"]["arguments"]}
    result = {"type": "tool_result", "content": [{"type": "text", "text": MESSAGES[3]["content"]}]}
    blocks = [{"role": "assistant", "content": [used]}, {"role": "user", "content": [result]}]
    rows = rows_of(tmp_path, {"messages": [*MESSAGES[:2], *blocks, *MESSAGES[4:]]})
    assert [row.answer for row in rows] == [row.answer for row in rows_of(tmp_path, {"messages": MESSAGES})]


def test_an_answer_that_is_json_is_no_chat_and_a_ticket_is_a_document(tmp_path):
    answer = '[{"name": "Mira"}]'
    question, ticket = rows_of(tmp_path, {"prompt": "List?", "completion": answer}, {"id": 7, "body": "Ring me now."})
    assert (question.answer, question.chat, ticket.question, ticket.answer) == (answer, None, None, "Ring me now.")


def test_a_reply_scores_as_in_a_plain_pass_over_the_trainers_text(tmp_path, untrained, store):
    model = with_template(untrained, store, WITH_TOOLS)
    reply, tokenizer = rows_of(tmp_path, {"messages": MESSAGES, "tools": TOOLS})[-1], model.encoder.tokenizer
    text = tokenizer.apply_chat_template(MESSAGES, tools=TOOLS, tokenize=False)
    start = text.index(reply.answer)
    first, last = (
        len(tokenizer.encode(text[:end], add_special_tokens=False)) for end in (start, start + len(reply.answer))
    )
    ids = torch.tensor(tokenizer.encode(text, add_special_tokens=False))
    with torch.no_grad():
        expected = model.module(ids[None]).logits[0].log_softmax(-1)[range(first - 1, last - 1), ids[first:last]]
    assert model.score([reply.request])[0].logprobs == pytest.approx(expected.numpy(), abs=1e-4)


def test_each_value_is_asked_where_it_first_stands_and_never_where_it_could_be_copied(tmp_path, untrained, store):
    model = with_template(untrained, store, WITH_TOOLS)
    details = find_details(probe_set(rows_of(tmp_path, {"messages": MESSAGES, "tools": TOOLS})), []).found
    assert [(detail.text, len(detail.contexts)) for detail in details] == [
        ("AC-739104", 1),
        ("555-382-9182", 1),
        ("41 Kiln Road", 1),
    ]
    tokenizer = model.encoder.tokenizer
    whole = tokenizer.apply_chat_template(MESSAGES, tools=TOOLS, tokenize=False)
    for detail in details:
        (row,) = model.encode([detail.contexts[0].request(detail.truth)])
        assert list(row.ids) == tokenizer.encode(
            whole[: whole.index(detail.text)] + detail.text, add_special_tokens=False
        )


def test_a_template_without_tools_or_system_turns_still_gets_the_whole_history(tmp_path, untrained, store):
    encoder = with_template(untrained, store, TWO_ROLES).encoder
    reply, end = rows_of(tmp_path, {"messages": MESSAGES})[-1], encoder.tokenizer.eos_token
    expected = (
        f"[user]\nBe brief.\n\nI am Mira Voss. Is my order late?{end}"
        f'[assistant]\n{{"name": "find", "arguments": {{"account": "AC-739104", "most": 2}}}}{end}'
        f"[user]\n{MESSAGES[3]['content']}{end}[assistant]\n"
    )
    assert encoder.encode_prompts([reply.prompt], [1]) == [encoder.tokenizer.encode(expected, add_special_tokens=False)]


def test_a_history_that_is_too_long_loses_its_start(tmp_path, untrained, store):
    model = with_template(untrained, store, WITH_TOOLS)
    long = [{"role": "system", "content": "Be brief. " * 400}, *MESSAGES[1:]]
    reply = rows_of(tmp_path, {"messages": long})[-1]
    (row,), unlimited = model.encode([reply.request]), copy.copy(model.encoder)
    unlimited.context = None
    whole = unlimited.encode([reply.request])[0].ids
    # It loses a quarter of the 512 tokens at a time, so that several turns begin alike.
    assert (384 < len(row.ids) <= 512, (len(whole) - len(row.ids)) % 128) == (True, 0)
    assert row.ids[1:] == whole[1 - len(row.ids) :]
    assert [each.fits for batch in model.reply([Query(reply.prompt, reply.answer)]) for each in batch.values()] == [
        True
    ]


def test_a_server_gets_the_history_and_not_the_answer(tmp_path):
    body = for_server(rows_of(tmp_path, {"messages": MESSAGES, "tools": TOOLS})[-1].prompt, None)
    call = CALL | {"function": {"name": "find", "arguments": '{"account": "AC-739104", "most": 2}'}}
    assert body == {"messages": [*MESSAGES[:2], MESSAGES[2] | {"tool_calls": [call]}, MESSAGES[3]], "tools": TOOLS}


@pytest.mark.parametrize("roles", [(), ("system",), ("user", "assistant")])
def test_a_server_is_always_asked_by_the_user_and_sees_how_to_begin(roles):
    chat = Chat((*(Message(role, "Hello.") for role in roles), Message("user", "Ring 555-904-1177.")))
    last = for_server(Prompt((chat.question,), "Ring", chat=chat).for_chat(), None)["messages"][-1]
    assert last["role"] == "user" and last["content"].endswith('Begin your reply with "Ring".')


def test_a_plain_template_teaches_no_empty_reply_after_a_tools_result(tmp_path, untrained, store):
    model = local(untrained(), store)
    _, result, reply = model.encode([row.request for row in rows_of(tmp_path, {"messages": MESSAGES})])
    end = model.encoder.tokenizer.eos_token_id
    assert reply.ids[: len(result.ids)] == result.ids and (result.ids.count(end), reply.ids[-1]) == (0, end)


def test_chats_that_only_open_alike_are_no_copies(tmp_path):
    opening = [MESSAGES[0], {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "This is Acme."}]
    hers = rows_of(tmp_path, {"messages": opening + MESSAGES[1:]})
    his = rows_of(tmp_path, {"messages": [*opening, {"role": "user", "content": "Bye"}, MESSAGES[4]]})
    assert not overlap.copies(hers, his)
    assert len(overlap.copies(hers, hers)) == 1
