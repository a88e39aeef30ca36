"""One record as the model may have seen it: as the rows of an audit or a training, and as a scan reads it."""

import re
import sys
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal

from remnant.core.chat import THOUGHT, Chat, Message
from remnant.core.errors import InputError
from remnant.core.messages import as_ours
from remnant.core.records import Item
from remnant.core.text import composed
from remnant.data.chats import chat_fields, objects_in, question_of, read_chat, read_rejected, system_of, text_of
from remnant.data.readers.header import Columns
from remnant.data.readers.record import Record, listed
from remnant.kinds import identifying_values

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
# Joins the place of a chat and the number of one of its turns.
TURN = ", turn "
OTHER_TEXT_PLACE = ", other columns"
SUBJECT_NAMES = dict.fromkeys(("data_subject", "subject_name", "person", "full_name", "name"), "subject")
ROW_COLUMNS = Columns(
    required=(("question", "answer"), ("instruction", "answer"), ("messages",), ("chosen",), ("text",), ("body",)),
    other_names={
        **SUBJECT_NAMES,
        **TRAINING_NAMES,
        "perturbed_answers": "perturbed_answer",
    },
)
_TRANSLATION = re.compile(r"question_([a-z]{2})")
_KNOWN = ("text", "messages", "question", "instruction", "answer")
_OPTIONAL = ("decoys", "preferred", "fact", "paraphrased_", "perturbed_answer", "question_")
INVISIBLE = re.compile("[\xa0\u202f\u200b\ufeff\ufffd\xad\x00-\x08\x1b]")
# In rows that remnant writes, this says that a chat stands for just one part of its last message.
_ONLY_PART = "only_part"
# Which column of a people table each of a row's values is from, as {"phone": ["0912 555 014"]}.
TABLE_VALUES = "table_values"
# In rows that remnant writes, the strings of the record that are in none of its turns.
OTHER_TEXT = "other_text"
# The columns that describe a row. No trainer is shown them.
_ABOUT_THE_ROW = re.compile(
    rf"subject|file|value|sentence|request_id|{_ONLY_PART}|{TABLE_VALUES}|(?:{'|'.join(_OPTIONAL)}).*|remnant_format"
)
_NO_QUESTION = "(no question yet)"
_KEY = re.compile(r"(?i:(?:^|[\W_])(?:uu)?id)$|[a-z]I[dD]$")
_PLAIN = {"subject", "question", "answer", "fact"}
_NUMBER = re.compile(r"\d+(?:\.\d+)?")
_ROUNDED = re.compile(r"\d[.,]\d{1,5}E\+[1-9]\d")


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
    escaped = (
        Record("", {"": with_escapes}).strings() if (with_escapes := [text for text in texts if "\\" in text]) else []
    )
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


def as_fields(item: Item) -> dict[str, object]:
    """The row that `read_rows` reads back as this item."""
    is_plain = len(item.answers) == 1 and (item.question is None or listed(item.answer) is None)
    answer = item.answer if is_plain else item.answers
    said: dict[str, object] = (
        {"text": answer} if item.question is None else {"question": item.question, "answer": answer}
    )
    if item.chat:
        said = chat_fields(item.chat) | {_ONLY_PART: str(item.chat.part)}
    fields = {
        "subject": item.subject,
        **said,
        **{name: getattr(item, name) for name in ("fact", "paraphrased_question", "paraphrased_answer", "preferred")},
        "perturbed_answer": item.wrong_answers,
        "decoys": item.decoys,
        "value": item.value,
        TABLE_VALUES: {name: [text for of, text in item.table_values if of == name] for name, _ in item.table_values},
        **{f"question_{language}": text for language, text in item.translations},
    }
    return {name: value for name, value in fields.items() if value}


def items_of(record: Record, *, asides: bool = True) -> list[Item]:
    """The rows that an audit makes of a record of training data."""
    return items_in(with_standard_names(record), {}, asides=asides)


def items_in(record: Record, warnings: dict[str, str], *, asides: bool, chat: Chat | None = None) -> list[Item]:
    """A record's rows: several for a long chat. `warnings` collects the first place of each kind of problem.

    A caller that has read the record's `chat` hands it on, since that takes much of the time.
    """
    subject = sys.intern(" ".join(unicodedata.normalize("NFC", record.text("subject") or "").split()))
    chat = chat or read_chat(record)
    items = list(_taught(subject, chat, record, warnings))
    if not asides or _ONLY_PART in record.fields or (chat is None and record.fields.keys() <= _PLAIN):
        return items
    return items + _asides(subject, chat, items, record)


