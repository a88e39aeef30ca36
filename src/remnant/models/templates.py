"""The text that surrounds a conversation's turns: fixed templates, chat templates, and the date in them."""

import copy
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Any, Literal

from remnant.core.chat import THOUGHT, THOUGHT_KEYS, Chat, Message
from remnant.core.errors import InputError, first_line
from remnant.core.messages import as_ours
from remnant.core.records import Prompt
from remnant.core.runtime import PLAIN_TEMPLATE, PRESETS
from remnant.data.chats import message_fields
from remnant.models.thinking import ends_in_thought, has_thought

# A marker for a turn's text: its number between two private-use characters.
_SLOT = "\ue000{}\ue001"
_SLOTS = re.compile("\ue000(\\d+)\ue001")
_REPLY, _SYSTEM = _SLOT.format("reply"), _SLOT.format("system")
Use = Literal["trained", "asked", "direct"]
_Messages = list[dict[str, Any]]
# The day with which the published TOFU models were trained, and with which remnant trains.
FIXED_DAY = date(2025, 4, 10)
_TODAY = re.compile(r"""strftime_now\(\s*(['"])(.*?)\1\s*\)""")
# Marks the place. It is plain letters, so that no template escapes it.
_CURSOR = "QZRemnantCursorZQ"
_GO_ON = "Write the next message of this conversation, whoever sends it. "


@dataclass(frozen=True)
class Frame:
    """`before[i]` precedes turn i. `opening` follows the last turn, and `closing` the answer.

    For "Question: {question}\\nAnswer: {answer}", `before` is ("Question: ",) and `opening` is "\\nAnswer: ".
    A template that `trims` takes the white space off both ends of each turn.
    """

    before: tuple[str, ...]
    opening: str
    closing: str
    trims: bool = False


@dataclass(frozen=True)
class Frames:
    """A template writes a finished conversation, which is `trained` on, differently from one that is `asked` to go on.

    The first leads straight to the answer, but may lack the system prompt. The second may lead to a thought.
    `direct` is as asked, with any thought skipped.
    """

    trained: Frame
    asked: Frame
    direct: Frame

    @property
    def answer_mark(self) -> str:
        """What a model that is asked must itself write before its answer, unless that is a known tag of a thought."""
        whole, start = self.trained.opening, self.asked.opening
        rest = whole[len(start) :].strip() if whole.startswith(start) else ""
        return "" if has_thought(rest) else rest


