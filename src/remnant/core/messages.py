"""Messages that know which of their words are remnant's own, so that an anonymous run can leave out the rest.

A message may quote a path, a cell or a library's complaint, and no search finds every name in those. So the rule is
turned round: an argument is shown only if it is a number, another message, or a place in one of the inputs. A message
that is added later is thus safe without anyone thinking of it, provided that its template is a literal. A test checks
that.
"""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Number
from pathlib import Path
from string import Formatter
from typing import Any

LEFT_OUT = "…"
# The names of settings and of standard columns, which messages take as arguments.
_OWN_NAME = re.compile(
    r"(?:candidate|original|reference|base|model|judge|rewriter|forget|retain|holdout|derived|people|data|out|since"
    r"|suites|split|benchmark|claim|attacks|audit|scan|erase|gate|deletion|removal|suppression|subject|question|answer"
    r"|instruction|messages|text|fact|value|decoys|id|name|request|tokenizer|line|row)s?(?: \d\d?)?"
)
_PLACE = re.compile(r"(?:, (?:line|row|turn|passage|message) \d+|, other columns)*$")
_OBJECT = re.compile(r"<\w+ ([\w ]+)>")
# In an anonymous run, the role of each spelling of each input, such as "forget" or "reference 2".
_ROLES: ContextVar[Mapping[str, str] | None] = ContextVar("roles", default=None)


class Notice(str):
    """`parts` are its pieces of text, each with whether it is remnant's own."""

    parts: Sequence[tuple[str, bool]]

    def __new__(cls, parts: Sequence[tuple[str, bool]]) -> "Notice":
        made = super().__new__(cls, "".join(text for text, _ in parts))
        made.parts = parts
        return made

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (self.parts,)


def say(template: str, *arguments: object) -> Notice:
    """As `str.format` would. A template without arguments is taken as it stands."""
    if not arguments:
        return Notice([(template, True)])
    parts, left = [], iter(arguments)
    for text, field, form, _ in Formatter().parse(template):
        parts.append((text, True))
        if field is not None:
            argument = next(left)
            nested = argument.args[0] if isinstance(argument, Exception) and argument.args else argument
            is_number = isinstance(argument, Number)
            parts += nested.parts if isinstance(nested, Notice) else [(format(argument, form or ""), is_number)]
    return Notice(parts)


def joined(separator: str, items: Iterable[object]) -> Notice:
    """`separator` must be a literal too."""
    listed = list(items)
    return say(separator.join(["{}"] * len(listed)), *listed)


def as_ours(text: str) -> Notice:
    """Vouches that this text is remnant's own, though it is no literal at the place where it is used."""
    return Notice([(text, True)])


@contextmanager
def hiding(inputs: Mapping[str, str]) -> Iterator[None]:
    """Inside, `shown` leaves out the user's text. `inputs` has what the user gave for each role."""
    roles = dict(_ROLES.get() or {})
    for role, typed in inputs.items():
        path = Path(os.path.expanduser(typed))  # noqa: PTH111
        for spelling in (typed, str(path), os.path.realpath(path) if "\0" not in typed else typed):
            roles.setdefault(spelling, role)
    token = _ROLES.set(roles)
    try:
        yield
    finally:
        _ROLES.reset(token)


def is_hiding() -> bool:
    return _ROLES.get() is not None


def shown(message: str) -> Notice:
    """As it may be printed or stored. Text that is no `Notice` could be anyone's."""
    parts = message.parts if isinstance(message, Notice) else [(message, False)]
    if (roles := _ROLES.get()) is None:
        return Notice(parts)
    return as_ours("".join(text if is_own or not text else _stand_in_for(text, roles) for text, is_own in parts))


def stand_in(role: str) -> str:
    return f"[{role}]"


def _stand_in_for(text: str, roles: Mapping[str, str]) -> str:
    source, place = _PLACE.split(text, maxsplit=1)[0], _PLACE.findall(text)[0]
    if _OWN_NAME.fullmatch(text):
        return text
    if source in roles:
        return stand_in(roles[source]) + place
    if (found := _OBJECT.fullmatch(source)) and _OWN_NAME.fullmatch(found[1]):
        return stand_in(found[1]) + place
    for folder, role in roles.items():
        if source.startswith(f"{folder}{os.sep}"):
            # A folder's files are numbered in the order of their names.
            files = sorted(Path(top, name) for top, _, names in os.walk(folder) for name in names if name[0] != ".")
            is_listed = role != "out" and Path(source) in files
            return stand_in(role) + (f", file {files.index(Path(source)) + 1}" if is_listed else f"/{LEFT_OUT}") + place
    return LEFT_OUT + place
