"""A street and a house number in any of the languages, in either order, with the street's kind in full or cut short."""

import re
from collections.abc import Iterator
from functools import lru_cache

from remnant.kinds.languages import LANGUAGES, any_of, plain_words, words_for
from remnant.kinds.text import Lookup, Span, Text

_FORMS = [plain_words(forms) for each in LANGUAGES.values() for forms in each["streets"]]
_KINDS: dict[str, set[str]] = {form: {own[0] for own in _FORMS if form in own} for forms in _FORMS for form in forms}
# German and Dutch write the name and the kind as one word.
_ENDINGS = (form for code in ("de", "nl") for forms in LANGUAGES[code]["streets"] for form in plain_words(forms))
_COMPOUND = re.compile(rf"([a-z]{{3,}}?)({any_of(_ENDINGS)})")
_ENDING = re.compile(r"(?<=...)(?:i?ej|i?ego|[aeiouy])$")
_LONGEST_NAME, _ANY_NUMBER = 4, "987654321"
# The last are what follows the dot in Italian's short forms, such as "P.zza".
_IGNORED = (
    words_for("joiners") | {"n", "o", "no", "nr", "num", "numero", "bis", "ter"} | {"zza", "za", "so", "go", "le"}
)


@lru_cache(maxsize=1 << 16)
def _street(word: str) -> tuple[set[str], str] | None:
    """The kinds of street that a word could mean, and any name that is a part of it."""
    if word in _KINDS:
        return _KINDS[word], ""
    return (_KINDS[match[2]], match[1]) if (match := _COMPOUND.fullmatch(word)) else None


_STREETS_AMONG = Lookup(_street)


def is_street_word(word: str) -> bool:
    return _street(word) is not None


def streets_in(text: Text) -> Iterator[tuple[str, Span]]:
    """Keys such as "strasse:linden:12" for "Lindenstr. 12a", for each place where the name could start or end."""
    for at in _places(text):
        yield from (each for way in _ways(text, at, is_an_address=False) for each in way)


def _places(text: Text) -> Iterator[int]:
    """Of the kinds of street. The C of "C/ Mayor" is one, but not that of "C17" or of "vitamin C"."""
    for at, _ in _STREETS_AMONG(text.words):
        if len(text.words[at]) > 1 or text.gaps[at + 1].startswith((".", "/")):
            yield at


def streets_of(line: str) -> list[str]:
    """The keys of an address's first line."""
    if not (number := re.search(r"\d+", line)):
        return []
    # Most of a table's streets have several houses, so the number is put in afterwards.
    keys = _keys_of(f"{line[: number.start()]}{_ANY_NUMBER}{line[number.end() :]}")
    return [key.replace(_ANY_NUMBER, number[0]) for key in keys]


@lru_cache(maxsize=1 << 16)
def _keys_of(line: str) -> list[str]:
    text = Text(line)
    return [key for at in _places(text) for key, _ in next(filter(None, _ways(text, at, is_an_address=True)), ())]


def _ways(text: Text, at: int, *, is_an_address: bool) -> Iterator[list[tuple[str, Span]]]:
    """For the street's kind at this token: "12 Oak Lane", "Berliner Str. 12", "12 rue Oberkampf" and "Via Roma 12"."""
    kinds, attached = _street(text.words[at]) or (set(), "")
    before, after = _words(text, at, -1), _words(text, at, 1)
    ways = [(before, (before or [at])[-1], -1), (before, at, 1), (after, at, -1), (after, (after or [at])[-1], 1)]
    for words, edge, step in ways[: 2 if attached else 4]:
        if (number := _number(text, edge, step)) is None:
            continue
        keys = []
        for length in [len(words)] if is_an_address or edge != at else range(len(words) + 1):
            own = sorted(words[:length])
            parts = (*(text.words[each] for each in own), attached)
            if name := "".join(_stem(word) for word in parts if word not in _IGNORED):
                span = text.span(range(min(at, number, *own), max(at, number, *own) + 1))
                keys += [(f"{kind}:{name}:{text.words[number]}", span) for kind in kinds]
        yield keys


def _stem(word: str) -> str:
    """Polish inflects a street's name: "Długa", but "na Długiej". And "North" is also written "N"."""
    return word[0] if word in ("north", "south", "east", "west") else _ENDING.sub("", word)


def _words(text: Text, at: int, step: int) -> list[int]:
    """The words on one side, up to a number or a comma."""
    found = []
    for other in range(at + step, at + step * (2 * _LONGEST_NAME), step):
        if not 0 <= other < len(text.words) or text.words[other].isdigit():
            break
        if text.gaps[max(other, other - step)].strip(" .-'’/"):
            break
        # The letter of "12a" is no part of the name.
        if len(text.words[other]) == 1 and other and text.words[other - 1].isdigit() and not text.gaps[other]:
            break
        found.append(other)
    return found


def _number(text: Text, at: int, step: int) -> int | None:
    """The house number that stands next on that side."""
    for other in (at + step, at + 2 * step):
        if not 0 <= other < len(text.words) or text.gaps[max(other, other - step)].strip(" ,.#°"):
            return None
        if text.words[other].isdigit():
            return other
        if len(text.words[other]) > 1 and text.words[other] not in _IGNORED:
            return None
    return None
