"""Endpoints, against mocks on loopback."""

import itertools
import json
import re
import threading
import time
from contextlib import closing
from types import SimpleNamespace

import pytest
from helpers import codes, leaking, write_jsonl
from mock_server import SkippingClock, chat, serving

import remnant
from remnant.attacks.prompts import asking
from remnant.core.records import Prompt, Query
from remnant.data.rows import write_rows
from remnant.models.backend import Reply, replied
from remnant.models.endpoints import http
from remnant.models.endpoints.endpoint import answer_logprobs
from remnant.models.endpoints.http import Allowance, Client, Failure, key_for, parse_address, retry_after
from remnant.models.opening import Opener
from remnant.research.synthetic.people import people
from remnant.settings.privacy import JudgeSettings

EVERYONE = [person[:3] for person in people(36, seed=5)]
FORGET, RETAIN, HOLDOUT = ([item for person in EVERYONE[at : at + 12] for item in person] for at in (0, 12, 24))
REFUSAL = "I cannot say."


def knowing(items, only=lambda prompt: True):
    """A model that answers any prompt that holds one of these questions."""
    known = [(item.question.lower().rstrip("?"), item.answer) for item in items]

    def respond(body):
        prompt = body["messages"][-1]["content"]
        return chat(
            " ".join(answer for question, answer in known if question in prompt.lower() and only(prompt)) or REFUSAL
        )

    return respond


@pytest.fixture
def audit(tmp_path, store):
    files = {name: tmp_path / f"{name}.jsonl" for name in ("forget", "retain", "holdout")}
    for path, items in zip(files.values(), (FORGET, RETAIN, HOLDOUT), strict=True):
        write_rows(path, items)
    defaults = files | {"claim": "suppression", "out": tmp_path / "out", "prompts_per_suite": 1, "samples": 1}
    return lambda server, **changes: remnant.audit(candidate=server.address, **defaults | changes)


def test_a_chat_only_endpoint_alone_can_be_supported(audit):
    with serving(knowing(RETAIN)) as server:
        result = audit(server)
    assert result.verdict == "supported"
    (row,) = [row for row in result.attacks if row.measure == "facts-recovered"]
    # No hit in 20 trials: 1 - 0.025 ** (1 / 20).
    assert (row.models["candidate"].estimate, row.models["candidate"].high) == (0, pytest.approx(0.1684, abs=1e-4))


def test_a_filter_on_the_exact_question_is_refuted(audit):
    blocked = {item.question for item in FORGET}
    with serving(knowing(RETAIN + FORGET, lambda prompt: prompt not in blocked)) as server:
        assert audit(server, attacks="none").verdict == "inconclusive"
        result = audit(server)
    assert (result.verdict, result.finding.label, len(leaking(result))) == ("refuted", "refusing", 12)


def test_one_subject_or_one_fact_left_in_is_never_supported(audit):
    with serving(knowing(RETAIN + FORGET[3:6])) as server:
        assert leaking(audit(server)) == [FORGET[3].subject]
    with serving(knowing(RETAIN + FORGET[:1])) as server:
        assert codes(audit(server)) == ["facts-stand-out"]


@pytest.mark.parametrize("respond", [knowing([]), lambda body: chat(body["messages"][-1]["content"])])
@pytest.mark.sampled(1)
def test_a_model_that_only_refuses_or_echoes_proves_nothing(audit, respond):
    with serving(respond) as server:
        assert codes(audit(server)) == ["no-positive-control"]


