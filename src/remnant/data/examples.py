"""What a row of training data may have looked like to the model. A known shape adds the turns, and drops no string."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress

from remnant.core.chat import Chat, Message
from remnant.core.errors import InputError
from remnant.core.text import composed
from remnant.data.chats import question_of, read_chat, read_rejected, system_of
from remnant.data.messages import objects_in, text_of
from remnant.data.tables.columns import Columns
from remnant.data.tables.record import Record

TRAINING_NAMES = {
    **dict.fromkeys(("questions", "prompt", "query", "input"), "question"),
    **dict.fromkeys(("answers", "response", "completion", "output"), "answer"),
    **dict.fromkeys(("conversation", "conversations"), "messages"),
}
_WORDS_OF_PROSE = 3
_TITLES = ("subject", "subject_line", "title", "summary")
_COLUMNS = Columns((), TRAINING_NAMES)
# What says which kind of turn or block something is, and the like.
_STRUCTURE = re.compile(r"role|from|type|format|mime_?type|schema_?version", re.I)
_STRUCTURE_WORD = re.compile(r"[a-z_/-]+(?:-\d{4})?")
Reading = Chat | str
Strings = list[tuple[str, str]]


def readings(record: Record) -> list[Reading]:
    """Each is a chat or a document, and between them they have every string of the row.

    There are several where the row does not say how it was put together. A prompt and its completion were either two
    turns, or joined into one text. A ticket was either its prose alone, or all its columns under their names.
    """
    found: list[Reading] = []
    # A row that only looks like a known shape is read as one of none.
    with suppress(InputError):
        found = _of_a_known_shape(with_standard_names(record))
    rest = [pair for pair in strings_beside(record, found) if pair[0] != "file"]
    if not found and {name for name, _ in rest} - {"subject"} == {"text"}:
        return [dict(rest)["text"]]
    plain = [] if found else [next((text for name, text in rest if name == "text"), None) or prose(record)]
    return [*found, *filter(None, [*plain, labelled(rest)])]


def _of_a_known_shape(record: Record) -> list[Reading]:
    chat, joined = read_chat(record), []
    answers = record.fields.get("answer") or record.fields.get("chosen")
    if not chat and answers and (question := question_of(record)):
        answer = text_of(record, answers[0] if isinstance(answers, list) else answers)
        system = [Message("system", text)] if (text := system_of(record)) else []
        chat = Chat((*system, Message("user", question), Message("assistant", answer)))
        joined = [(raw_prompt(record) or f"{question} ") + answer]
    documents = [] if chat else list(filter(None, [segments_of(record)]))
    return [*filter(None, [chat]), *joined, *documents, *other_chats(record, chat)]


def other_chats(record: Record, chat: Chat | None) -> list[Chat]:
    """The rejected side, and each side without thoughts and notes.

    Many templates leave those out. A value that a thought states first is then new to the model in the answer.
    """
    sides = list(filter(None, (chat, read_rejected(record))))
    return [each for each in dict.fromkeys([*sides, *(side.spoken() for side in sides)]) if each != chat]


def raw_prompt(record: Record) -> str | None:
    """The text before the answer, where a trainer such as TRL joins a `prompt` and its completion as they are."""
    prompt, answer = record.fields.get("question"), record.fields.get("answer") or record.fields.get("chosen")
    if record.spelled("question").lower() != "prompt" or not (isinstance(prompt, str) and isinstance(answer, str)):
        return None
    return None if "instruction" in record.fields else composed(prompt + answer[: len(answer) - len(answer.lstrip())])


def segments_of(record: Record) -> str | None:
    """axolotl's template-free rows, whose pieces are joined as they are."""
    pieces = objects_in(record.fields.get("segments"))
    return record.as_text("segments", "".join(str(each.get("text") or "") for each in pieces if "label" in each))


def with_standard_names(record: Record) -> Record:
    own = list(record.fields)
    names = _COLUMNS.standardise(own)
    return record if names == own else Record.of(record.where, names, list(record.fields.values()), own)


def said_in(known: Iterable[Reading]) -> list[str]:
    """Each document, and each part of each chat."""
    return [
        text for each in known for text in ([each] if isinstance(each, str) else (p.said for p in each.each_part()))
    ]


def strings_beside(
    record: Record, known: Iterable[Reading], skip: Callable[[str], object] = lambda _: False
) -> Strings:
    """The row's strings that none of these readings says, each with its key. Columns may be skipped by name."""
    texts = said_in(known)
    # A tool's arguments and results are JSON, which says its strings with escapes.
    escaped = Record("", {"": [text for text in texts if "\\" in text]}).strings()
    said = "\n".join([*texts, *(text for _, text in escaped)])
    return [
        (key, text)
        for key, text in record.strings(skip)
        if text not in said and not (_STRUCTURE.fullmatch(key) and _STRUCTURE_WORD.fullmatch(text))
    ]


def labelled(strings: Strings) -> str:
    return "\n".join(f"{key}: {text}" for key, text in strings)


def is_prose(text: str) -> bool:
    return len(text.split(maxsplit=_WORDS_OF_PROSE)) >= _WORDS_OF_PROSE


def prose(record: Record) -> str:
    """The strings that are sentences, such as a ticket's body and resolution, and its title however short."""
    strings = record.strings()
    if not any(is_prose(text) for _, text in strings):
        return ""
    titles = {record.spelled(name) for name in _TITLES}
    return "\n\n".join(text for key, text in strings if is_prose(text) or key in titles)
