"""Conversations, from the shapes in which trainers and servers keep them."""

import json
from contextlib import suppress
from typing import Any

from remnant.core.chat import Call, Chat, Message
from remnant.data.messages import as_json_text, messages_of, objects_in, role_of, text_of, written_out
from remnant.data.tables.record import Record

_CHOSEN = ("answer", "chosen", "chosen_messages", "preferred_output")
_REJECTED = ("rejected", "rejected_messages", "non_preferred_output")
_SYSTEM = ("system", "system_prompt", "system_instruction")
_Turns = list[dict[Any, Any]]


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
