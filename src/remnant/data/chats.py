"""Conversations, from the shapes in which trainers and servers keep them."""

import ast
import json
import warnings
from contextlib import suppress
from typing import Any, Literal

from remnant.core.chat import THOUGHT_KEYS, Call, Chat, Message
from remnant.data.readers.json_rows import AS_TYPED, Numeral
from remnant.data.readers.record import Record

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
_CHOSEN = ("answer", "chosen", "chosen_messages", "preferred_output")
_REJECTED = ("rejected", "rejected_messages", "non_preferred_output")
_SYSTEM = ("system", "system_prompt", "system_instruction")
_Turns = list[dict[Any, Any]]


def messages_of(record: Record, turn: dict[Any, Any]) -> list[Message]:
    """One message, or several where a turn's content holds the results of tools."""
    fields = {str(name).lower(): value for name, value in turn.items() if value is not None}
    if (role := role_of(turn)) is None:
        raise record.error("'messages' has a turn whose role is not system, user, assistant or tool. Rename it.")
    content = next((fields[name] for name in _CONTENT if name in fields), "")
    # What a tool returns may list objects that have a `text` among other things.
    if role == "tool" and "parts" not in fields and any("type" not in each for each in objects_in(content)):
        content = content if isinstance(content, str) else as_json_text(content)
    if len(fields) == 2 and type(content) is str and "content" in fields:
        return [Message(role, text_of(record, content))]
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


def read_chat(record: Record) -> Chat | None:
    """None if the row is no conversation, or is a plain question and answer.

    Some trainers split one into a `prompt` and a `completion`. Of a preference row, this is the chosen side.
    """
    answer, asked = _first(record, _CHOSEN), _listed_prompt(record)
    # An answer in plain text is to the row's own question, whatever `messages` it has beside that.
    is_exchange = answer and not _turns(answer) and not _turns(record.fields.get("question"))
    if is_exchange and not _history(record) and (question_of(record) or not asked):
        return None
    if not (asked or answer):
        if record.fields.get("messages"):
            raise record.error("""'messages' must be a list such as [{"role": "user", "content": "..."}, ...].""")
        return None
    return _chat(record, answer)


def read_rejected(record: Record) -> Chat | None:
    """The other side of a preference row. Training pushes it down, but the model is shown it all the same."""
    answer = _first(record, _REJECTED)
    if not answer or not (_turns(answer) or _listed_prompt(record) or question_of(record)):
        return None
    return _chat(record, answer)


def question_of(record: Record) -> str | None:
    """An instruction and its input are one prompt: either alone would be another question."""
    question = None if _turns(record.fields.get("question")) else record.text("question")
    if instruction := record.text("instruction"):
        return "\n\n".join(dict.fromkeys(filter(None, (instruction, record.text("context"), question))))
    return question


def system_of(record: Record) -> str:
    system = _first(record, _SYSTEM)
    return text_of(record, system.get("parts", system) if isinstance(system, dict) else system)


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


def _chat(record: Record, answer: object) -> Chat:
    answered = _turns(answer) or ([{"role": "assistant", "content": answer}] if answer else [])
    # A side often repeats the prompt.
    if answered and role_of(answered[0]) in ("system", "user"):
        turns = answered
    else:
        question = question_of(record) if answer else None
        asked = [{"role": "user", "content": question}] if question else _listed_prompt(record)
        turns = _history(record) + asked + answered
    messages = [each for turn in turns for each in messages_of(record, turn)]
    if not any(part for message in messages if message.role != "system" for part in message.parts):
        raise record.error("its conversation has no text. Fill it in, or remove the row.")
    if messages[0].role != "system" and (system := system_of(record)):
        messages.insert(0, Message("system", system))
    return Chat(tuple(messages), as_json_text(offered) if (offered := _tools(record)) else "")


def _first(record: Record, names: tuple[str, ...]) -> Any:
    return next(filter(None, map(record.fields.get, names)), None)


def _turns(value: object) -> _Turns:
    """A list of turns, a single one, or an object around them, as OpenAI's `input` is."""
    if isinstance(value, dict):
        return [value] if role_of(value) else objects_in(value.get("messages"))
    return objects_in(value)


def _listed_prompt(record: Record) -> _Turns:
    # A `contents` column may be a table of contents, or the goods in a parcel.
    contents = [turn for turn in objects_in(record.fields.get("contents")) if "parts" in turn]
    return _turns(record.fields.get("question")) or objects_in(record.fields.get("messages")) or contents


def _history(record: Record) -> _Turns:
    """Alpaca's earlier exchanges, each a question and its answer."""
    history = record.fields.get("history")
    history = written_out(history) if isinstance(history, str) and history.startswith("[") else history
    if isinstance(history, list) and all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in history):
        roles = ("user", "assistant")
        return [{"role": role, "content": text} for pair in history for role, text in zip(roles, pair, strict=True)]
    turns = objects_in(history)
    return turns if all(map(role_of, turns)) else []


def _tools(record: Record) -> list[dict[Any, Any]]:
    """Gemini's and Bedrock's are put in OpenAI's form, which is the one that chat templates know."""
    around = [each for each in map(record.fields.get, ("question", "tool_config")) if isinstance(each, dict)]
    given = _first(record, ("tools", "functions")) or next(filter(None, (each.get("tools") for each in around)), None)
    tools: list[dict[Any, Any]] = []
    for tool in objects_in(given):
        functions = objects_in(tool.get("functionDeclarations") or tool.get("function_declarations"))
        if isinstance(spec := tool.get("toolSpec"), dict) and isinstance(schema := spec.get("inputSchema"), dict):
            named = {name: spec[name] for name in ("name", "description") if name in spec}
            functions = [named | {"parameters": schema.get("json")}]
        tools += [{"type": "function", "function": each} for each in functions] or [tool]
    return tools