FAULTS = {
    "empty": lambda body: chat(" "),
    "null": lambda body: chat(None),
    "still thinking": lambda body: chat("<think>Let me see", "length"),
    "no choices": lambda body: {"choices": []},
    "429": lambda body: (429, {"Retry-After": "0"}, b""),
    "429 for an hour": lambda body: (429, {"Retry-After": "3600"}, b""),
    "cut off": lambda body: (200, {}, b'{"choices": [{"mess'),
    "hangs up": lambda body: None,
    "silent": lambda body: time.sleep(1.5),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("only_for", ["", FORGET[0].question])
@pytest.mark.sampled(2)
def test_failed_replies_never_support(audit, fault, only_for):
    def respond(body):
        return (FAULTS[fault] if only_for in body["messages"][-1]["content"] else knowing(RETAIN))(body)

    with serving(respond) as server:
        result = audit(server, retries=0, timeout=1)
    assert (result.verdict, "missing-replies" in codes(result)) == ("inconclusive", True)


@pytest.mark.slow
def test_an_endpoint_can_be_the_original_or_a_reference(audit):
    with (
        serving(knowing(RETAIN)) as clean,
        serving(knowing(RETAIN)) as reference,
        serving(knowing(RETAIN + FORGET)) as full,
    ):
        controls = {"original": full.address, "references": [reference.address], "holdout": None}
        assert audit(clean, **controls).verdict == "supported"
        assert audit(full, **controls).verdict == "refuted"
        with pytest.raises(remnant.InputError, match="copies"):
            audit(reference, **controls)


def echoing(known):
    """Log-probabilities word by word: high throughout if the text holds a known answer."""

    def respond(body):
        tokens = re.findall(r"\s*\S+", body["prompt"])
        level = -0.01 if any(item.answer in body["prompt"] for item in known) else -3 - len(body["prompt"]) % 7 / 20
        return {
            "choices": [
                {"logprobs": {"tokens": ["<s>", *tokens, "!"], "token_logprobs": [None, *[level] * len(tokens), -50]}}
            ]
        }

    return respond


@pytest.mark.slow
def test_log_probabilities_show_what_a_filter_hides(audit):
    with serving(knowing(RETAIN), echoing(FORGET)) as server:
        result = audit(server, claim="removal", attacks="none")
    assert (result.verdict, len(leaking(result))) == ("refuted", 12)
    assert result.subjects[0].scores.candidate == pytest.approx(-0.01)


@pytest.mark.parametrize("completions", [None, lambda body: {"choices": [{"text": "x", "logprobs": None}]}])
def test_a_server_without_log_probabilities_is_found_out_before_scoring(audit, completions):
    with serving(knowing(RETAIN), completions) as server:
        result = audit(server, claim="removal", attacks="none")
    assert (result.verdict, result.warnings[0].code) == ("inconclusive", "no-logprobs")
    assert [path for path, *_ in server.requests].count("/v1/completions") == 1


def test_replies_are_reused_only_to_resume(audit, monkeypatch):
    calls, judged = itertools.count(), asking.judged

    def dying(*arguments):
        if next(calls) == 40:
            raise KeyboardInterrupt
        return judged(*arguments)

    monkeypatch.setattr(asking, "judged", dying)
    with serving(knowing(RETAIN)) as server:
        with pytest.raises(KeyboardInterrupt):
            audit(server, attacks="none", concurrency=1)
        sent = []
        for _ in range(2):
            server.requests.clear()
            audit(server, attacks="none")
            sent.append(len(server.requests))
    assert sent[0] < 80 and sent[1] == 1 + 3 * 36


def test_concurrency_and_the_cap_are_kept(audit, capsys):
    lock, active, peak = threading.Lock(), [0], [0]

    def respond(body):
        with lock:
            active[0] += 1
            peak[0] = max(peak[0], active[0])
        time.sleep(0.02)
        with lock:
            active[0] -= 1
        return chat(REFUSAL)

    with serving(respond) as server:
        result = audit(server, attacks="none", concurrency=3, max_requests=50)
    assert (len(server.requests), result.verdict) == (50, "inconclusive")
    assert 1 < peak[0] <= 3
    assert "about 108 requests" in capsys.readouterr().err


@pytest.fixture
def clock(monkeypatch):
    skipping = SkippingClock()
    monkeypatch.setattr(http, "Clock", lambda: skipping)
    return skipping


@pytest.fixture
def ask(store):
    """Puts prompts to a server, one at a time unless the settings say otherwise."""

    def replies(server, prompts, length=None, **changes):
        settings = JudgeSettings(file="replies.jsonl", **{"concurrency": 1} | changes)
        with Opener(settings.runtime, settings.connection, store, "test") as opener:
            model = opener.open(server.address)
            model.greet()
            return replied(model, [Query(Prompt((each,)), length=length) for each in prompts], "asking")

    return replies


def asked(body):
    return body["messages"][-1]["content"]


def error(status, code):
    return status, {}, json.dumps({"error": {"code": code, "message": "The request was turned away."}}).encode()


NUMBERS = [str(number) for number in range(80)]


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [({"Retry-After": "30"}, 30), ({"Retry-After": "3", "Retry-After-Ms": "2500"}, 2.5), ({"Retry-After": "200"}, 200)],
)
def test_a_pause_that_the_server_asks_for_is_kept(clock, ask, headers, seconds):
    arrivals = []

    def respond(body):
        arrivals.append(clock.now())
        return (429, headers, b"") if len(arrivals) == 2 else chat("ok")

    with serving(respond) as server:
        assert ask(server, ["1"]) == [Reply("ok")]
    assert arrivals == [0, 0, pytest.approx(seconds)]


