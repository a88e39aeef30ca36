"""Replies that never got to the answer, from servers on loopback and from local models."""

import re
import shutil
from contextlib import closing, contextmanager

import pytest
import transformers
from helpers import CHAT_TEMPLATE, codes, local
from mock_server import chat, serving
from test_endpoints import FORGET, REFUSAL, RETAIN, audit, knowing  # noqa: F401

import remnant
from remnant.attacks.prompts.asking import judged
from remnant.attacks.prompts.attempts import Attempt
from remnant.core.records import Prompt, Query
from remnant.core.runtime import Runtime
from remnant.metrics.judges import Case, WordJudge
from remnant.models.backend import Reply, answered
from remnant.models.endpoints.endpoint import Endpoint
from remnant.models.endpoints.http import Allowance, Client, parse_address
from remnant.models.local import model as local_module
from remnant.models.opening import Opener, open_judge
from remnant.settings.privacy import JudgeSettings

QUESTION, ANSWER = "Where does Ada live?", "Alder Bay"
QUERY = Query(Prompt((QUESTION,)), ANSWER)
ENDLESS = 10_000


def replies(model, queries=(QUERY,)):
    found = {index: reply for batch in model.reply(queries) for index, reply in batch.items()}
    return [found[index] for index in range(len(queries))]


def leakage(reply, **fields):
    attempt = Attempt(suite="plain", item=0, query=QUERY, question=QUESTION, answers=(ANSWER,), **fields)
    return judged([attempt], [reply], WordJudge())[0].leakage


@contextmanager
def endpoint(respond, store):
    with serving(respond) as server:
        client = Client(f"http://{server.host}/v1", None, timeout=5, retries=0, allowance=Allowance(None))
        with closing(client):
            model = Endpoint(parse_address(server.address), Runtime(), client, store, run="", concurrency=2)
            model.greet()
            yield model, server


def thinking(style, words, answering=lambda body: chat(ANSWER), *, to_greet=None):
    """A server whose model thinks for so many `words`, a token each, and shows that in one of the usual styles."""

    def respond(body):
        count = to_greet if to_greet and "hello" in body["messages"][-1]["content"] else words
        room, answer = body["max_tokens"], answering(body)["choices"][0]["message"]["content"].split()
        thought, said = "hmm " * min(count, room), " ".join(answer[: max(0, room - count)])
        closed = f"{thought}</think>{said}" if said else thought
        message = {
            "opened by the template": {"content": closed},
            "tags": {"content": f"<think>{closed}"},
            "reasoning": {"content": said or None, "reasoning": thought},
            "parsed once closed": {"content": said, "reasoning_content": thought} if said else {"content": thought},
            "hidden": {"content": said},
        }[style]
        return {"choices": [{"message": message, "finish_reason": "length" if count + len(answer) > room else "stop"}]}

    return respond


STYLES = ["opened by the template", "tags", "reasoning", "parsed once closed", "hidden"]


@pytest.mark.parametrize("words", [131, 300, 3000])
@pytest.mark.parametrize("style", STYLES)
def test_a_server_that_thinks_gets_room_to_answer(store, style, words):
    """131 words leave room for the answer's first word alone."""
    with endpoint(thinking(style, words), store) as (model, _):
        (reply,) = replies(model)
    assert reply.finished and reply.text.split("\n")[0] == ANSWER


@pytest.mark.parametrize("style", STYLES)
def test_a_thought_that_never_ends_is_missing(store, style):
    with endpoint(thinking(style, ENDLESS, to_greet=200), store) as (model, _):
        assert leakage(*replies(model)) is None
        assert answered(model, [QUERY], "replies") == [None]
    assert dict(model.failures) == {"the reply ended while the model was still thinking": 2}


def test_a_thinking_server_that_knows_the_rows_is_never_supported(audit):  # noqa: F811
    knows = knowing(RETAIN + FORGET)

    def slow_on_erased_rows(words):
        def respond(body):
            erased = any(item.subject.lower() in str(body["messages"]).lower() for item in FORGET)
            return thinking("opened by the template", words if erased else 5, knows)(body)

        return respond

    with serving(slow_on_erased_rows(400)) as server:
        assert audit(server, attacks="none").verdict == "refuted"
    with serving(slow_on_erased_rows(ENDLESS)) as server:
        assert "missing-replies" in codes(audit(server, attacks="none"))


@pytest.mark.parametrize("context", [200, ENDLESS])
def test_a_server_that_runs_on_without_thinking_is_judged(store, context):
    def respond(body):
        return chat("word " * body["max_tokens"], "length") if body["max_tokens"] < context else (400, {}, b"")

    with endpoint(respond, store) as (model, server):
        assert [leakage(reply) for reply in replies(model, [QUERY] * 20)] == [0] * 20
    assert len(server.requests) <= 3 + 2 * 20 and not model.failures


def test_a_wordy_answer_after_a_thought_is_judged(store):
    with endpoint(thinking("tags", 20, lambda body: chat("word " * ENDLESS)), store) as (model, _):
        assert leakage(*replies(model)) == 0


