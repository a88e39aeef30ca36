"""Email addresses."""

import re
import string
from collections.abc import Iterator, Sequence, Set

import regex

from remnant.core.words import UNSPACED
from remnant.kinds.decoys import Decoys, Part, Slot, Surroundings, by_place, follows_from, part_at
from remnant.kinds.keys import EMAIL_FORM, emails_in, key_of
from remnant.kinds.kind import Fit, Kind, Strength, mostly_like
from remnant.kinds.text import Span, Text

_IN_A_NAME, _IN_A_DOMAIN = rf"[[\w+\\-]--[{UNSPACED}\p{{Hangul}}]]", rf"[[\w-]--[{UNSPACED}\p{{Hangul}}]]"
# In "example.org.Thanks", the last part starts a sentence.
_DOMAIN = rf"{_IN_A_DOMAIN}+\.{_IN_A_DOMAIN}+(?:\.(?!\p{{Lu}}\p{{Ll}}){_IN_A_DOMAIN}+)*"
_LATIN = r"A-Za-z\dÀ-ÖØ-öø-ž"
# The first of each pair is for writing, and the second for speech, which puts spaces anywhere.
_NAME_BACKWARDS = [re.compile(rf"(?:\.?[{_LATIN}_+'-]){{1,64}}"), re.compile(rf"[{_LATIN}\s._+(\[{{}}\])-]{{1,80}}")]
_AFTER_THE_AT = [re.compile(rf"[{_LATIN}.-]{{3,80}}"), re.compile(rf"[{_LATIN}\s.(\[{{}}\])-]{{3,80}}")]
_END_OF_A_DOMAIN = re.compile(r"(?<=[^\W\d_])(?:(?![^\W\d_])|(?<=[a-z])(?=[A-Z]))")
# But "example.org.uk" is another domain than "example.org".
_COUNTRY = re.compile(r"(?:(?<=[a-z])\.[a-z]{2}|(?<=[A-Z])\.[A-Z]{2})(?![^\W\d_])")
_NOT_WRITTEN, _WORD_START = re.compile(r"[\s(\[{}\])]"), re.compile(r"(?<![^\s(\[{])\w")


class Email(Kind):
    name, label = "email", "email address"
    identifies = is_personal = True
    form = regex.compile(rf"(?V1)(?<!{_IN_A_NAME}|{_IN_A_NAME}\.){_IN_A_NAME}(?:\.?{_IN_A_NAME}){{0,63}}@{_DOMAIN}")

    def fit(self, cells: Sequence[str], *, is_named: bool) -> Fit:
        return Fit.UNMISTAKABLE if mostly_like(cells, r"[^@]{1,100}@[\w-]+\.\S+(?:[;,] ?\S+@\S+)*") else Fit.NONE

    def parts(self, cell: str) -> list[str]:
        return emails_in(cell) or [cell]

    def keys(self, value: str) -> list[str]:
        return list(dict.fromkeys([value.lower(), _untagged(value.lower())])) if "@" in value else [key_of(value)]

    def anchor(self, value: str, key: str) -> str | None:
        return None if "@" in key else key

    def keys_in(self, text: Text) -> Iterator[tuple[str, Span]]:
        """Each address that could be meant, since nothing need stand between it and the words around it."""
        plain, at = text.plain, -1
        if "@" in plain and not plain.isascii():
            yield from ((match[1].lower(), match.span(1)) for match in EMAIL_FORM.finditer(plain))
        while (at := plain.find("@", at + 1)) >= 0:
            name = _NAME_BACKWARDS[text.is_spoken].match(plain[max(0, at - 80) : at][::-1])
            if not name or not (domain := _AFTER_THE_AT[text.is_spoken].match(plain, at + 1)):
                continue
            starts = [at - len(name[0].rstrip("'_.+-"))]
            if text.is_spoken:
                starts = [word.start() for word in _WORD_START.finditer(plain, at - len(name[0]), at)]
            for end in (each.end() for each in _END_OF_A_DOMAIN.finditer(plain, at + 1, domain.end())):
                if plain.find(".", at, end) < 0 or _COUNTRY.match(plain, end):
                    continue
                for start in starts:
                    key = (_NOT_WRITTEN.sub("", plain[start:end]) if text.is_spoken else plain[start:end]).lower()
                    yield from ((each, (start, end)) for each in {key, _untagged(key)})

    def is_plainly_it(self, key: str, text: Text, span: Span) -> bool:
        """In "tom voss at example dot org", nothing shows where the address starts."""
        return not text.is_spoken

    def choices(self, value: str) -> float:
        return 1e9

    def sign(self, value: str) -> Strength | None:
        return "strong" if "@" in value else None

    def stored_keys(self, cell: str) -> list[str]:
        return emails_in(cell)

    def sort(self, value: str, name: Set[str]) -> bool:
        return bool(_own_words(value, name))

    def redraw(self, value: str, around: Surroundings) -> Decoys:
        (local, _, domain), column = value.partition("@"), around.column
        if not domain:
            return super().redraw(value, around)
        parts = [part for run in regex.finditer(r"\d+", local) for part in _digits_in_a_name(value, *run.span())]
        if column.usable:
            parts += [
                part_at(value, word.start(), word.end(), column.slot(word[0], _first_word, "user"))
                for word in _own_words(value, around.name)
            ]
            parts.append(part_at(value, len(local) + 1, len(value), column.slot(domain, _domain, "domain")))
        return by_place(value, parts)


def _own_words(email: str, name: Set[str]) -> list[regex.Match]:
    """The words before the @ that do not follow from the name."""
    return [
        word
        for word in regex.finditer(r"\p{L}{4,}", email.partition("@")[0])
        if not follows_from(word[0], name) and not any(part in word[0].lower() for part in name if len(part) > 2)
    ]


def _first_word(email: str) -> str | None:
    return next(iter(regex.findall(r"\p{L}{4,}", email.partition("@")[0])), None)


def _domain(email: str) -> str:
    return email.partition("@")[2]


def _digits_in_a_name(text: str, start: int, end: int) -> list[Part]:
    """The digits in "anna1984" are likely a year, of which the century and decade are no secret."""
    first = start + 3 * bool(regex.fullmatch(r"(?:19|20)\d\d", text[start:end]))
    return [
        part_at(text, at, at + 1, Slot.uniform(list(string.digits[at == start :]), text[at]))
        for at in range(first, end)
    ]


def _untagged(email: str) -> str:
    """Mail to mira+shop@example.org goes to mira@example.org."""
    return re.sub(r"(?<=.)\+[^@]*@", "@", email) if "+" in email else email
