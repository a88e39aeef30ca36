"""Rows that were tokenised before they were saved. Nobody can be found in them until they are text again."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import repeat

from remnant.data.examples import is_prose
from remnant.data.tables.record import Record

# It gives None where there is no tokenizer.
Decode = Callable[[Sequence[int]], str | None]
_NAME = re.compile(r"(?:input|token|prompt|completion|response|chosen|rejected)_?ids$|^tokens$", re.I)
_BOOKKEEPING = re.compile(r"mask|position|token_?type|length", re.I)
_INTEGER = re.compile(r"-?\d{1,7}")
_PRINTED = re.compile(r"\s*\[[\d\s,-]+\]\s*")
# Under any other name, token ids are told from counts and tags by being many, varied, large and in no order.
_FEWEST_DISTINCT, _LARGE = 12, 100


def as_text(record: Record, decode: Decode | None) -> Record:
    """The record with text in place of its token ids, and without the masks that go with them."""
    if not (found := [pair for column in record.fields.items() for pair in _lists(*column) if _are_tokens(*pair)]):
        return record
    # Beside sentences, numbers under an unknown name are as likely a list of orders.
    is_sure = any(_NAME.search(name) for name, _ in found) or not any(is_prose(text) for _, text in record.strings())
    texts = [decode(ids) if decode else None for _, ids in found]
    if None in texts and is_sure:
        raise record.error(
            "'{}' holds token ids, in which nobody can be found. Give the tokenizer that made them, as --tokenizer.",
            found[texts.index(None)][0],
        )
    decoded = list(dict.fromkeys(filter(None, texts)))
    # Labels repeat the ids, or a part of them.
    text = "\n".join(each for each in decoded if not any(each in other != each for other in decoded))
    fields = {name: cell for name, cell in record.fields.items() if not (is_sure and _integers(cell))}
    return replace(record, fields=fields | {"decoded" if fields.get("text") else "text": text}) if text else record


def _lists(name: str, value: object) -> Iterator[tuple[str, list[int]]]:
    if ids := _integers(value):
        yield name, ids
    elif isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else zip(repeat(name), value):
            yield from _lists(str(key), inner)


def _integers(value: object) -> list[int]:
    if isinstance(value, str):
        value = _INTEGER.findall(value) if _PRINTED.fullmatch(value) else []
    if not isinstance(value, list) or not all(isinstance(each, int | str) for each in value):
        return []
    return list(map(int, value)) if all(_INTEGER.fullmatch(str(each)) for each in value) else []


def _are_tokens(name: str, ids: Sequence[int]) -> bool:
    if _NAME.search(name):
        return len(ids) > 1
    is_varied = len(set(ids)) >= _FEWEST_DISTINCT and max(ids) >= _LARGE and list(ids) != sorted(ids)
    return is_varied and not _BOOKKEEPING.search(name)
