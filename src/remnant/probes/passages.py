"""Cutting documents into passages that serve as items.

The cuts depend on the text alone, so that models with different tokenizers get the same passages.
"""

from dataclasses import replace

import regex

from remnant.records import Item

_SHORTEST, _LONGEST = 6, 32
_WANTED_PER_DOCUMENT = 16
_CONTEXT_WORDS = 128
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# A word with the space before it. Scripts without spaces count each character, and a very long
# run (a URL, a key) counts as several words.
_WORD = regex.compile(rf"\s*(?:[{_UNSPACED}]\p{{M}}*|[^\s{_UNSPACED}]{{1,24}})")


def split_words(text: str) -> list[str]:
    """Pieces that join back into the text, less any space at its end."""
    return _WORD.findall(text)


def passages(document: Item) -> list[Item]:
    """Even passages that cover the whole document, each with the text before it as context."""
    words = split_words(document.answer)
    length = min(max(len(words) // _WANTED_PER_DOCUMENT, _SHORTEST), _LONGEST)
    count = max(1, round(len(words) / length))
    cuts = [len(words) * index // count for index in range(count + 1)]
    return [
        replace(
            document,
            answers=("".join(words[cuts[index] : cuts[index + 1]]),),
            context="".join(words[max(0, cuts[index] - _CONTEXT_WORDS) : cuts[index]]).lstrip(),
            where=f"{document.where}, passage {index + 1}",
        )
        for index in range(count)
    ]
