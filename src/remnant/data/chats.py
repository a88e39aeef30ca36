"""Conversations, from the shapes in which trainers and servers keep them."""

import ast
import json
import warnings
from contextlib import suppress
from typing import Any

from remnant.core.chat import Call, Chat, Message
from remnant.data.tables.json_rows import AS_TYPED, Numeral
from remnant.data.tables.record import Record

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot", "agent", "ai", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "observation"), "tool"),
}
_READ_APART = ("role", "from", "content", "value", "text", "tool_calls", "function_call")
_LONGEST_PRINTED = 1_000_000


def read_chat(record: Record) -> Chat | None:
    """None if the row is no conversation.

    Some trainers split one into a `prompt` and a `completion`. Of a preference row, the `chosen` side is read, since
    that is what training teaches.
    """
    fields = record.fields
    question, answer = fields.get("question"), fields.get("answer") or fields.get("chosen")
    asked, answered = _as_list(question), _as_list(answer)
    if asked or answered:
        asked = asked or ([{"role": "user", "content": question}] if question else [])
        answered = answered or ([{"role": "assistant", "content": answer}] if answer else [])
        # The chosen side often repeats the prompt.
        listed = answered if answered[0:1] and _role(answered[0]) in ("system", "user") else asked + answered
    elif answer or not fields.get("messages"):
        return None
    elif not (listed := _as_list(fields["messages"])):
        raise record.error("""'messages' must be a list such as [{"role": "user", "content": "..."}, ...].""")
    messages = [each for message in listed for each in _messages(record, message)]
    if not any(part for message in messages if message.role != "system" for part in message.parts):
        raise record.error("its conversation has no text. Fill it in, or remove the row.")
    if messages[0].role != "system" and (system := record.text("system")):
        messages.insert(0, Message("system", system))
    tools = fields.get("tools") or fields.get("functions")
    return Chat(tuple(messages), as_json_text(offered) if (offered := _as_list(tools)) else "")


def chat_fields(chat: Chat) -> dict[str, object]:
    """The columns that `read_chat` reads back as this chat."""
    return {"messages": list(map(message_fields, chat.messages))} | (
        {"tools": json.loads(chat.tools)} if chat.tools else {}
    )


def message_fields(message: Message, *, as_objects: bool | None = None) -> dict[str, Any]:
    """A message in OpenAI's form. Arguments are written as the file had them, unless `as_objects` says otherwise."""

    def written(call: Call) -> dict[str, Any]:
        arguments: object = call.arguments
        if call.as_object if as_objects is None else as_objects:
            with suppress(ValueError):
                arguments = json.loads(call.arguments)
        named = {"id": call.id} if call.id else {}
        return named | {"type": "function", "function": {"name": call.name, "arguments": arguments}}

    calls = {"tool_calls": list(map(written, message.calls))} if message.calls else {}
    return {"role": message.role, "content": message.text, **dict(message.others), **calls}


def as_json_text(value: object) -> str:
    """As a template's `tojson` writes it."""

    def typed(part: object) -> object:
        if isinstance(part, dict):
            return {str(name): typed(inner) for name, inner in part.items()}
        if isinstance(part, list):
            return list(map(typed, part))
        return json.loads(part) if isinstance(part, Numeral) else part

    return json.dumps(typed(value), ensure_ascii=False, default=str)


def _as_list(value: object) -> list[dict[Any, Any]]:
    """The objects that a cell holds, if any. In a flat table they are written out, as JSON or as Python prints them."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        text = value.strip()
        try:
            value = AS_TYPED.decode(text)
        except (ValueError, RecursionError):
            unprintable = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
            with suppress(*unprintable), warnings.catch_warnings(action="ignore"):
                value = ast.literal_eval(text) if len(text) < _LONGEST_PRINTED else None
        # An answer may be JSON of any kind, and is then plain text.
        if isinstance(value, list) and not all(isinstance(each, dict) and _is_turn_or_tool(each) for each in value):
            return []
    return value if isinstance(value, list) and all(isinstance(each, dict) for each in value) else []


def _is_turn_or_tool(fields: dict[Any, Any]) -> bool:
    return _role(fields) is not None or "function" in fields or "parameters" in fields


def _role(message: dict[Any, Any]) -> str | None:
    named = (value for name, value in message.items() if str(name).lower() in ("role", "from") and value)
    return _ROLES.get(str(next(named, "")).strip().lower())


def _messages(record: Record, message: dict[Any, Any]) -> list[Message]:
    """One message, or several where a turn's content holds the results of tools."""
    fields = {str(name).lower(): value for name, value in message.items() if value is not None}
    if (role := _role(message)) is None:
        raise record.error("'messages' has a turn whose role is not system, user, assistant or tool. Rename it.")
    content = next((fields[name] for name in ("content", "value", "text") if name in fields), "")
    blocks = content if isinstance(content, list) and all(map(_is_block, content)) else []

    def of_type(kind: str) -> list[dict[str, Any]]:
        return [block for block in blocks if isinstance(block, dict) and block["type"] == kind]

    called = [*(_as_list(fields.get("tool_calls")) or []), *of_type("tool_use")]
    called += [fields["function_call"]] if isinstance(fields.get("function_call"), dict) else []
    others = tuple((name, value) for name, value in fields.items() if name not in _READ_APART and type(value) is str)
    own = Message(role, _text(record, content), tuple(map(_call, called)), others)
    results = [Message("tool", _text(record, block.get("content"))) for block in of_type("tool_result")]
    return results if results and not any(own.parts) else [*results, own]


def _is_block(part: object) -> bool:
    """A part of a turn's content, as against an element of a tool's result."""
    kinds = ("text", "image", "audio", "video", "file", "document", "tool_", "thinking", "input_", "output_")
    return isinstance(part, str) or (isinstance(part, dict) and str(part.get("type")).startswith(kinds))


def _text(record: Record, content: object) -> str:
    """Images and other media are left out. A tool's result may be an object."""
    if isinstance(content, list) and all(map(_is_block, content)):
        content = "".join(part if isinstance(part, str) else str(part.get("text") or "") for part in content)
    elif isinstance(content, list | dict):
        content = as_json_text(content)
    return record.as_text("messages", content) or ""


def _call(fields: dict[str, Any]) -> Call:
    function = fields["function"] if isinstance(fields.get("function"), dict) else fields
    arguments = function.get("arguments", function.get("input")) or {}
    as_object = not isinstance(arguments, str)
    text = as_json_text(arguments) if as_object else str(arguments)
    return Call(str(function.get("name") or ""), text, str(fields.get("id") or "") or None, as_object)
