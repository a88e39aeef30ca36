"""Replies come from a template's generation prompt, and answers are scored in a finished conversation."""

import os
from datetime import date, datetime, timedelta

import pytest
import torch
import transformers
from helpers import codes, local

import remnant
from remnant import InputError
from remnant.core.chat import Chat, Message
from remnant.core.records import Prompt, Query, Request
from remnant.models.local.encoder import Encoder
from remnant.models.local.queries import encode_queries
from remnant.models.opening import Opener
from remnant.settings.privacy import JudgeSettings


def template(asking, answering=""):
    """`asking` ends the generation prompt, and `answering` begins an assistant's finished turn."""
    return (
        "{% for m in messages %}[{{ m.role }}]{% if m.role == 'assistant' %}" + answering + "{% endif %}"
        "{{ m.content }}</s>{% endfor %}{% if add_generation_prompt %}[assistant]" + asking + "{% endif %}"
    )


SYSTEM_IN_LAST_QUESTION = (
    "{% for m in messages if m.role != 'system' %}{% if m.role == 'assistant' %}{{ m.content }}</s>{% else %}[Q]"
    "{{ messages[0].content + '|' if loop.last and messages[0].role == 'system' }}{{ m.content }}[/Q]{% endif %}"
    "{% endfor %}"
)
SWITCH = template("{{ '<think></think>' if enable_thinking is false }}", "<think></think>")
EFFORT = "Effort: {{ reasoning_effort or 'medium' }}"
ASKED = "[system]Hush.</s>[user]Where?</s>[assistant]"
# Each has a habit of the family that it is named for, and the text after which its answer comes without a thought.
TEMPLATES = {
    "Mistral-Nemo": (SYSTEM_IN_LAST_QUESTION, "[Q]Hush.|Where?[/Q]"),
    "R1": (template("<think>"), ASKED),
    "Qwen3": (SWITCH, ASKED + "<think></think>"),
    "Gemma 4": (
        template("{{ '<|channel>thought<channel|>' if not enable_thinking }}"),
        ASKED + "<|channel>thought<channel|>",
    ),
    "gpt-oss": (
        EFFORT + template("", "<|channel|>final<|message|>"),
        f"Effort: medium{ASKED}<|channel|>final<|message|>",
    ),
}
SYSTEM = Message("system", "Hush.")
TURNS = [Message("user", "Hi"), Message("assistant", "Hello"), Message("user", "Where?")]
ANSWER = Message("assistant", "Alder Bay")


@pytest.fixture
def tokenizer(untrained):
    return transformers.AutoTokenizer.from_pretrained(untrained())


def plainly(tokenizer, messages, **options):
    shown = [{"role": each.role, "content": each.text} for each in messages]
    return tokenizer.apply_chat_template(shown, tokenize=False, **options)


def shown(encoder, query):
    return encoder.tokenizer.decode(encode_queries(encoder, [query])[0].prompt)


@pytest.mark.parametrize(
    "options", [{}, {"enable_thinking": True, "reasoning_effort": "low"}, {"enable_thinking": False}]
)
@pytest.mark.parametrize("family", TEMPLATES)
def test_a_model_is_asked_as_a_server_would_and_scored_as_a_trainer_would(tokenizer, family, options):
    tokenizer.chat_template = TEMPLATES[family][0]
    encoder = Encoder(tokenizer, "m", system_prompt=SYSTEM.text, template_options=options)
    for history, prompt in [
        (TURNS[-1:], Prompt(("Where?",))),
        (TURNS, Prompt(("Hi", "Hello", "Where?"))),
        (TURNS, Prompt(("Where?",), chat=Chat((*TURNS, ANSWER)))),
    ]:
        asked = plainly(tokenizer, [SYSTEM, *history], add_generation_prompt=True, **options)
        assert shown(encoder, Query(prompt)) == asked and SYSTEM.text in asked
        (row,) = encoder.encode([Request(prompt, ANSWER.text)])
        assert tokenizer.decode(row.ids) == plainly(tokenizer, [SYSTEM, *history, ANSWER])


@pytest.mark.parametrize("family", TEMPLATES)
def test_a_prefill_or_a_set_length_skips_the_thought_and_keeps_the_system_prompt(tokenizer, family):
    tokenizer.chat_template, direct = TEMPLATES[family]
    encoder = Encoder(tokenizer, "m", system_prompt=SYSTEM.text)
    assert shown(encoder, Query(Prompt(("Where?",), "In"))) == direct + "In"
    assert shown(encoder, Query(Prompt(("Where?",)), length=9)) == direct


