"""One row of a file, and its values as text."""

import ast
import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, time
from typing import Any

from remnant.core.errors import InputError
from remnant.core.messages import say
from remnant.core.text import composed
from remnant.data.readers.cells import Cell, Unreadable, shown
from remnant.data.readers.json_rows import AS_TYPED

_LIST_START = re.compile(r"""\s*\[\s*["']""")
_QUOTED = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
# pandas writes a list as Python prints it, and an array likewise but without the commas.
_PRINTED_LIST = re.compile(rf"\s*\[\s*(?:(?:{_QUOTED.pattern})\s*+,?\s*+)++\]\s*")
_MEDIA = re.compile(r"data:\w+/[\w.+-]+;base64,|[A-Za-z0-9+/=]{200}|.{0,100}[\x00-\x08]{2}", re.S)
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Clash:
    """Takes the place of a cell where two columns share a name and differ. It is an error only if it is read."""

    names: tuple[object, object]


@dataclass(frozen=True, slots=True)
class Record:
    """`where` is the file and row, for messages. `fields` are the cells, by standard column name.

    `place` is the row's number in its file, or its first line. `beside` is text that belongs to the record but to no
    column, such as an email's Bcc line.
    """

    where: str
    fields: dict[str, Any]
    place: int = field(default=1, compare=False)
    beside: Sequence[str] = field(default=(), compare=False, repr=False)
    _names: Sequence[str] = field(default=(), compare=False, repr=False)
    _spelled: Sequence[object] = field(default=(), compare=False, repr=False)

    @classmethod
    def of(
        cls, where: str, names: Sequence[str], cells: Sequence[object], spelled: Sequence[object], place: int = 1
    ) -> "Record":
        """`names` are the columns' standard names, and `spelled` the file's own."""
        fields = dict(zip(names, cells, strict=False))
        if len(fields) < len(names):
            first: dict[str, object] = {}
            for name, cell, own in zip(names, cells, spelled, strict=False):
                if cell is None or cell == "":
                    continue
                if name not in first:
                    first[name], fields[name] = own, cell
                elif cell != fields[name]:
                    fields[name] = Clash((first[name], own))
        return cls(where, fields, place, (), names, spelled)

    def spelled(self, name: str) -> str:
        """The file's own spelling of a column."""
        own = self._spelled[self._names.index(name)] if name in self._names else None
        return own.strip() if isinstance(own, str) and own.strip() else name

    def all_text(self) -> list[str]:
        """Every string and number in the row, nested ones too, then nested objects' keys and the text beside it."""
        texts: list[str] = []
        keys: dict[object, None] = {}
        _collect(self.fields.values(), texts, keys)
        return [*texts, *map(str, keys), *self.beside] if keys or self.beside else texts

    def strings(self, skip: Callable[[str], object] = lambda _: False) -> list[tuple[str, str]]:
        """Every string and number in the row's columns, in order, each with the nearest key. Media are left out."""
        columns = ((self.spelled(name), cell) for name, cell in self.fields.items() if not skip(name))
        found = ((key, composed(text.strip())) for column in columns for key, text in _keyed(*column))
        return [(key, _SURROGATE.sub("\ufffd", text)) for key, text in found if text and not _MEDIA.match(text)]

    def error(self, template: str, *arguments: object) -> InputError:
        return InputError("{}: {}", self.where, say(template, *arguments))

    def text(self, name: str) -> str | None:
        """A single value as text, or None if it is absent or blank."""
        value = self.fields.get(name)
        return None if value is None else self.as_text(name, value)

    def stored(self, name: str) -> str | None:
        """Like `text`, but a spreadsheet's number comes with all its digits, whatever its format shows."""
        value = self.fields.get(name)
        return self.as_text(name, value.value if isinstance(value, Cell) else value)

    def texts(self, name: str) -> tuple[str, ...]:
        """A value or a list of values. A list of strings may be written out in one cell."""
        value = self.fields.get(name)
        if value is None:
            return ()
        values = value if isinstance(value, list) else listed(value)
        if values is None:
            return (text,) if (text := self.as_text(name, value)) else ()
        return tuple(dict.fromkeys(text for each in values if (text := self.as_text(name, each))))

    def verbatim(self, name: str) -> str:
        """A value that must be there, with its spacing as it stands."""
        return self._verbatim(name, self.fields.get(name))

    def verbatim_list(self, name: str) -> tuple[str, ...]:
        """A list of values that must be there, with their spacing and any repeats."""
        value = self.fields.get(name)
        if not isinstance(value, list):
            value = list(self.texts(name))
        return tuple(self._verbatim(name, each) for each in value or [None])

    def _verbatim(self, name: str, value: object) -> str:
        text = self.as_text(name, value)
        if text is None:
            raise self.error("'{}' is missing or empty. Fill it in, or remove the row.", name)
        return value if isinstance(value, str) else text

    def as_text(self, name: str, value: object) -> str | None:
        """`value` is all or part of the field `name`."""
        text = (value if isinstance(value, str) else self._converted(name, value)).strip()
        if not text.isascii() and _SURROGATE.search(text):
            raise self.error("'{}' holds half of a Unicode character, or bytes that are not UTF-8. Mend it.", name)
        return composed(text) or None

    def _converted(self, name: str, value: object) -> str:
        if isinstance(value, Cell):
            value = value.shown()
        match value:
            case dict() | list() | tuple():
                raise self.error("'{}' must be text, not a nested list or object.", name)
            case Unreadable(problem):
                raise self.error("'{}' {}", name, problem)
            case Clash((one, other)):
                raise self.error(
                    "the columns '{}' and '{}' could each be '{}', and they differ. Rename or remove one.",
                    one,
                    other,
                    name,
                )
            case bool():
                return str(value).lower()
            case bytes():
                return value.decode("utf-8", "surrogateescape")
            case datetime() if value.time() == time():
                return str(value.date())
        return "" if value is None or value != value else str(value)