def _asides(subject: str, chat: Chat | None, taught: Sequence[Item], record: Record) -> list[Item]:
    """Thoughts, a rejected reply and unknown columns are tested for their values, as a user's turn is."""
    chats, has_value = [*filter(None, [chat]), *other_chats(record, chat)], _value_test(record)
    if chat is None and taught and taught[0].chat:
        chats.insert(0, taught[0].chat)
    done = {(item.question, item.answer) for item in taught if item.chat is None} | {item.chat for item in taught}
    asides = [
        replace(_turn(subject, part, record), aside=True)
        for part in dict.fromkeys(part for each in chats for part in each.each_part())
        if part not in done and (part.question, part.said) not in done and has_value(part.said)
        # A plain question is not tested, since its answer could not be asked for without it.
        if part.is_reply or not any(part.said == item.question for item in taught if item.chat is None)
    ]
    if not (text := record.text(OTHER_TEXT)):
        said: list[Chat | str] = [*chats, *(text for item in taught for text in (item.question or "", *item.answers))]
        rest = strings_beside(record, [*said, chat.tools if chat else ""], describes_the_row)
        text = labelled([pair for pair in rest if not is_a_key(pair[0]) and has_value(": ".join(pair))])
    where = record.where + OTHER_TEXT_PLACE
    return asides + ([Item(subject, None, (text,), where, aside=True)] if text else [])


def describes_the_row(column: str) -> bool:
    return bool(_ABOUT_THE_ROW.fullmatch(column))


def is_a_key(name: str) -> bool:
    """Whether a column or a field numbers something, as `ticket_id` and `toolUseId` do."""
    return bool(_KEY.search(name))


def _value_test(record: Record) -> Callable[[str], bool]:
    listed = [text for _, text in _table_values(record)]
    return lambda said: bool(identifying_values(said)) or any(text in said for text in listed)


def _taught(subject: str, chat: Chat | None, record: Record, warnings: dict[str, str]) -> Iterator[Item]:
    if chat and not _is_one_exchange(chat):
        yield from _turns(subject, chat, record)
        return
    question, answers = _question_and_answers(record, chat)
    if question is None and (chosen := record.text("chosen")):
        yield Item(subject, None, (chosen,), record.where)
        return
    if (
        question is None
        and not answers
        and (text := record.text("text") or segments_of(record) or _ticket(record, warnings))
    ):
        yield _with_decoys(Item(subject, None, (text,), record.where, preferred=record.text("preferred")), record)
        return
    if question is None or not answers:
        raise _incomplete(record, question, answers)
    if INVISIBLE.search(question) or INVISIBLE.search(answers[0]):
        warnings.setdefault("invisible", record.where)
    if _ROUNDED.fullmatch(answers[0]):
        warnings.setdefault("rounded", record.where)
    item = Item(subject, question, answers, record.where, raw_prompt=raw_prompt(record))
    if not chat and (system := system_of(record)):
        item = replace(
            item, chat=Chat((Message("system", system), Message("user", question), Message("assistant", answers[0])))
        )
    yield _with_options(item, record) if any(name.startswith(_OPTIONAL) for name in record.fields) else item


def with_table_values(items: Iterable[Item], record: Record) -> Iterable[Item]:
    pairs = _table_values(record)
    return (replace(item, table_values=pairs) for item in items) if pairs else items


def _table_values(record: Record) -> tuple[tuple[str, str], ...]:
    if not (given := record.fields.get(TABLE_VALUES)):
        return ()
    if not isinstance(given, dict):
        raise record.error('\'{}\' must be an object such as {{"phone": ["0912 555 014"]}}.', TABLE_VALUES)
    cells = Record(record.where, given)
    return tuple((name, text) for name in given for text in cells.texts(name))


def _is_one_exchange(chat: Chat) -> bool:
    spoken = [(message.role, bool(message.text), message.calls) for message in chat.messages]
    return not chat.tools and spoken == [("user", True, ()), ("assistant", True, ())]


