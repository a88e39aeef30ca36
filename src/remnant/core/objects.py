"""Rows and models that a caller holds in memory, and gives in place of a file or a folder.

Each gets a name such as `<DataFrame forget>`, which is all that settings, messages and results show of it. No message
here may show a value: it could be someone's data.
"""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from numbers import Number
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from remnant.core import limits
from remnant.core.errors import InputError
from remnant.core.messages import as_ours

_NAME = re.compile(r"<\w+ [\w ]+>")
# One line, whose last part has no space or has a file's ending. Any other string may be a row, so no error repeats it.
_LIKE_A_PATH = re.compile(r"""(?![\[{]+\s*["'])(?:(?:.*[/\\])?\S*|[^\n@]*\.[^\W\d]\w{1,6})""")


@dataclass(frozen=True, eq=False, repr=False)
class RowsInMemory:
    """`rows` are a pandas DataFrame, a Hugging Face dataset or a list of dicts. Messages count them by `unit`."""

    name: str
    rows: Any
    unit: str = "row"

    def __str__(self) -> str:
        return self.name


Rows: TypeAlias = Path | RowsInMemory


class LoadedModel(str):
    """A model's name, with the model itself. An image classifier has no `tokenizer`.

    `copy` is the folder to which it has been saved, if it has, and `cleanup` removes that.
    """

    module: Any
    tokenizer: Any
    cleanup: ExitStack
    copy: Path | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process needs only the name, and finds the weights in the copy."""
        return str, (str(self),)


def as_rows(argument: str, value: Any) -> Rows:
    if isinstance(value, RowsInMemory):
        return value
    if isinstance(value, str) and not (_LIKE_A_PATH.fullmatch(value) or _exists(value)):
        raise InputError(
            "'{}' names no file or folder. Check the path. If it is the rows' own text, save it in a file or, from "
            'Python, give a list of dicts such as [{{"text": ...}}].',
            as_ours(argument),
        )
    if isinstance(value, str | PathLike):
        return Path(value).expanduser()
    return _in_memory(argument, value, value if _is_table(value) else _listed(argument, value))


def as_several_rows(argument: str, value: Any) -> list[Rows]:
    if isinstance(value, str | PathLike | RowsInMemory) or _is_table(value):
        return [as_rows(argument, value)]
    items = _listed(argument, value)
    if items and _is_row(items[0]):
        return [_in_memory(argument, value, items)]
    # The lines of an open file or the cells of a column are no paths, and an error would quote them as such.
    if not isinstance(value, list | tuple) and any(isinstance(each, str) and not _exists(each) for each in items):
        raise _not_rows(argument, value)
    return [as_rows(f"{argument} {number}", each) for number, each in enumerate(items, 1)]


def as_rows_or_names(argument: str, value: Any) -> Rows | list[str]:
    if isinstance(value, str | PathLike) or _is_table(value):
        return as_rows(argument, value)
    items = _listed(argument, value)
    are_names = all(isinstance(each, str | Number) for each in items)
    return list(map(str, items)) if are_names else _in_memory(argument, value, items)


def as_model(argument: str, value: Any, loaded: list[LoadedModel]) -> str:
    """A folder, hub id or address, a pair (model, tokenizer), or a pipeline. `loaded` are those of this call so far."""
    if isinstance(value, str | PathLike):
        return os.fspath(value)
    if isinstance(value, Number):
        raise InputError("'{}' is a number, and not a model's name. Put it in quotes.", as_ours(argument))
    module, tokenizer = _parts(argument, value)
    # A model that is given twice is copied once.
    if known := next((each for each in loaded if each.module is module and each.tokenizer is tokenizer), None):
        return known
    loaded.append(model := LoadedModel(f"<{type(module).__name__} {argument}>"))
    model.module, model.tokenizer, model.cleanup = module, tokenizer, ExitStack()
    return model


def as_models(argument: str, value: Any, loaded: list[LoadedModel]) -> list[str]:
    is_one = isinstance(value, str | Mapping) or hasattr(value, "state_dict") or _is_pair(value)
    if is_one or not isinstance(value, Iterable):
        return [as_model(argument, value, loaded)]
    return [as_model(f"{argument} {number}", each, loaded) for number, each in enumerate(value, 1)]


def distinct(sources: Iterable[Rows]) -> list[Rows]:
    """Each file once."""
    return list({each.resolve() if isinstance(each, Path) else each: each for each in sources}.values())


def is_a_factory(value: object) -> bool:
    return callable(value) and not is_a(value, "torch.nn", "Module") and not _is_pipeline(value)


def names_an_object(source: object) -> bool:
    """Also true of a name in a saved result, whose object is long gone."""
    return _NAME.fullmatch(str(source)) is not None


def is_a(value: object, library: str, kind: str) -> bool:
    """Without importing the library: whoever holds one of its objects has imported it already."""
    return library in sys.modules and isinstance(value, getattr(sys.modules[library], kind))


def _in_memory(argument: str, value: object, rows: Any) -> RowsInMemory:
    if not _is_table(rows) and not all(map(_is_row, rows)):
        raise _not_rows(argument, value)
    return RowsInMemory(f"<{type(value).__name__} {argument}>", rows)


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
        raise InputError("'{}' has several splits. Pick one, as in data['train'].", as_ours(argument))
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
        "'{}' is of type {}, and is not a set of rows. Give a path, a pandas DataFrame, a Hugging Face dataset, or a "
        'list with one dict for each row, such as {{"text": ...}} for a document.',
        as_ours(argument),
        as_ours(type(value).__name__),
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
        raise InputError(
            "'{}' is a language model without its tokenizer. Give it as (model, tokenizer).", as_ours(argument)
        )
    kind = type(value).__name__
    if isinstance(value, tuple | list) and len(value) <= 3:
        kind = f"({', '.join(type(each).__name__ for each in value)})"
    raise InputError(
        "'{}' is of type {}, and is not a model. Give a folder, a hub id, a text-generation pipeline, or a causal "
        "language model from transformers or peft with its tokenizer, as (model, tokenizer).",
        as_ours(argument),
        as_ours(kind),
    )


def _generates(value: Any) -> bool:
    return is_a(value, "torch.nn", "Module") and hasattr(value, "can_generate") and value.can_generate()
