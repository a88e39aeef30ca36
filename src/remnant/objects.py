"""Objects in place of files and folders: the one step between a Python caller and every command.

For the length of a call, each object gets a name such as `<DataFrame forget>`. Settings, messages and results hold
that name, and the readers and `locate` look it up, so no command has to know what it was given.
"""

import inspect
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import wraps
from numbers import Number
from os import PathLike
from typing import Any, ParamSpec, TypeAlias, TypeVar

from remnant.core import limits
from remnant.core.errors import InputError
from remnant.core.files import Source
from remnant.data.in_memory import is_a, names_an_object, rows_as
from remnant.models.in_memory import model_as

# A path, a pandas DataFrame, a Hugging Face dataset, or any iterable of dicts. Naming those types would import them.
Rows: TypeAlias = Source | Any
# A folder, hub id or address, a pair (model, tokenizer), or a text-generation pipeline.
AnyModel: TypeAlias = Source | Any

# One line, whose last part has no space or has a file's ending. Any other string may be a row, so no error repeats it.
_LIKE_A_PATH = re.compile(r"""(?![\[{]+\s*["'])(?:(?:.*[/\\])?\S*|[^\n@]*\.[^\W\d]\w{1,6})""")

P = ParamSpec("P")
R = TypeVar("R")


def accepts_objects(
    *,
    rows: Sequence[str] = (),
    row_lists: Sequence[str] = (),
    models: Sequence[str] = (),
    model_lists: Sequence[str] = (),
    rows_or_names: Sequence[str] = (),
    models_or_factories: Sequence[str] = (),
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Names the arguments that take one set of rows, several, one model and several. Keywords in `**settings` count."""
    ways = {
        **dict.fromkeys(rows, _Names.of_rows),
        **dict.fromkeys(row_lists, _Names.of_row_list),
        **dict.fromkeys(models, _Names.of_model),
        **dict.fromkeys(model_lists, _Names.of_model_list),
        **dict.fromkeys(rows_or_names, _Names.of_rows_or_names),
        **dict.fromkeys(models_or_factories, _Names.of_model_or_factory),
    }

    def decorate(command: Callable[P, R]) -> Callable[P, R]:
        parameters = list(inspect.signature(command).parameters)

        @wraps(command)
        def call(*args: Any, **kwargs: Any) -> R:
            with ExitStack() as stack:
                names = _Names(stack)

                def named(argument: str, value: object) -> Any:
                    return value if value is None or argument not in ways else ways[argument](names, argument, value)

                first = [*map(named, parameters, args), *args[len(parameters) :]]
                return command(*first, **{argument: named(argument, value) for argument, value in kwargs.items()})

        return call

    return decorate


class _Names:
    """Gives the objects of one call their names. No message here may show a value: it could be someone's data."""

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._models: dict[tuple[int, int], str] = {}

    def of_rows(self, argument: str, value: Any) -> Source:
        if isinstance(value, str) and not (_LIKE_A_PATH.fullmatch(value) or names_an_object(value) or _exists(value)):
            raise InputError(
                f"'{argument}' names no file or folder. Check the path. If it is the rows' own text, "
                """save it in a file or, from Python, give a list of dicts such as [{"text": ...}]."""
            )
        if isinstance(value, str | PathLike):
            return value
        return self._register_rows(argument, value, value if _is_table(value) else _listed(argument, value))

    def of_row_list(self, argument: str, value: Any) -> Source | list[Source]:
        if isinstance(value, str | PathLike) or _is_table(value):
            return self.of_rows(argument, value)
        items = _listed(argument, value)
        if items and _is_row(items[0]):
            return self._register_rows(argument, value, items)
        # The lines of an open file or the cells of a column are no paths, and an error would quote them as such.
        if not isinstance(value, list | tuple) and any(isinstance(each, str) and not _exists(each) for each in items):
            raise _not_rows(argument, value)
        return [self.of_rows(f"{argument} {number}", each) for number, each in enumerate(items, 1)]

    def of_rows_or_names(self, argument: str, value: Any) -> Source | list[Any]:
        if isinstance(value, str | PathLike) or _is_table(value):
            return self.of_rows(argument, value)
        items = _listed(argument, value)
        if all(isinstance(each, str | Number) for each in items):
            return items
        return self._register_rows(argument, value, items)

    def of_model(self, argument: str, value: Any) -> Source:
        if isinstance(value, str | PathLike):
            return value
        module, tokenizer = _parts(argument, value)
        # A model that is given twice is copied once.
        name = self._models.setdefault((id(module), id(tokenizer)), new := f"<{type(module).__name__} {argument}>")
        if name == new:
            self._stack.enter_context(model_as(name, module, tokenizer))
        # A judge's name says first what kind of judge it is.
        return f"llm:{name}" if argument == "judge" else name

    def of_model_or_factory(self, argument: str, value: Any) -> Any:
        is_factory = callable(value) and not is_a(value, "torch.nn", "Module") and not _is_pipeline(value)
        return value if is_factory else self.of_model(argument, value)

    def of_model_list(self, argument: str, value: Any) -> list[Source]:
        is_one = isinstance(value, str | Mapping) or hasattr(value, "state_dict") or _is_pair(value)
        if is_one or not isinstance(value, Iterable):
            return [self.of_model(argument, value)]
        return [self.of_model(f"{argument} {number}", each) for number, each in enumerate(value, 1)]

    def _register_rows(self, argument: str, value: object, rows: Any) -> str:
        if not _is_table(rows) and not all(map(_is_row, rows)):
            raise _not_rows(argument, value)
        name = f"<{type(value).__name__} {argument}>"
        self._stack.enter_context(rows_as(name, rows))
        return name


def _exists(text: str) -> bool:
    """`Path.exists` raises an error for a long text, and quotes it."""
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111


def _is_table(value: object) -> bool:
    return is_a(value, "pandas", "DataFrame") or is_a(value, "datasets", "Dataset")


def _has_splits(value: object) -> bool:
    return is_a(value, "datasets", "DatasetDict") or is_a(value, "datasets", "IterableDatasetDict")


def _is_row(value: object) -> bool:
    return isinstance(value, Mapping) and not _has_splits(value)


def _listed(argument: str, value: Any) -> list[Any]:
    """Commands read their rows more than once, and a stream may be empty, or in another order, the second time."""
    if _has_splits(value):
        raise InputError(f"'{argument}' has several splits. Pick one, as in data['train'].")
    if isinstance(value, Mapping | bytes) or not isinstance(value, Iterable):
        raise _not_rows(argument, value)
    if isinstance(value, list):
        return value
    items: list[Any] = []
    for each in value:
        # A generator may fill the same dict again for its next row.
        items.append(dict(each) if _is_row(each) else each)
        limits.check_count(f"'{argument}'", len(items))
    return items


def _not_rows(argument: str, value: object) -> InputError:
    return InputError(
        f"'{argument}' is of type {type(value).__name__}, and is not a set of rows. Give a path, a pandas DataFrame, "
        """a Hugging Face dataset, or a list with one dict for each row, such as {"text": ...} for a document."""
    )


def _is_pair(value: object) -> bool:
    return isinstance(value, tuple | list) and any(
        is_a(each, "transformers", "PreTrainedTokenizerBase") for each in value
    )


def _is_pipeline(value: object) -> bool:
    return is_a(value, "transformers.pipelines", "TextGenerationPipeline")


def _parts(argument: str, value: Any) -> tuple[Any, Any]:
    """The torch module, and its tokenizer unless it is a classifier."""
    if _is_pipeline(value):
        value = (value.model, value.tokenizer)
    if is_a(value, "torch.nn", "Module") and not _generates(value):
        return value, None
    if isinstance(value, tuple | list) and len(value) == 2 and _generates(value[0]) and _is_pair(value):
        # torch.compile wraps the model.
        return getattr(value[0], "_orig_mod", value[0]), value[1]
    if _generates(value):
        raise InputError(f"'{argument}' is a language model without its tokenizer. Give it as (model, tokenizer).")
    kind = type(value).__name__
    if isinstance(value, tuple | list) and len(value) <= 3:
        kind = f"({', '.join(type(each).__name__ for each in value)})"
    raise InputError(
        f"'{argument}' is of type {kind}, and is not a model. Give a folder, a hub id, a text-generation pipeline, "
        "or a causal language model from transformers or peft with its tokenizer, as (model, tokenizer)."
    )


def _generates(value: Any) -> bool:
    return is_a(value, "torch.nn", "Module") and hasattr(value, "can_generate") and value.can_generate()
