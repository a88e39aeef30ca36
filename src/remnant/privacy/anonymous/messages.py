"""Warnings and errors in remnant's own words alone.

A message may quote a path, a cell or a library's complaint, and no search finds every name in those. So the rule is
turned round: a phrase is kept only if it is written in remnant's code. An input's path becomes its role, such as
"[forget]", and all else becomes "…". A message that is added later is thus safe without anyone thinking of it.
"""

import logging
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from itertools import groupby
from pathlib import Path
from types import CodeType

from remnant.core import progress
from remnant.core.errors import InputError, RemnantError, RunError, machine_faults

LEFT_OUT = "…"
_HOW_TO_SEE = f" ({LEFT_OUT} is text that could name someone. Run without --anonymous to see it.)"
# Words that messages use singly. Other lone words of the code may be names too, as "mark" or "rose" are.
_WORDS = frozenset(
    """
    Warning Error HTTP and or s more nothing line row file added scoring hashing reading prompts verified unverified
    candidate original reference references base model judge rewriter forget retain holdout derived people data out
    since suites split benchmark claim attacks audit scan erase deletion removal suppression subject question answer
    instruction messages text fact value decoys id name request requests ids record in tokenizer
    """.split()  # noqa: SIM905
)
_PHRASE = re.compile(r"\w.*[\W_].*\w", re.S)
_PLACE = r", (?:line|row|exchange|file) \d+(?:, \d+\b)*|\breference \d\d?\b"
# One command may rewrite the messages of another that it calls.
_STAND_IN = rf"\[(?:(?:{'|'.join(_WORDS)})\b ?)+\d?\d?\]"
# Too short for a phone number or an account, and neither quoted nor part of a date or a path.
_COUNT = re.compile(r"(?<![^\s(\[])(?:\d{1,3}(?:,\d{3})+|\d{1,4}(?:/\d\d?)?)(?=[.,;:]?(?:[\s)\]%]|$))")
_AROUND = re.compile(r"\A((?:[,.:;')]{0,3} )?\(?).+?(\)?[,.:;]?(?: [('\[-]{0,2})?)\Z", re.S)
_EDGES = " \n!\"'(),-./:;=?[]"


def stand_in(role: str) -> str:
    return f"[{role}]"


def roles_of(values: Mapping[str, object], names: Iterable[str]) -> dict[str, str]:
    """The paths among a command's settings, by role. Those in a list are numbered, as in "reference 2"."""
    given: dict[str, object] = {}
    for name in names:
        if isinstance(value := values.get(name), list | tuple):
            given |= {f"{name.removesuffix('s')} {number}": each for number, each in enumerate(value, 1)}
        else:
            given[name] = value
    paths = {role: os.fspath(each) for role, each in given.items() if isinstance(each, str | os.PathLike) and each}
    return {role.replace("_", " "): path.removeprefix("llm:") for role, path in paths.items()}


