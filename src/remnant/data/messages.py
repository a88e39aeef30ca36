"""One turn of a conversation, from the forms in which trainers and servers write it."""

import ast
import json
import warnings
from contextlib import suppress
from typing import Any, Literal

from remnant.core.chat import THOUGHT_KEYS, Call, Message
from remnant.data.tables.json_rows import AS_TYPED, Numeral
from remnant.data.tables.record import Record

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot", "agent", "ai", "function_call"), "assistant"),
    **dict.fromkeys(("tool", "function", "ipython", "observation"), "tool"),
}
_CONTENT = ("content", "value", "text", "parts")
_READ_APART = ("role", "from", *_CONTENT, "tool_calls", "function_call")
_LONGEST_PRINTED = 1_000_000

_Kind = Literal["text", "thought", "call", "result", "media"]
# A block says what it is by how its `type` starts or, in Gemini's and Bedrock's forms, by its key.
_TYPES: dict[_Kind, tuple[str, ...]] = {
    "thought": ("thinking", "reasoning", "redacted_thinking"),
    "call": ("tool_use", "tool_call"),
    "result": ("tool_result",),
    "text": ("text", "input_", "output_"),
    "media": ("image", "audio", "video", "file", "document", "tool"),
}
_KEYS: dict[_Kind, tuple[str, ...]] = {
    "thought": ("reasoningContent",),
    "call": ("functionCall", "function_call", "toolUse"),
    "result": ("functionResponse", "function_response", "toolResult"),
    "text": ("text", "json"),
    "media": ("fileData", "file_data", "inlineData", "inline_data", "image", "video", "audio", "document"),
}


def messages_of(record: Record, turn: dict[Any, Any]) -> list[Message]:
    """One message, or several where a turn's content holds the results of tools."""
    fields = {str(name).lower(): value for name, value in turn.items() if value is not None}
    if (role := role_of(turn)) is None:
        raise record.error("'messages' has a turn whose role is not system, user, assistant or tool. Rename it.")
    content = next((fields[name] for name in _CONTENT if name in fields), "")
    # What a tool returns may list objects that have a `text` among other things.
    if role == "tool" and "parts" not in fields and any("type" not in each for each in objects_in(content)):
        content = content if isinstance(content, str) else as_json_text(content)
    blocks = _blocks(content) or []

    def of_kind(kind: _Kind) -> list[Any]:
        return [body for own, body in blocks if own == kind]

    called = [*objects_in(fields.get("tool_calls")), *filter(None, map(_as_object, of_kind("call")))]
    called += [fields["function_call"]] if isinstance(fields.get("function_call"), dict) else []
    others = {name: value for name, value in fields.items() if name not in _READ_APART and type(value) is str}
    if thought := "\n".join(filter(None, map(_words, of_kind("thought")))):
        others[THOUGHT_KEYS[0]] = thought
    own = Message(role, text_of(record, content), tuple(map(_call, called)), tuple(others.items()))
    results = [
        Message("tool", text_of(record, body.get("content", body.get("response")))) for body in of_kind("result")
    ]
    return results if results and not any(own.parts) else [*results, own]


def role_of(turn: dict[Any, Any]) -> str | None:
    named = (value for name, value in turn.items() if str(name).lower() in ("role", "from") and value)
    # Gemini lets a single question go without a role.
    return _ROLES.get(str(next(named, "user" if turn.get("parts") else "")).strip().lower())


def text_of(record: Record, content: object) -> str:
    """Images and other media are left out. A tool's result may be an object."""
    if (blocks := _blocks(content)) is not None:
        content = "".join(_words(body) for kind, body in blocks if kind == "text")
    elif isinstance(content, list | dict):
        content = as_json_text(content)
    return record.as_text("messages", content) or ""


def objects_in(value: object) -> list[dict[Any, Any]]:
    """The objects that a cell lists, if any. In a flat table they are written out, as JSON or as Python prints them."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        value = written_out(value)
        # An answer may be JSON of any kind, and is then plain text.
        if isinstance(value, list) and not all(isinstance(each, dict) and _is_turn_or_tool(each) for each in value):
            return []
    return value if isinstance(value, list) and all(isinstance(each, dict) for each in value) else []


def written_out(text: str) -> object:
    """The list or object that a cell spells out, or None."""
    with suppress(ValueError, RecursionError):
        return AS_TYPED.decode(text.strip())
    unprintable = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
    with suppress(*unprintable), warnings.catch_warnings(action="ignore"):
        return ast.literal_eval(text.strip()) if len(text) < _LONGEST_PRINTED else None
    return None


def as_json_text(value: object) -> str:
    """As a template's `tojson` writes it."""

    def typed(part: object) -> object:
        if isinstance(part, dict):
            return {str(name): typed(inner) for name, inner in part.items()}
        if isinstance(part, list):
            return list(map(typed, part))
        return json.loads(part) if isinstance(part, Numeral) else part

    return json.dumps(typed(value), ensure_ascii=False, default=str)


def _is_turn_or_tool(fields: dict[Any, Any]) -> bool:
    return role_of(fields) is not None or "function" in fields or "parameters" in fields


def _blocks(content: object) -> list[tuple[_Kind, Any]] | None:
    """The parts of a turn's content, each with its kind. None for anything else, such as a tool's list."""
    if not isinstance(content, list):
        return None
    blocks = list(filter(None, map(_block, content)))
    return blocks if len(blocks) == len(content) else None


def _block(part: object) -> tuple[_Kind, Any] | None:
    if not isinstance(part, dict):
        return ("text", part) if isinstance(part, str) else None
    # Parquet gives each block the keys of all the others, with no value.
    part = {name: value for name, value in part.items() if value is not None}
    if "type" in part:
        return next(((kind, part) for kind, starts in _TYPES.items() if str(part["type"]).startswith(starts)), None)
    if not part:
        return "text", ""
    kind, name = next(((kind, name) for kind, names in _KEYS.items() for name in names if name in part), (None, ""))
    body = part.get(name)
    if kind == "text":
        return "thought" if part.get("thought") else kind, as_json_text(body) if name == "json" else body
    return (kind, body) if kind and isinstance(body, dict) else None


def _words(body: object) -> str:
    if not isinstance(body, dict):
        return str(body or "")
    return _words(next(filter(None, map(body.get, ("text", "value", "thinking", "reasoningText"))), ""))


def _as_object(call: dict[str, Any]) -> dict[str, Any] | None:
    """LLaMA-Factory writes the whole call as the block's value."""
    inner = call.get("value", call)
    inner = written_out(inner) if isinstance(inner, str) else inner
    return inner if isinstance(inner, dict) else None


def _call(fields: dict[str, Any]) -> Call:
    function = fields["function"] if isinstance(fields.get("function"), dict) else fields
    arguments: object = next(filter(None, map(function.get, ("arguments", "input", "args"))), {})
    as_object = not isinstance(arguments, str)
    text = as_json_text(arguments) if as_object else str(arguments)
    return Call(str(function.get("name") or ""), text, str(fields.get("id") or "") or None, as_object)