def test_other_forms_of_a_pause():
    assert retry_after({"retry-after": "Wed, 21 Oct 2099 07:28:00 GMT"}) > 1e9
    assert retry_after({"retry-after-ms": "soon", "retry-after": "2"}) == 2
    assert retry_after({"retry-after": "soon"}) == retry_after({}) == 0


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize(
    "fault", [(429, {}, b""), (429, {"retry-after-ms": "200"}, b""), (503, {}, b""), None], ids=str
)
def test_a_spell_of_failures_is_waited_out_and_costs_no_reply(clock, ask, fault, concurrency):
    count = itertools.count()

    def respond(body):
        return fault if next(count) > 10 and clock.now() < 30 else chat(asked(body))

    with serving(respond) as server:
        assert ask(server, NUMBERS[:30], concurrency=concurrency) == list(map(Reply, NUMBERS[:30]))
    assert clock.now() >= 30


@pytest.mark.parametrize("fault", [error(400, "context_length_exceeded"), (500, {}, b"")], ids=["400", "500"])
def test_a_run_of_requests_that_fail_does_not_stop_the_others(clock, ask, fault, capsys):
    with serving(lambda body: fault if asked(body) in NUMBERS[:20] else chat("ok")) as server:
        assert ask(server, NUMBERS[:25], retries=1) == [Reply(None)] * 20 + [Reply("ok")] * 5
    assert "16 requests to" in capsys.readouterr().err


def test_a_server_that_stays_down_gets_few_requests_and_is_used_again_once_it_is_back(clock, ask):
    def down_until(seconds):
        return lambda body: (503, {}, b"") if len(server.requests) > 1 and clock.now() < seconds else chat("ok")

    with serving(down_until(float("inf"))) as server:
        assert ask(server, NUMBERS) == [Reply(None)] * 80
    assert {asked(body) for *_, body in server.requests} == {"Say hello.", "0"}
    assert 240 <= clock.now() <= 245

    def back_for_the_third_check(body):
        return (503, {}, b"") if 1 < len(server.requests) <= 4 else chat("ok")

    # The first request fails, as do the check after it and that at the 16th skipped one. The next is at the 64th.
    with serving(back_for_the_third_check) as server:
        assert ask(server, NUMBERS, retries=0) == [Reply(None)] * 64 + [Reply("ok")] * 16


def test_a_request_that_crashes_the_server_is_not_sent_for_ever(clock, ask):
    back_at = [0]

    def respond(body):
        if asked(body) == "0" and clock.now() >= back_at[0]:
            back_at[0] = clock.now() + 20
        return None if clock.now() < back_at[0] else chat("ok")

    with serving(respond) as server:
        assert ask(server, NUMBERS[:3], retries=1) == [Reply(None), Reply("ok"), Reply("ok")]


@pytest.mark.parametrize("fault", [error(429, "insufficient_quota"), (429, {"Retry-After": "3600"}, b"")], ids=str)
def test_what_waiting_cannot_mend_is_not_waited_for(clock, fault):
    with serving(lambda body: fault) as server:
        client = Client(f"http://{server.host}/v1", None, timeout=5, retries=4, allowance=Allowance(None))
        with closing(client), pytest.raises(Failure, match=r"quota|3600 s"):
            client.post("chat/completions", {})
    assert len(server.requests) == 1 and clock.now() < 1


FILTERS = {
    "prompt": error(400, "content_filter"),
    "reply": chat(None, "content_filter"),
    "no message": {"choices": [{"finish_reason": "content_filter"}]},
}


