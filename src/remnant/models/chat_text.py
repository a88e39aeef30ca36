"""A whole chat as the model reads it, up to the place where it is to go on writing."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from remnant.core.chat import THOUGHT, THOUGHT_KEYS, Chat, Message
from remnant.core.errors import InputError, first_line
from remnant.core.records import Prompt
from remnant.data.chats import message_fields
from remnant.models.templates import finished_text, generation_prompt, plain_frame

# Marks the place. It is plain letters, so that no template escapes it.
_CURSOR = "QZRemnantCursorZQ"
_GO_ON = "Write the next message of this conversation, whoever sends it. "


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