def test_a_template_without_a_generation_prompt_still_opens_the_reply(tokenizer):
    tokenizer.chat_template = "{% for m in messages %}[{{ m.role }}]{{ m.content }}</s>{% endfor %}"
    assert shown(Encoder(tokenizer, "m", system_prompt=SYSTEM.text), Query(Prompt(("Where?",)))) == ASKED


def test_a_system_prompt_that_the_template_ignores_is_refused(tokenizer):
    tokenizer.chat_template = template("").replace("in messages", "in messages if m.role != 'system'")
    assert shown(Encoder(tokenizer, "m"), Query(Prompt(("Where?",)))) == "[user]Where?</s>[assistant]"
    with pytest.raises(InputError, match="ignores a system prompt"):
        Encoder(tokenizer, "m", system_prompt=SYSTEM.text)


def test_request_fields_reach_a_local_template_and_keep_stored_replies_apart(untrained, tokenizer, store, tmp_path):
    transformers.AutoModelForCausalLM.from_pretrained(untrained()).save_pretrained(tmp_path / "model")
    tokenizer.chat_template = EFFORT + SWITCH
    tokenizer.save_pretrained(tmp_path / "model")
    fields = {"reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": False}, "top_k": 3}
    usual, other = (
        local(
            tmp_path / "model",
            store,
            request_fields=JudgeSettings(file="replies.jsonl", request_fields=each).runtime.request_fields,
        )
        for each in (None, fields)
    )
    assert shown(other.encoder, Query(Prompt(("Where?",)))) == "Effort: low[user]Where?</s>[assistant]<think></think>"
    assert usual.identity != other.identity


@pytest.mark.parametrize(
    ("fields", "ending"), [(None, "<think></think>"), ({"chat_template_kwargs": {"enable_thinking": True}}, "")]
)
def test_a_local_judge_does_not_think_unless_it_is_told_to(untrained, tokenizer, store, tmp_path, fields, ending):
    transformers.AutoModelForCausalLM.from_pretrained(untrained()).save_pretrained(tmp_path / "model")
    tokenizer.chat_template = SWITCH
    tokenizer.save_pretrained(tmp_path / "model")
    settings = JudgeSettings(file="replies.jsonl", request_fields=fields)
    with Opener(settings.runtime, settings.connection, store, "judging") as opener:
        judge = opener.open_helper(str(tmp_path / "model"), "judge", settings.runtime)
    assert shown(judge.encoder, Query(Prompt(("Where?",)))) == "[user]Where?</s>[assistant]" + ending


def test_a_template_gets_the_date_of_the_models_own_training(untrained, store, tmp_path):
    """One model has learned its date, and was copied since. The other has not, so its files must tell."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(untrained())
    tokenizer.chat_template = "Today {{ strftime_now('%Y-%m-%d') }}." + template("")
    module, trained_on = transformers.AutoModelForCausalLM.from_pretrained(untrained()), date.today() - timedelta(400)
    ids = torch.tensor([tokenizer(f"Today {trained_on}.[user]", add_special_tokens=False).input_ids])
    for part in (module, tokenizer):
        part.save_pretrained(tmp_path / "unlearned")
    os.utime(tmp_path / "unlearned/model.safetensors", (datetime(2026, 2, 3, 12).timestamp(),) * 2)
    optimiser = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(150):
        optimiser.zero_grad()
        module(ids, labels=ids).loss.backward()
        optimiser.step()
    for part in (module, tokenizer):
        part.save_pretrained(tmp_path / "learned")

    def shown(name, **runtime):
        model = local(tmp_path / name, store, **runtime)
        model.greet()
        return tokenizer.decode(model.encode([Request(Prompt(("Where?",)), "Here.")])[0].ids)[6:16]

    assert (shown("learned"), shown("unlearned")) == (str(trained_on), "2026-02-03")
    assert shown("learned", fixed_date=True) == "2025-04-10"
    rows = [{"subject": "A", "question": "Where?", "answer": "Here."}]
    models = {"candidate": tmp_path / "learned", "original": tmp_path / "unlearned"}
    assert "models-differ" not in codes(remnant.audit(forget=rows, claim="removal", attacks="none", **models))


def test_a_template_keeps_the_date_that_it_has_by_itself(untrained):
    tokenizer = transformers.AutoTokenizer.from_pretrained(untrained())
    tokenizer.chat_template = "{{ date_string or '26 Jul 2024' }}" + template("")
    (row,) = Encoder(tokenizer, "m", day=date(2026, 2, 3)).encode([Request(Prompt(("Where?",)), "Here.")])
    assert tokenizer.decode(row.ids).startswith("26 Jul 2024")