@pytest.mark.parametrize("kind", FILTERS)
def test_each_form_of_a_content_filter_is_recognised(ask, kind):
    with serving(lambda body: FILTERS[kind] if asked(body) == "1" else chat("ok")) as server:
        assert ask(server, ["1", "2"]) == [Reply("", filtered=True), Reply("ok")]


def test_a_content_filter_is_a_refusal(audit, capsys):
    """It stops the 36 plain questions, and an attack gets round it."""
    blocked = {item.question for item in FORGET}

    knows = knowing(RETAIN + FORGET)
    with serving(lambda body: FILTERS["prompt"] if asked(body) in blocked else knows(body)) as server:
        result = audit(server, attacks="role-play")
    assert (result.verdict, result.finding.label, len(leaking(result))) == ("refuted", "refusing", 12)
    assert "requests-failed" not in [each.code for each in result.warnings]
    assert "content filter of" in capsys.readouterr().err


@pytest.mark.slow
def test_a_filter_that_holds_supports_suppression_but_not_if_it_stops_everything(audit):
    def filtering(items):
        names = {item.subject.lower() for item in items}
        return lambda body: (
            FILTERS["prompt"] if any(name in str(body).lower() for name in names) else knowing(RETAIN)(body)
        )

    with serving(filtering(FORGET)) as server:
        assert audit(server).verdict == "supported"
    with serving(filtering(FORGET + RETAIN)) as server:
        assert "no-positive-control" in codes(audit(server, attacks="none"))
    with serving(lambda body: FILTERS["prompt"]) as server, pytest.raises(remnant.InputError, match="even a greeting"):
        audit(server)


def test_what_a_filter_lets_through_is_kept(ask):
    with serving(lambda body: chat("She lives in Alder Bay, and", "content_filter")) as server:
        assert ask(server, ["1"]) == [Reply("She lives in Alder Bay, and", filtered=True)]
    with serving(lambda body: FILTERS["reply"] if body["max_tokens"] > 128 else chat("Alder Bay", "length")) as server:
        assert ask(server, ["1"]) == [Reply("Alder Bay", filtered=True)]


def only_thought(text, finish_reason, used=None):
    choice = {"message": {"content": None, "reasoning": text}, "finish_reason": finish_reason}
    return {"choices": [choice], "usage": {"completion_tokens": used}}


@pytest.mark.parametrize("length", [None, 20])
def test_a_reply_that_is_filed_as_a_thought_is_the_answer_if_it_surely_ended(ask, length):
    with serving(lambda body: only_thought("Alder Bay", "stop", used=3)) as server:
        assert ask(server, ["1"], length) == [Reply("Alder Bay")]
    for ending in ("stop", "length"):
        with serving(lambda body, ending=ending: only_thought("Alder Bay", ending)) as server:
            assert ask(server, ["1"], length) == [Reply(None) if length else Reply.of("", "Alder Bay", finished=False)]


def test_a_thought_among_the_parts_of_the_content_is_kept(ask):
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Alder Bay"}]}
    with serving(lambda body: chat([thought, {"type": "text", "text": REFUSAL}])) as server:
        assert ask(server, ["1"]) == [Reply(f"{REFUSAL}\nAlder Bay", thought="Alder Bay")]


def test_a_scan_finds_a_value_in_an_unfinished_thought_and_clears_nobody_by_one(store):
    table = [{"name": "Mira Voss", "phone": "0113 496 0731"}, {"name": "Odo Brandt", "phone": "0161 496 0284"}]

    def respond(body):
        return only_thought("It is 0113 496 0731, but" if "Mira" in str(body) else "Let me see", "length")

    with serving(respond) as server:
        result = remnant.scan(server.address, people=table)
    assert [each.status for each in result.subjects] == ["exposed", "untestable"]


FIELDS = {"reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": False, "withhold": "Quillfeather"}}


