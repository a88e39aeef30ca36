"""Conversations, as rows of `messages`, turned into questions and answers."""

import ast
import warnings
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from remnant.data.tables.json_rows import AS_TYPED
from remnant.data.tables.record import Record

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", "bot"), "assistant"),
}
_LONGEST_PRINTED = 1_000_000


@dataclass(frozen=True)
class Chat:
    exchanges: list[tuple[str, str]]
    has_system_message: bool


def read_chat(record: Record) -> Chat | None:
    """None if the row is no conversation. Some trainers split one into a `prompt` and a `completion`."""
    question, answer = record.fields.get("question"), record.fields.get("answer")
    messages = record.fields.get("messages")
    if isinstance(question, list) and question and isinstance(question[0], dict):
        messages = question + (answer if isinstance(answer, list) else [{"role": "assistant", "content": answer}])
    elif answer or not messages:
        return None
    turns = [_turn(record, message) for message in _as_list(record, messages)]
    spoken = [turn for turn in turns if turn[0] != "system"]
    if not spoken or [role for role, _ in spoken] != ["user", "assistant"] * (len(spoken) // 2):
        raise record.error(
            "'messages' must go from the user to the assistant in turn, and end with the assistant's answer. "
            "Join, add or remove turns."
        )
    if not all(text for _, text in spoken):
        raise record.error("'messages' has a turn with no text. Fill it in, or remove the exchange.")
    exchanges = [(spoken[at][1], spoken[at + 1][1]) for at in range(0, len(spoken), 2)]
    return Chat(exchanges, any(text for role, text in turns if role == "system"))


def _as_list(record: Record, messages: object) -> list[Any]:
    """In a flat table they are written out in one cell, as JSON or as Python prints them."""
    if isinstance(messages, str):
        text = messages
        try:
            messages = AS_TYPED.decode(text)
        except (ValueError, RecursionError):
            unprintable = (ValueError, TypeError, SyntaxError, RecursionError, MemoryError)
            with suppress(*unprintable), warnings.catch_warnings(action="ignore"):
                messages = ast.literal_eval(text) if len(text) < _LONGEST_PRINTED else None
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise record.error("""'messages' must be a list such as [{"role": "user", "content": "..."}, ...].""")
    return messages


def _turn(record: Record, message: dict[Any, Any]) -> tuple[str, str]:
    fields = {str(name).lower(): value for name, value in message.items() if value is not None}
    role = _ROLES.get(str(fields.get("role", fields.get("from"))).strip().lower())
    if role is None:
        raise record.error("'messages' has a turn whose role is not system, user or assistant. Mend or remove it.")
    if fields.get("tool_calls"):
        raise record.error("'messages' has a call of a tool, which cannot be scored. Remove it.")
    content = fields.get("content", fields.get("value"))
    if isinstance(content, list):
        parts = [part.get("text") if isinstance(part, dict) else part for part in content]
        if not all(isinstance(part, str) for part in parts):
            raise record.error("'messages' has a part that is not text, such as an image. Remove it.")
        content = "".join(map(str, parts))
    return role, record.as_text("messages", content) or ""