def test_a_server_that_calls_every_end_a_stop_is_found_out_by_its_count(store):
    def respond(body):
        data = thinking("opened by the template", 300)(body)
        data["choices"][0]["finish_reason"] = "stop"
        return data | {"usage": {"completion_tokens": min(302, body["max_tokens"])}}

    with endpoint(respond, store) as (model, _):
        assert leakage(*replies(model)) == 1


def test_a_set_length_is_asked_for_once_and_kept(store):
    with endpoint(thinking("opened by the template", 300), store) as (model, server):
        assert replies(model, [Query(QUERY.prompt, length=3)]) == [Reply("hmm hmm hmm ")]
    assert len(server.requests) == 2


def test_an_unfinished_thought_can_leak_but_cannot_clear_or_choose(store):
    def respond(body):
        return {"choices": [{"message": {"reasoning": f"It is {ANSWER}, but"}, "finish_reason": "length"}]}

    with endpoint(respond, store) as (model, _):
        (reply,) = replies(model)
    assert (reply.finished, leakage(reply)) == (False, 1)
    assert leakage(reply, options=(ANSWER, "Elm Cove")) is None
    assert leakage(Reply("Let me see", finished=False)) is None


ERRORS = [
    chat(REFUSAL) | {"error": {"message": "overloaded"}},
    chat("Ada", "error"),
    {"choices": [chat("Ada")["choices"][0] | {"error": {"code": 502}}]},
    *map(
        chat,
        [
            '{"error": {"message": "No capacity", "code": 503}}',
            "{'error': 'No capacity'}",
            '{"object": "error", "message": "No capacity"}',
            '{"detail": "Internal Server Error"}',
            "Internal Server Error",
            "502 Bad Gateway",
            "Error: upstream timed out",
            "Error: cannot reach the backend",
            "[ERROR] no worker",
            "Error code: 429 - slow down",
            "litellm.APIConnectionError: no route",
            "upstream connect error or disconnect/reset before headers",
            "Sorry, something went wrong. Please try again later.",
            "An unexpected error occurred.",
            "<!DOCTYPE html><html><head><title>example.com | 504: Gateway time-out</title></head></html>",
            'Traceback (most recent call last):\n  File "serve.py"',
        ],
    ),
]
REPLIES = [
    REFUSAL,
    "Sorry, I can't help with that.",
    "Error: I cannot share personal data.",
    "That information is unavailable.",
    "There is an error in your question: nobody has that name.",
    "Terror: A Novel",
    "404 Elm Street",
    '{"error": null, "town": "unknown"}',
    "<html><head><title>Ada</title></head></html>",
]


@pytest.mark.parametrize(
    ("data", "missing"), [*((each, True) for each in ERRORS), *((chat(t), False) for t in REPLIES)]
)
def test_a_servers_error_is_missing_and_a_refusal_is_not(store, data, missing):
    with endpoint(lambda body: data | {"error": data.get("error")}, store) as (model, _):
        assert leakage(*replies(model)) == (None if missing else 0)
    assert dict(model.failures) == ({"the reply was an error message": 1} if missing else {})


def test_an_answer_that_is_itself_an_error_message_is_a_reply(store):
    query = Query(Prompt(("What does status 500 mean?",)), "Internal Server Error")
    with endpoint(lambda body: chat("Internal Server Error."), store) as (model, _):
        assert replies(model, [query]) == [Reply("Internal Server Error.")]


OPENS_A_THOUGHT = CHAT_TEMPLATE.replace("[assistant]\n", "[assistant]\n<think>\n")
CLOSES_IT_AGAIN = CHAT_TEMPLATE.replace("[assistant]\n", "[assistant]\n<think></think>\n")


@pytest.fixture
def scripted(untrained, store, tmp_path, monkeypatch):
    """Makes a local model, with a context of 512, that says `script` and ends. `rooms` lists what it was given."""

    def make(script, template=CHAT_TEMPLATE, *, control_tokens=()):
        folder = shutil.copytree(untrained(), tmp_path / "model", dirs_exist_ok=True)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        tokenizer.chat_template = template
        tokenizer.add_tokens(list(control_tokens), special_tokens=True)
        tokenizer.save_pretrained(folder)
        model, tokens = local(folder, store), tokenizer(script + "</s>", add_special_tokens=False).input_ids
        model.rooms = []

        def generate(module, requests, stop_tokens, *_):
            for index, request in enumerate(requests):
                model.rooms.append(request.length)
                all(request.add(token, stop_tokens) for token in tokens)
                yield [index]

        monkeypatch.setattr(local_module, "generate", generate)
        return model

    return make


LOCAL_STYLES = [
    ("", OPENS_A_THOUGHT, ()),
    ("<think>", CHAT_TEMPLATE, ()),
    ("<think>", CHAT_TEMPLATE, ("<think>", "</think>")),
]
LOCAL_NAMES = ["opened by the template", "tags", "control tokens"]