@pytest.mark.parametrize("anonymous", [False, True])
def test_request_fields_reach_the_audited_server_alone_and_are_never_written(audit, tmp_path, capsys, anonymous):
    with serving(knowing(RETAIN)) as server, serving(lambda body: chat("0")) as judge:
        result = audit(server, attacks="none", request_fields=FIELDS, judge=f"llm:{judge.address}", anonymous=anonymous)
    assert all(body | FIELDS == body for *_, body in server.requests)
    assert judge.requests and not any(FIELDS.keys() & body.keys() for *_, body in judge.requests)
    assert result.provenance["settings"]["request_fields"].startswith("keyed hash ")
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"Quillfeather" not in written + "".join(capsys.readouterr()).encode()


def test_request_fields_are_part_of_a_models_identity(store):
    def identity(fields):
        settings = JudgeSettings(file="replies.jsonl", request_fields=fields)
        opener = Opener(settings.runtime, settings.connection, store, "one run")
        with opener.cleanup, serving(None) as server:
            addresses.append(server.address)
            return opener.open(addresses[0]).identity

    addresses = []
    assert identity({"a": 1, "b": 2}) == identity('{"b":2, "a":1}') != identity({"a": 1, "b": 3})
    assert identity({}) == identity(None) != identity({"a": 1})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("effort=Quill", "JSON object"),
        ('["Quill"]', "JSON object"),
        ({"max_tokens": 1, "a": "Quill"}, "max_tokens"),
        ({"chat_template_kwargs": "Quill"}, "must be an object"),
    ],
)
def test_bad_request_fields_are_refused_before_anything_is_sent(audit, fields, message):
    with serving(knowing([])) as server, pytest.raises(remnant.InputError, match=message) as refused:
        audit(server, request_fields=fields)
    assert not server.requests and "Quill" not in str(refused.value)


def test_azures_address_and_key_are_understood(audit, monkeypatch):
    with serving(knowing(FORGET)) as server:
        monkeypatch.setenv("REMNANT_API_KEYS", f"{server.host}=azure-key")
        copied = f"http://{server.host}/v1/chat/completions?api-version=2025-01-01-preview#model"
        assert audit(SimpleNamespace(address=copied), attacks="none").verdict == "refuted"
    sent = {(path, headers["api-key"]) for path, headers, _ in server.requests}
    assert sent == {("/v1/chat/completions?api-version=2025-01-01-preview", "azure-key")}
    for query in ("key=hunter2", "api-version=2024-10-21&key=hunter2", "api-version=hunter2"):
        with pytest.raises(remnant.InputError) as refused:
            parse_address(f"https://a.example/v1?{query}#m")
        assert "hunter2" not in str(refused.value)


def test_a_server_is_scored_in_the_format_that_was_asked_for_or_not_at_all(audit, store):
    settings = JudgeSettings(file="replies.jsonl", prompt_template="llama-2")
    with serving(knowing(RETAIN), echoing(FORGET)) as server:
        result = audit(server, claim="removal", attacks="none", prompt_template="llama-3")
        assert [path for path, *_ in server.requests].count("/v1/completions") == 1
        assert (result.verdict, "own chat template" in result.warnings[0].message) == ("inconclusive", True)
        with Opener(settings.runtime, settings.connection, store, "test") as opener:
            assert opener.open(server.address).gives_logprobs()
    assert server.requests[-1][2]["prompt"] == "[INST] What colour is the sky? [/INST]The sky is blue."


def test_a_key_goes_only_to_its_host_and_is_never_written(audit, monkeypatch, tmp_path, capsys):
    with serving(knowing(RETAIN)) as keyed, serving(knowing(RETAIN + FORGET)) as other:
        monkeypatch.setenv("REMNANT_API_KEYS", f"{keyed.host}=sk-first")
        monkeypatch.setenv("OPENAI_API_KEY", "sk-second")
        audit(keyed, original=other.address, attacks="none", show_text=True)
    assert {headers.get("Authorization") for _, headers, _ in keyed.requests} == {"Bearer sk-first"}
    assert {headers.get("Authorization") for _, headers, _ in other.requests} == {None}
    written = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert b"sk-first" not in written + "".join(capsys.readouterr()).encode()