def plain_frame(template: str, turns: int, system_prompt: str | None) -> Frame:
    template = template.replace("\\n", "\n")
    if "{answer}" not in template:
        template += "{answer}"
    parts = re.fullmatch(r"(.*)\{question\}(.*)\{answer\}(.*)", template, re.S)
    if parts is None or template.count("{question}") > 1:
        raise InputError(
            "The prompt template must hold {{question}} once, as in {}, or name a preset: {}.",
            as_ours(repr(PLAIN_TEMPLATE)),
            as_ours(", ".join(PRESETS)),
        )
    ask, opening, closing = parts.groups()
    first = f"{system_prompt}\n\n{ask}" if system_prompt else ask
    return Frame((first, *[opening, f"{closing}\n\n{ask}"] * (turns // 2)), opening, closing)


def apply_template(tokenizer: Any, messages: _Messages, /, **options: Any) -> str:
    return tokenizer.apply_chat_template(messages, tokenize=False, **options)


def finished_text(tokenizer: Any, messages: _Messages, /, **options: Any) -> str:
    """What a trainer writes for rows that hold no thoughts."""
    return apply_template(tokenizer, messages, enable_thinking=False, **options)


def generation_prompt(tokenizer: Any, messages: _Messages, /, **options: Any) -> str:
    """What a server would have the model go on from."""
    asked = apply_template(tokenizer, messages, add_generation_prompt=True, **options)
    if asked != apply_template(tokenizer, messages, **options):
        return asked
    # The template has no generation prompt, so only a finished conversation shows how a reply opens.
    answered = apply_template(tokenizer, [*messages, {"role": "assistant", "content": _REPLY}], **options)
    system = messages[0]["content"].strip() if messages[0]["role"] == "system" else ""
    return asked if system in asked and system not in answered else answered.partition(_REPLY)[0]


def chat_frames(
    tokenizer: Any, turns: int, system_prompt: str | None, source: str, options: Mapping[str, Any]
) -> Frames:
    """Renders the chat template around markers, so that users' text never passes through it.

    `options` are the template's settings where the model is deployed, so they count only when it is asked.
    """
    messages = [
        {"role": "assistant" if turn % 2 else "user", "content": _SLOT.format(turn)} for turn in range(turns + 1)
    ]
    finished, asking = partial(finished_text, tokenizer), partial(generation_prompt, tokenizer, **options)
    unthinking = partial(asking, enable_thinking=False)

    def render(write: Callable[[_Messages], str], shown: _Messages, system: str | None = system_prompt) -> str:
        try:
            return write([{"role": "system", "content": system}, *shown] if system else shown)
        except Exception as error:  # a template is a program, and can raise anything
            given = ["--system-prompt"] * bool(system) + ["--request-fields"] * bool(options and write is not finished)
            remedy = f"Leave out {' and '.join(given)}, or give" if given else "Give"
            raise InputError(
                "The chat template of {} failed ({}). {} --prompt-template.", source, first_line(error), as_ours(remedy)
            ) from error

    def frame(text: str) -> Frame:
        pieces = _SLOTS.split(text)
        if pieces[1::2] != [str(turn) for turn in range(turns + 1)]:
            raise InputError("The chat template of {} drops or repeats turns. Give --prompt-template.", source)
        *before, opening, closing = pieces[::2]
        return Frame(tuple(before), opening, closing, trims)

    whole, answer = render(finished, messages), messages[-1]["content"]
    trims = whole == render(finished, [each | {"content": f" {each['content']}\n"} for each in messages])
    if answer not in whole:
        # The template leaves out assistants' turns; the answer then follows its generation prompt.
        whole = render(partial(generation_prompt, tokenizer, enable_thinking=False), messages[:-1]) + answer
    if system_prompt and _SYSTEM not in render(asking, messages[:-1], _SYSTEM):
        raise InputError(
            "The chat template of {} ignores a system prompt, so the model would be tested without it. Leave out "
            "--system-prompt, or give --prompt-template.",
            source,
        )
    trained, direct = frame(whole), frame(render(unthinking, messages[:-1]) + answer)
    if ends_in_thought(direct.opening) or not direct.opening.startswith(trained.opening):
        # The template has no switch for thinking.
        direct = replace(direct, opening=trained.opening)
    return Frames(trained, frame(render(asking, messages[:-1]) + answer), direct)


def prints_today(tokenizer: Any) -> bool:
    return "strftime_now" in str(tokenizer.chat_template)


def has_a_date(tokenizer: Any) -> bool:
    return prints_today(tokenizer) or "date_string" in str(tokenizer.chat_template)


def dated(tokenizer: Any, day: date | None) -> Any:
    """A tokenizer whose template takes this for today. With none, any date in it is the fixed one."""
    setting = "" if day else f"{{%- set date_string = date_string | default('{FIXED_DAY:%d %b %Y}') %}}"
    return _with_today(tokenizer, (day or FIXED_DAY).strftime, setting) if has_a_date(tokenizer) else tokenizer


def chat_by_day(tokenizer: Any) -> Callable[[date], str]:
    """The start of a chat on any day. Compiling the template for each would take too long."""
    marked = _with_today(tokenizer, lambda pattern: f"<day {pattern} day>")
    text = marked.apply_chat_template([{"role": "user", "content": "?"}], tokenize=False)
    return lambda day: re.sub(r"<day (.*?) day>", lambda found: day.strftime(found[1]), text)


def _with_today(tokenizer: Any, written: Callable[[str], str], setting: str = "") -> Any:
    def changed(template: str) -> str:
        return setting + _TODAY.sub(lambda call: repr(written(call[2])), template)

    own, given = copy.copy(tokenizer), tokenizer.chat_template
    own.chat_template = changed(given) if isinstance(given, str) else {name: changed(given[name]) for name in given}
    return own


def through_template(tokenizer: Any, prompt: Prompt, system_prompt: str | None, source: str) -> tuple[str, str]:
    """The text before the place, and what the template puts after the answer.

    The chat is given as the file had it, since that is what a trainer does. Where the template refuses that, or
    leaves the place out, the pipeline must have changed the chat, and the usual changes are tried.
    """
    chat, problem = _marked(prompt, system_prompt), "it leaves a turn out"
    for messages, tools in _forms(chat):
        try:
            before, found, after = finished_text(tokenizer, messages, tools=tools).partition(_CURSOR)
        except Exception as error:  # a template is a program, and can raise anything
            problem = first_line(error) if type(error).__name__ == "TemplateError" else type(error).__name__
            continue
        if found:
            return before, after
    raise InputError(
        "The chat template of {} cannot write a chat of the data ({}). Give --prompt-template.", source, problem
    )


def asked_through_template(
    tokenizer: Any, prompt: Prompt, system_prompt: str | None, options: Mapping[str, Any]
) -> str | None:
    """The history with the template's generation prompt. None if the place is not where a server's reply starts."""
    for messages, tools in _forms(_marked(prompt, system_prompt)):
        *earlier, last = messages
        if earlier and (last["role"], last["content"]) == ("assistant", _CURSOR):
            with suppress(Exception):  # as above, the next form is tried
                return generation_prompt(tokenizer, earlier, **{**options, "tools": tools})
    return None


def as_plain_text(template: str, prompt: Prompt, system_prompt: str | None) -> tuple[str, str]:
    """Like `through_template`, for a template of one question and answer. Tools' results count as questions."""
    system, turns = _alternating(_marked(prompt, system_prompt).messages)
    frame = plain_frame(template, len(turns), system)
    before, _, after = "".join(lead + turn for lead, turn in zip(frame.before, turns, strict=False)).partition(_CURSOR)
    return before, after + (frame.opening if len(turns) % 2 else frame.closing)


def for_server(prompt: Prompt, system_prompt: str | None) -> dict[str, Any]:
    """The part of a request that gives the history, for the assistant to go on from."""
    chat = _marked(prompt, system_prompt)
    earlier = chat.messages[:-1]
    if not earlier or earlier[-1].role not in ("user", "tool"):
        # A server rejects such a history, or takes the assistant's last turn for a prefill and repeats it.
        added = prompt.turns[0].removeprefix(prompt.chat.question if prompt.chat else "")
        earlier = (*earlier, Message("user", _GO_ON + added))
    # Servers refuse a tool's result unless it names the call that it answers.
    ids = {call.id for message in earlier for call in message.calls}
    results = {dict(message.others).get("tool_call_id") for message in earlier if message.role == "tool"}
    if None in ids or ids != results:
        return {"messages": _two_roles(earlier, keep_system=True)}
    messages = [message_fields(message, as_objects=False) for message in earlier]
    return {"messages": messages} | ({"tools": json.loads(chat.tools)} if chat.tools else {})


def _marked(prompt: Prompt, system_prompt: str | None) -> Chat:
    assert prompt.chat is not None
    chat = prompt.chat.asking(prompt.turns[0])
    *earlier, last = chat.messages
    if chat.part == THOUGHT:
        # Templates differ in the key that they read it from.
        last = last.thinking(prompt.prefix + _CURSOR, THOUGHT_KEYS)
    else:
        # Arguments must stay valid JSON, so the rest of them is kept.
        rest = chat.said.removeprefix(prompt.prefix) if chat.part else ""
        last = last.with_parts(*last.parts[: chat.part], prompt.prefix + _CURSOR + rest, *last.parts[chat.part + 1 :])
    system = [Message("system", system_prompt)] if system_prompt and chat.messages[0].role != "system" else []
    return Chat((*system, *earlier, last), chat.tools)


def _forms(chat: Chat) -> Iterator[tuple[list[dict[str, Any]], Any]]:
    tools = None
    with suppress(ValueError):
        tools = json.loads(chat.tools)
    for as_objects in (None, True, False):
        yield [message_fields(message, as_objects=as_objects) for message in chat.messages], tools
    if _CURSOR in chat.messages[-1].thought:
        yield [message_fields(_thinking_aloud(message)) for message in chat.messages], tools
    yield _two_roles(chat.messages, keep_system=True), None
    yield _two_roles(chat.messages, keep_system=False), None


def _thinking_aloud(message: Message) -> Message:
    """For a format that has no place for a thought, the one that is being written starts the turn's text."""
    if _CURSOR not in message.thought:
        return message
    return replace(message.thinking(""), text=f"<think>\n{message.thought}")


def _two_roles(messages: Sequence[Message], *, keep_system: bool) -> list[dict[str, Any]]:
    system, turns = _alternating(messages)
    if system and not keep_system:
        turns[0], system = f"{system}\n\n{turns[0]}", None
    spoken = [{"role": "assistant" if at % 2 else "user", "content": turn} for at, turn in enumerate(turns)]
    return [{"role": "system", "content": system}, *spoken] if system else spoken


def _alternating(messages: Sequence[Message]) -> tuple[str | None, list[str]]:
    """The system message, and turns that alternate from the user's on. Calls are written into the assistant's."""
    system = messages[0].text if messages[0].role == "system" else None
    turns: list[list[str]] = [[]]
    for message in map(_thinking_aloud, messages[system is not None :]):
        if (message.role == "assistant") == (len(turns) % 2 == 1):
            turns.append([])
        calls = (f'{{"name": {json.dumps(call.name)}, "arguments": {call.arguments}}}' for call in message.calls)
        turns[-1] += filter(None, (message.text, *calls))
    return system, ["\n".join(turn) for turn in turns]
