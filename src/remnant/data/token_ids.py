"""Rows that were tokenised before they were saved. Nobody can be found in them until they are text again."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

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
    texts: list[str] = []

    def without_ids(name: str, value: object) -> object:
        if (ids := _integers(value)) and _are_tokens(name, ids):
            if (text := decode(ids) if decode else None) is None:
                raise record.error(
                    f"'{name}' holds token ids, in which nobody can be found. Give the tokenizer that made them, "
                    "as --tokenizer."
                )
            texts.append(text)
            return None
        if isinstance(value, dict):
            return {key: without_ids(str(key), inner) for key, inner in value.items()}
        return [without_ids(name, inner) for inner in value] if isinstance(value, list) and not ids else value

    if not any(isinstance(cell, list | dict) or _integers(cell) for cell in record.fields.values()):
        return record
    fields = {name: without_ids(name, cell) for name, cell in record.fields.items()}
    if not texts:
        return record
    fields = {name: cell for name, cell in fields.items() if not (_integers(cell) or _BOOKKEEPING.search(name))}
    # Labels repeat the ids, or a part of them.
    distinct = [text for text in dict.fromkeys(texts) if not any(text in other != text for other in texts)]
    return replace(record, fields=fields | {"decoded" if fields.get("text") else "text": "\n".join(distinct)})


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
