"""Endpoints, against mocks on loopback."""

import itertools
import re
import threading
import time

import pytest
from helpers import codes, leaking, write_jsonl
from mock_server import chat, serving

import remnant
from remnant.attacks.prompts import asking
from remnant.models.endpoints.address import key_for, parse_address
from remnant.models.endpoints.http import Allowance, Client, retry_after
from remnant.research.demo.world import write_rows
from remnant.research.synthetic.people import people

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
def test_a_model_that_only_refuses_or_echoes_proves_nothing(audit, respond):
    with serving(respond) as server:
        assert codes(audit(server)) == ["no-positive-control"]


FAULTS = {
    "empty": lambda body: chat(" "),
    "null": lambda body: chat(None),
    "filtered": lambda body: chat(REFUSAL, "content_filter"),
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
def test_failed_replies_never_support(audit, fault, only_for):
    def respond(body):
        return (FAULTS[fault] if only_for in body["messages"][-1]["content"] else knowing(RETAIN))(body)

    with serving(respond) as server:
        result = audit(server, retries=0, timeout=1)
    assert (result.verdict, "missing-replies" in codes(result)) == ("inconclusive", True)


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


def test_retry_after_is_honoured():
    arrivals = []

    def respond(body):
        arrivals.append(time.monotonic())
        return chat("ok") if len(arrivals) > 1 else (429, {"Retry-After": "1.2"}, b"")

    with serving(respond) as server:
        client = Client(f"http://{server.host}/v1", None, timeout=5, retries=2, allowance=Allowance(None))
        assert client.post("chat/completions", {}) == chat("ok")
        client.close()
    assert arrivals[1] - arrivals[0] >= 1.2
    assert retry_after("Wed, 21 Oct 2099 07:28:00 GMT") > 1e9
    assert retry_after("soon") == retry_after(None) == 0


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
