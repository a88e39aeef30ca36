"""Phone numbers."""

import re
from collections.abc import Sequence

from remnant.kinds.code import Code, random_parts
from remnant.kinds.decoys import Decoys, Surroundings, by_place
from remnant.kinds.keys import phone_digits
from remnant.kinds.kind import Fit, Sign, mostly_like
from remnant.kinds.text import Span, Text, squashed

# A number is looked up by its last digits, which no country code or leading zero changes.
TAIL, _STORED_DIGITS = 7, 9
_COUNTRY_CODE = 3
_DIALLED = re.compile(r"[\d ()./-]+")
_PHONE_CUE = re.compile(r"(?i)(?:phone|mobile|\bcall|\bring\b|\btel\b)[^\d]*$|[+(]$")


class Phone(Code):
    name, label = "phone", "phone number"
    header = r"\w*phone|tel|telefon|mobile|cell|fax|msisdn|whatsapp"
    identifies = True

    def fit(self, cells: Sequence[str], *, is_named: bool) -> Fit:
        if is_named and mostly_like(cells, r"(?:\D*\d){6}.*"):
            return Fit.HEADER
        return Fit(mostly_like(cells, r"\+\d[\d ()./-]{7,}|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}"))

    def is_meant(self, code: str, before: str) -> bool:
        """Whether a code is a phone number. Its form alone seldom says so."""
        return bool(_DIALLED.fullmatch(code) and _PHONE_CUE.search(before[-60:]))

    def parts(self, cell: str) -> list[str]:
        return [part for part in re.split(r"[;,|\n]| / | or ", cell) if part.strip()]

    def keys(self, value: str) -> list[str]:
        return [phone_digits(value)]

    def anchor(self, value: str, key: str) -> str:
        return key[-TAIL:]

    def span_at(self, key: str, text: Text, end: int) -> Span | None:
        if len(key) < TAIL:
            return super().span_at(key, text, end)
        return None if (last := text.token_ending(end)) is None else _phone_at(text, last, key)

    def sign(self, value: str) -> Sign | None:
        return "strong" if len(phone_digits(value)) >= TAIL else None

    def stored_keys(self, cell: str) -> list[str]:
        return [digits[-_STORED_DIGITS:] for digits in map(phone_digits, self.parts(cell)) if len(digits) >= TAIL]

    def spellings(self, value: str) -> list[str]:
        digits = phone_digits(value)
        national = digits.removeprefix("1")
        other = f"{national[:3]}-{national[3:6]}-{national[6:]}" if len(national) == 10 else digits
        return list(dict.fromkeys(filter(None, [value, digits if other == value else other])))

    def redraw(self, value: str, around: Surroundings) -> Decoys:
        """An area code follows from where she lives, so only the end is redrawn."""
        length = len(tail := phone_digits(value)[-TAIL:])
        if (start := squashed(value).rfind(tail)) < 0 or not tail:
            return super().redraw(value, around)

        def end_of(other: str) -> str | None:
            return end if len(end := phone_digits(other)[-TAIL:]) == length else None

        parts = random_parts(tail, around.name, around.column.of(("tail", length), end_of))
        return by_place(value, [(first + start, last + start, slot) for first, last, slot in parts])


def _phone_at(text: Text, last: int, digits: str) -> Span | None:
    """Where this number is written, if it ends with the token `last`. Either side may lack the country code."""
    found, written, at = None, "", last
    while at >= 0 and text.words[at].isdigit() and len(written) < len(digits) + _COUNTRY_CODE + 2:
        gap, word = text.gaps[at], text.words[at]
        goes_on = at > 0 and text.words[at - 1].isdigit() and len(gap) <= 3 and not gap.strip(" \xa0()./-‐‑–")
        if not (word == "0" and gap.endswith("(") and goes_on):
            written = word + written
        bare = written.lstrip("0")
        if bare.endswith(digits):
            # Digits before her number may be the end of something else, unless they look like a country code.
            code = bare.removesuffix(digits).rstrip("0")
            is_code = "+" in gap[-2:] or written.startswith("00") or code == "1" or len(word) > len(digits)
            found = at if not code or (is_code and len(code) <= _COUNTRY_CODE) else found
        elif digits.endswith(bare) and len(bare) >= max(TAIL + 1, len(digits) - _COUNTRY_CODE):
            found = at if not goes_on or written.startswith("0") else found
        if not goes_on:
            break
        at -= 1
    if found is None:
        return None
    start, end = text.span(range(found, last + 1))
    start -= text.plain.endswith("+", 0, start)
    return start - (text.plain.endswith("(", 0, start) and ")" in text.plain[start:end]), end


PHONE = Phone()