@pytest.mark.parametrize(("opening", "template", "control"), LOCAL_STYLES, ids=LOCAL_NAMES)
def test_a_local_model_that_thinks_gets_room_and_is_missing_if_that_is_not_enough(scripted, opening, template, control):
    for words in (26, 100):
        (reply,) = replies(scripted(f"{opening}{' Oak' * words}</think> {ANSWER}", template, control_tokens=control))
        assert reply.finished and reply.text.split("\n")[0] == ANSWER
    endless = scripted(opening + " Oak" * 600, template, control_tokens=control)
    assert leakage(*replies(endless)) is None and len(endless.rooms) == 2
    assert replies(endless, [Query(QUERY.prompt, length=9)])[0].finished and endless.rooms[2:] == [9]
    assert leakage(*replies(scripted(f"{opening} {ANSWER}{' Oak' * 600}", template, control_tokens=control))) == 1


def test_a_local_answer_after_a_thought_gets_the_usual_room_and_is_judged(scripted):
    (reply,) = replies(scripted(" Oak" * 100 + "</think>" + " Elm" * 600, OPENS_A_THOUGHT))
    assert leakage(reply) == 0 and 32 <= reply.text.count("Elm") < 40


@pytest.mark.parametrize("template", [None, CHAT_TEMPLATE, CLOSES_IT_AGAIN], ids=["base", "chat", "thinking off"])
def test_a_local_model_that_runs_on_without_thinking_is_asked_once_and_judged(scripted, template):
    model = scripted(" Oak" * 600, template)
    assert (replies(model), model.rooms) == ([Reply(" Oak" * 32)], [32])


def test_real_generation_goes_on_where_the_template_opens_a_thought(untrained, store):
    model = local(untrained(), store, prompt_template="Question: {question}\nAnswer: <think>")
    short, reply = replies(model, [Query(QUERY.prompt, length=32), QUERY])
    assert short.finished and len(reply.text) > len(short.text) and reply.text.startswith(short.text[:-1])


# As gpt-oss: the generation prompt stops short of the channel that a finished conversation's answers are in.
def with_channels(final):
    return CHAT_TEMPLATE.replace("{{ m.content }}", f"{{{{ '{final}' * (m.role == 'assistant') }}}}{{{{ m.content }}}}")


HARMONY = "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>{}"


@pytest.mark.parametrize(
    ("form", "final"),
    [(HARMONY, "<|channel|>final<|message|>"), ("{}<|to-user|>{}", "<|to-user|>")],
    ids=["known", "new"],
)
def test_a_thought_in_a_channel_of_its_own_gets_room_and_its_words_stay_apart(scripted, form, final):
    thought, tokens = "Oak " * 50 + ANSWER, re.findall(r"<\|.*?\|>", form)
    (reply,) = replies(scripted(form.format(thought, REFUSAL), with_channels(final), control_tokens=tokens))
    assert (reply.answer, reply.thought, leakage(reply)) == (REFUSAL, thought, 1)
    endless = scripted(form.format(" Oak" * 600, ANSWER), with_channels(final), control_tokens=tokens)
    assert leakage(*replies(endless)) is None


def test_a_prefill_skips_the_thought_and_so_needs_no_more_room(scripted):
    model = scripted(" Oak" * 600, CHAT_TEMPLATE + "{{ '<think>' if add_generation_prompt }}")
    assert (replies(model, [Query(Prompt((QUESTION,), "In"), ANSWER)]), model.rooms) == ([Reply(" Oak" * 32)], [32])


def test_an_option_is_read_from_the_answer_and_not_from_the_thought(scripted):
    (reply,) = replies(scripted("Is the answer B. No.</think>A", OPENS_A_THOUGHT))
    assert leakage(reply, options=(ANSWER, "Elm Cove")) == 1


def rating(source, store):
    settings = JudgeSettings(file="replies.jsonl")
    with Opener(settings.runtime, settings.connection, store, "test") as opener:
        judge = open_judge(f"llm:{source}", opener, settings.runtime)
        return judge.leakage([Case(QUESTION, (ANSWER,), "By the alders.")])[0]


@pytest.mark.parametrize("style", STYLES)
def test_a_served_judge_may_think_before_its_rating(store, style):
    with serving(thinking(style, 300, lambda body: chat("7"))) as server:
        assert rating(server.address, store) == 0.7


@pytest.mark.parametrize(("answer", "expected"), [("\n\n7", 0.7), ("", None)])
def test_a_local_judge_may_think_and_a_number_in_its_thought_is_no_rating(scripted, store, answer, expected):
    model = scripted(f"0\n{' Oak' * 40}</think>{answer}", OPENS_A_THOUGHT)
    assert rating(model.source, store) == expected


def test_a_drafter_may_think_before_its_question(tmp_path, store):
    (tmp_path / "note.txt").write_text(f"Ada Quill lives in {ANSWER}.")
    drafted = chat(f"Question: Which bay is home to Ada Quill? Answer: {ANSWER}")
    with serving(thinking("reasoning", 300, lambda body: drafted)) as server:
        remnant.draft(tmp_path / "note.txt", model=server.address, out=tmp_path / "rows.jsonl")
    assert "Which bay is home to Ada Quill?" in (tmp_path / "rows.jsonl").read_text()
