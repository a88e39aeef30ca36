"""A street and a house number in any of the languages, in either order, with the street's kind in full or cut short."""

import re
from collections.abc import Iterator
from functools import lru_cache

from remnant.kinds.languages import LANGUAGES, any_of, plain_words, words_for
from remnant.kinds.text import Span, Text

_FORMS = [plain_words(forms) for each in LANGUAGES.values() for forms in each["streets"]]
_KINDS: dict[str, set[str]] = {form: {own[0] for own in _FORMS if form in own} for forms in _FORMS for form in forms}
# German and Dutch write the name and the kind as one word.
_ENDINGS = (form for code in ("de", "nl") for forms in LANGUAGES[code]["streets"] for form in plain_words(forms))
_COMPOUND = re.compile(rf"([a-z]{{3,}}?)({any_of(_ENDINGS)})")
_LONGEST_NAME = 4
_IGNORED = words_for("joiners") | {"n", "no", "nr", "num", "numero", "bis", "ter"}


@lru_cache(maxsize=1 << 16)
def _street(word: str) -> tuple[set[str], str] | None:
    """The kinds of street that a word could mean, and any name that is a part of it."""
    if word in _KINDS:
        return _KINDS[word], ""
    return (_KINDS[match[2]], match[1]) if (match := _COMPOUND.fullmatch(word)) else None


def is_street_word(word: str) -> bool:
    return _street(word) is not None


def streets_in(text: Text, *, whole: bool = False) -> Iterator[tuple[str, Span]]:
    """Keys such as "strasse:linde:12" for "Lindenstr. 12a". A text does not show where a street's name starts or ends,
    so each length is given, unless the text is the `whole` of an address.
    """
    for at, street in enumerate(map(_street, text.words)):
        if street is None:
            continue
        before, after = _words(text, at, -1), _words(text, at, 1)
        earlier, later = _number(text, (before or [at])[-1], -1), _number(text, (after or [at])[-1], 1)
        # "12 Oak Lane", "Berliner Str. 12", "12 rue Oberkampf" and "Via Roma 12".
        ways = [(before, earlier, True), (before, _number(text, at, 1), False)]
        ways += [] if street[1] else [(after, _number(text, at, -1), False), (after, later, True)]
        for words, number, is_bounded in ways:
            for length in (
                ([len(words)] if whole or is_bounded else range(len(words) + 1)) if number is not None else ()
            ):
                own = sorted(words[:length])
                name = "".join(
                    _stem(word) for word in (*(text.words[each] for each in own), street[1]) if word not in _IGNORED
                )
                if name and number is not None:
                    span = text.span(range(min(at, number, *own), max(at, number, *own) + 1))
                    yield from ((f"{kind}:{name}:{text.words[number]}", span) for kind in street[0])


def _stem(word: str) -> str:
    """Polish inflects a street's name: "Długa", but "na Długiej"."""
    return re.sub(r"(?<=...)(?:i?ej|i?ego|[aeiouy])$", "", word)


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