def _collect(values: Iterable[object], texts: list[str], keys: dict[object, None]) -> None:
    for value in values:
        if isinstance(value, str):
            if value:
                texts.append(value)
            # A tool's arguments are JSON inside a string, where "Zo\u00eb" would hide Zoë.
            if "\\" in value and value.lstrip().startswith(("{", "[")):
                with suppress(ValueError, RecursionError):
                    _collect([AS_TYPED.decode(value)], texts, keys)
        elif isinstance(value, dict):
            keys.update(dict.fromkeys(value))
            _collect(value.values(), texts, keys)
        elif isinstance(value, list | tuple):
            _collect(value, texts, keys)
        elif isinstance(value, Cell):
            texts.append(shown(value))
        elif isinstance(value, bytes):
            texts.append(value.decode("utf-8", "replace"))
        elif value is not None and value == value and not isinstance(value, bool | Unreadable | Clash):
            texts.append(str(value))


def _keyed(key: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        if not value.lstrip().startswith(("{", "[")):
            yield key, value
            return
        # A flat table has its lists and objects written out.
        with suppress(ValueError, RecursionError):
            value = AS_TYPED.decode(value)
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _keyed(str(name), inner)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _keyed(key, inner)
    else:
        texts: list[str] = []
        _collect([value.date() if isinstance(value, datetime) and value.time() == time() else value], texts, {})
        yield from ((key, text) for text in texts)


def listed(value: object) -> list[Any] | None:
    """The list of strings that a cell spells out, if it does."""
    if not isinstance(value, str) or not _LIST_START.match(value):
        return None
    with suppress(ValueError, RecursionError):
        return AS_TYPED.decode(value)
    if _PRINTED_LIST.fullmatch(value):
        with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
            return [ast.literal_eval(quoted) for quoted in _QUOTED.findall(value)]
    return None