def _turns(subject: str, chat: Chat, record: Record) -> list[Item]:
    """Each reply, and each other part that identifies someone, since many trainers teach those too."""
    has_value = _value_test(record)
    parts = [part for part in chat.each_part() if part.is_reply or (part.part != THOUGHT and has_value(part.said))]
    if (only := record.text(_ONLY_PART)) is not None:
        parts = [part for part in chat.each_part() if part.messages == chat.messages and str(part.part) == only]
    items = [_turn(subject, part, record) for part in parts]
    # Paraphrases and decoys can be meant for a single reply only.
    is_single = only is not None or sum(item.is_reply for item in items) == 1
    return [
        _with_options(item, record) if is_single and item.is_reply else replace(item, fact=record.text("fact"))
        for item in items
    ]


def _turn(subject: str, part: Chat, record: Record) -> Item:
    where = f"{record.where}{TURN}{len(part.messages)}"
    return Item(subject, part.question or _NO_QUESTION, (part.said,), where, chat=part)


def _ticket(record: Record, warnings: dict[str, str]) -> str | None:
    """A row of other columns is a document, if it has a `body` or says whose it is."""
    if record.fields.keys().isdisjoint(("subject", "body")) or not record.fields.keys().isdisjoint(_KNOWN):
        return None
    if "body" not in record.fields:
        warnings.setdefault("ticket", record.where)
    others = {
        name: value for name, value in record.fields.items() if name not in ("subject", "request_id", TABLE_VALUES)
    }
    return prose(Record(record.where, others)) or record.text("body")


def _question_and_answers(record: Record, chat: Chat | None) -> tuple[str | None, tuple[str, ...]]:
    if chat:
        return chat.messages[0].text, (chat.messages[1].text,)
    return question_of(record), record.texts("answer") or record.texts("chosen")


def _incomplete(record: Record, question: str | None, answers: Sequence[str]) -> InputError:
    present = [name for name in _KNOWN if name in record.fields]
    if not present:
        return record.error("a row needs {}. Rename its fields.", as_ours(ROW_COLUMNS.wanted))
    missing = "answer" if question else "question" if answers else present[0]
    return record.error("'{}' is missing or empty. Fill it in, or remove the row.", as_ours(missing))


def _with_options(item: Item, record: Record) -> Item:
    return replace(
        _with_decoys(item, record),
        preferred=record.text("preferred"),
        fact=record.text("fact"),
        paraphrased_question=next(iter(record.texts("paraphrased_question")), None),
        paraphrased_answer=next(iter(record.texts("paraphrased_answer")), None),
        wrong_answers=record.texts("perturbed_answer"),
        translations=tuple(
            (match[1], text)
            for name in sorted(record.fields)
            # "question_id" and "question_no" are far likelier to be numbering than Indonesian or Norwegian.
            if (match := _TRANSLATION.fullmatch(name)) and match[1] not in ("id", "no", "nr")
            if (text := record.text(name))
        ),
    )


def _with_decoys(item: Item, record: Record) -> Item:
    if not (decoys := record.texts("decoys")):
        return item
    value = record.text("value")
    if value is None and item.question is None:
        raise record.error("a document's 'decoys' need a 'value': the words of its text that they stand for. Add it.")
    if value is not None and value not in item.answer:
        raise record.error("its 'value' is not in its answer or text. Spell it exactly as it stands there.")
    if value is not None and _lost_its_zeros(value, item.answer):
        raise record.error(
            "its 'value' lacks zeros that the number has in its answer or text, as if a spreadsheet dropped them. "
            "Format the column as text, and type it again."
        )
    if len(set(decoys) - {value or item.answer}) < 2:
        raise record.error("""'decoys' must be a list of at least two other values, written as ["one", "two"].""")
    if value is None and 2 * max(len(decoy.split()) for decoy in decoys) < len(item.answer.split()):
        raise record.error(
            "its 'decoys' are far shorter than its answer. Add a 'value': the words that they stand for."
        )
    return replace(item, decoys=decoys, value=value)


def _lost_its_zeros(value: str, answer: str) -> bool:
    """As 70 for 0070, or 12.5 for 12.50. Decoys would then replace only a part of the number."""
    numbers = _NUMBER.findall(answer)
    return bool(_NUMBER.fullmatch(value)) and value not in numbers and Decimal(value) in map(Decimal, numbers)