class OwnWords:
    """Rewrites messages. `inputs` maps each role, such as "forget" or "reference 2", to what the user gave for it."""

    def __init__(self, inputs: Mapping[str, str]) -> None:
        self._roles: dict[str, str] = {}
        for role, typed in filter(all, inputs.items()):
            path = Path(os.path.expanduser(typed))  # noqa: PTH111
            for spelling in (typed, str(path), *_resolved(path)):
                self._roles.setdefault(spelling, stand_in(role))

    def __call__(self, message: str) -> str:
        is_own = [False] * len(message)
        phrases = (rf"(?<!\w){re.escape(each)}s?(?!\w)" for each in _phrases() if each in message)
        for found in (found for pattern in (_PLACE, _STAND_IN, *phrases) for found in re.finditer(pattern, message)):
            is_own[found.start() : found.end()] = [True] * len(found[0])

        def rewritten(start: int, end: int) -> str:
            runs = groupby(range(start, end), is_own.__getitem__)
            texts = ((own, "".join(message[at] for at in run)) for own, run in runs)
            return "".join(text if own else _between_phrases(text) for own, text in texts)

        paths, pieces, done = self._paths_in(message), [], 0
        any_path = "|".join(map(re.escape, sorted(paths, key=len, reverse=True))) or "(?!)"
        for found in re.finditer(rf"(?<![^\s('])(?:{any_path})(?=[/\\]|[,.:;')]*(?:\s|$))", message):
            # A model in a folder called "model" must not replace that word in every sentence.
            if not all(is_own[found.start() : found.end()]):
                pieces += [rewritten(done, found.start()), paths[found[0]]]
                done = found.end()
        return "".join([*pieces, rewritten(done, len(message))])

    def _paths_in(self, message: str) -> dict[str, str]:
        """A folder's files are numbered in the order of their names, apart from those like config.json."""
        paths = {path: role for path, role in self._roles.items() if path in message}
        for folder, role in list(paths.items()):
            if f"{folder}{os.sep}" in message and role != stand_in("out"):
                files = sorted(Path(top, name) for top, _, names in os.walk(folder) for name in names if name[0] != ".")
                numbered = ((str(file), number) for number, file in enumerate(files, 1) if file.name not in _phrases())
                paths = {file: f"{role}, file {number}" for file, number in numbered if file in message} | paths
        return paths


@contextmanager
def only_own_words(inputs: Mapping[str, str]) -> Iterator[OwnWords]:
    """Inside, every note and error is rewritten, and libraries' warnings, which cannot be, are silenced."""
    rewrite, level = OwnWords(inputs), logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with progress.censored(rewrite), warnings.catch_warnings(action="ignore"), machine_faults():
            yield rewrite
    except RemnantError as error:
        message = rewrite(str(error).removesuffix(_HOW_TO_SEE))
        kind = InputError if isinstance(error, InputError) else RunError
        raise kind(message + _HOW_TO_SEE * (LEFT_OUT in message)) from None
    except BrokenPipeError:
        raise
    except Exception as error:
        raise RunError(f"The run failed ({type(error).__name__}: {LEFT_OUT}).{_HOW_TO_SEE}") from None
    finally:
        logging.disable(level)


def _between_phrases(text: str) -> str:
    if _is_harmless(text):
        return text
    # A label, as in "Warning: " or "[1/3] candidate: ", stays though what follows it must go.
    label, colon, rest = text.partition(": ")
    start, rest = (label + colon, rest) if _is_harmless(label) else ("", text)
    return start + _AROUND.sub(rf"\1{LEFT_OUT}\2", rest, count=1)


def _is_harmless(text: str) -> bool:
    rest = re.sub("[A-Za-z]+", lambda word: "" if word[0] in _WORDS else word[0], _COUNT.sub("", text, count=1))
    return not rest.strip(_EDGES + "%")


def _resolved(path: Path) -> Iterator[str]:
    with suppress(OSError, ValueError, RuntimeError):
        yield str(path.resolve())


def _phrases() -> frozenset[str]:
    """A message can only come from a module that has been imported."""
    return _phrases_of(tuple(name for name in list(sys.modules) if name.startswith("remnant.")))


@cache
def _phrases_of(modules: tuple[str, ...]) -> frozenset[str]:
    return frozenset().union(*map(_module_phrases, modules))


@cache
def _module_phrases(name: str) -> frozenset[str]:
    """Its strings of several words, and the fixed parts of its f-strings. Those in title case may be made-up names."""
    spec = sys.modules[name].__spec__
    code = spec.loader.get_code(name) if spec and hasattr(spec.loader, "get_code") else None  # type: ignore[union-attr]
    texts = (text.strip(_EDGES) for text in _strings(code))
    return frozenset(text for text in texts if _PHRASE.match(text) and re.search(r"\b[a-z]", text))


def _strings(constant: object) -> Iterator[str]:
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, CodeType):
        for each in constant.co_consts:
            yield from _strings(each)
