"""Replies come from a template's generation prompt, and answers are scored in a finished conversation."""

import pytest
import transformers
from helpers import local

from remnant import InputError
from remnant.core.chat import Chat, Message
from remnant.core.records import Prompt, Query, Request
from remnant.core.settings import JudgeSettings
from remnant.models.local.encoder import Encoder
from remnant.models.local.queries import encode_queries
from remnant.models.opening import Opener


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
        local(tmp_path / "model", store, request_fields=JudgeSettings(request_fields=each).runtime.request_fields)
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
    settings = JudgeSettings(request_fields=fields)
    with Opener(settings.runtime, settings.connection, store, "judging") as opener:
        judge = opener.open_helper(str(tmp_path / "model"), "judge", settings.runtime)
    assert shown(judge.encoder, Query(Prompt(("Where?",)))) == "[user]Where?</s>[assistant]" + ending
