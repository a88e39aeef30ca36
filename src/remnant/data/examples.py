"""What a row of training data may have looked like to the model."""

from remnant.core.chat import Chat, Message
from remnant.data.chats import as_json_text, read_chat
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


def readings(record: Record) -> list[Chat | str]:
    """Each is a chat or a document. There are several where the row does not say how it was put together.

    A prompt and its completion were either two turns, or joined into one text. A ticket was either its prose alone,
    or all its columns under their names.
    """
    record = with_standard_names(record)
    if chat := read_chat(record):
        return [chat]
    question = "\n\n".join(
        dict.fromkeys(filter(None, (_cell(record, name) for name in ("instruction", "context", "question"))))
    )
    answers = record.fields.get("answer") or record.fields.get("chosen")
    answer = _text(record, "answer", answers[0] if isinstance(answers, list) else answers)
    if question and answer:
        system = [Message("system", text)] if (text := _cell(record, "system")) else []
        return [Chat((*system, Message("user", question), Message("assistant", answer))), f"{question} {answer}"]
    cells = {name: text for name in record.fields if name != "file" and (text := _cell(record, name))}
    if cells.keys() - {"subject"} == {"text"}:
        return [cells["text"]]
    labelled = "\n".join(f"{record.spelled(name)}: {text}" for name, text in cells.items())
    return list(filter(None, [cells.get("text") or prose(record), labelled]))


def with_standard_names(record: Record) -> Record:
    own = list(record.fields)
    names = _COLUMNS.standardise(own)
    return record if names == own else Record.of(record.where, names, list(record.fields.values()), own)


def prose(record: Record) -> str:
    """The cells that hold sentences, such as a ticket's body and resolution, and its title however short."""
    cells = {name: text for name in record.fields if (text := _cell(record, name))}
    long = {name for name, text in cells.items() if len(text.split(maxsplit=_WORDS_OF_PROSE)) >= _WORDS_OF_PROSE}
    return "\n\n".join(text for name, text in cells.items() if name in long or (long and name in _TITLES))


def _cell(record: Record, name: str) -> str | None:
    return _text(record, name, record.fields.get(name))


def _text(record: Record, name: str, value: object) -> str | None:
    return as_json_text(value) if value and isinstance(value, list | dict) else record.as_text(name, value or None)