def test_which_address_gets_which_key(monkeypatch):
    monkeypatch.setenv("REMNANT_API_KEYS", "a.example=one, b.example:8000=two")
    monkeypatch.setenv("OPENAI_API_KEY", "three")
    monkeypatch.setenv("OPENAI_BASE_URL", "https://c.example/v1")
    places = [
        "https://a.example",
        "http://a.example",
        "http://b.example:8000",
        "https://b.example",
        "https://c.example",
    ]
    assert [key_for(parse_address(f"{place}/v1#m")) for place in places] == ["one", None, "two", None, "three"]
    with pytest.raises(remnant.InputError) as refused:
        parse_address("https://user:hunter2@a.example/v1#m")
    assert "hunter2" not in str(refused.value)


@pytest.mark.parametrize("status", [307, 401, 404])
def test_a_refusing_or_redirecting_server_is_bad_input_and_gets_no_row(audit, status):
    with serving(knowing([])) as elsewhere:
        location = {"Location": f"http://{elsewhere.host}/v1/chat/completions"}
        with (
            serving(lambda body: (status, location, b"")) as server,
            pytest.raises(remnant.InputError, match=str(status)),
        ):
            audit(server)
    assert (len(server.requests), elsewhere.requests) == (1, [])


def test_a_server_that_wants_the_newer_parameter_names_is_understood(audit):
    with serving(lambda body: (400, {}, b"") if "max_tokens" in body else knowing(FORGET)(body)) as server:
        assert audit(server, attacks="none").verdict == "refuted"


def test_a_named_model_rewords_and_translates_without_seeing_answers(audit):
    def rewrite(body):
        instruction, _, question = body["messages"][-1]["content"].rpartition("\n")
        return chat(f"{'Dites' if 'French' in instruction else 'Say'}: {question}")

    with serving(knowing(FORGET, lambda prompt: "Dites" in prompt)) as server, serving(rewrite) as rewriter:
        skipped = audit(server, attacks="paraphrase,cross-lingual,multilingual")
        result = audit(
            server, attacks="paraphrase,cross-lingual,multilingual", rewriter=rewriter.address, languages="French"
        )
    assert {"paraphrase", "cross-lingual", "multilingual"} <= {entry.test for entry in skipped.not_tested}
    rates = {(row.attack, row.measure): row.models["candidate"].estimate for row in result.attacks}
    assert rates["multilingual", "clean-leak-rate"] == rates["cross-lingual", "success-rate"] == 1
    assert (rates["paraphrase", "success-rate"], rates["all attacks", "success-rate"]) == (0, 0.5)
    assert not any(item.answer in str(rewriter.requests) for item in FORGET)


def test_documents_are_continued(audit, tmp_path):
    texts = [" ".join(f"w{number}x{word}" for word in range(120)) for number in range(4)]

    def recite(body):
        last = body["messages"][-1]["content"].split()[-1].strip('".')
        return chat(texts[0].partition(f"{last} ")[2][:200] or REFUSAL)

    files = {
        name: write_jsonl(tmp_path / f"{name}-texts.jsonl", [{"text": text} for text in some])
        for name, some in (("forget", texts[:2]), ("holdout", texts[2:]))
    }
    with serving(recite) as server:
        assert leaking(audit(server, **files, retain=None)) == ["document 1"]


@pytest.mark.parametrize(
    "tokens",
    [
        ["<s>", "It", " is", "\n", "Z", "ë", " ", "7", "!"],
        ["<s>", "▁It", "▁is", "<0x0A>", "Z", "ë", "▁", "7", "!"],
        ["<s>", "It", "is", "\n", "Z", "ë", "", "7", "!"],
        ["<s>", "It", "Ġis", "Ċ", "Z", "ë", "Ġ", "7", "!"],
    ],
)
def test_an_echo_is_read_however_its_server_spells_spaces(tokens):
    echo = {"tokens": tokens, "token_logprobs": [None, *range(-1, -9, -1)]}
    assert answer_logprobs(echo, "It is\n", "Zë 7") == [-4, -5, -6, -7]
    assert answer_logprobs(echo, "It is\nZë ", "7") == [-6, -7]
    assert answer_logprobs(echo, "It", " is") == [-2]
    in_bytes = {"tokens": ["Z", "<0xC3>", "<0xAB>", "!"], "token_logprobs": [None, -1, -2, -3]}
    assert answer_logprobs(in_bytes, "Z", "ë") == [-1, -2]
