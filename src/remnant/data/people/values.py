"""How each kind of value is recognised in a text, and how much it says about whose row that is."""

import re
from collections.abc import Iterator

from remnant.data.people.dates import dates_in, readings_of
from remnant.data.people.kinds import Kind
from remnant.data.people.tokens import Span, Text, key_of, number_key

# A phone number is looked up by its last digits, which no country code changes.
PHONE_TAIL = 7
_COUNTRY_CODE = 3
_STREETS = {
    **{"street": "st", "road": "rd", "avenue": "ave", "lane": "ln", "drive": "dr", "court": "ct", "place": "pl"},
    **{"boulevard": "blvd", "circle": "cir", "terrace": "ter", "highway": "hwy", "parkway": "pkwy", "square": "sq"},
    **{"north": "n", "south": "s", "east": "e", "west": "w", "apartment": "apt", "suite": "ste"},
}
_STREETS_IN_FULL = {short: full for full, short in _STREETS.items()}
_COMPASS = frozenset(("north", "south", "east", "west"))


def parts_of(kind: Kind, value: str) -> list[str]:
    """A cell may list several email addresses or phone numbers."""
    if kind == "email":
        return [email for email, _ in Text(value).emails]
    return [part for part in re.split(r"[;,|\n]| / | or ", value) if part.strip()] if kind == "phone" else [value]


def phone_digits(value: str) -> str:
    """Without an extension, leading zeros, or the (0) that is dialled only from inside the country."""
    return re.sub(r"\D", "", re.split(r"(?i)(?<=\d) ?(?:x|ext|#)", value)[0].replace("(0)", "")).lstrip("0")


def phone_at(text: Text, last: int, digits: str) -> Span | None:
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
        elif digits.endswith(bare) and len(bare) >= max(PHONE_TAIL + 1, len(digits) - _COUNTRY_CODE):
            found = at if not goes_on or written.startswith("0") else found
        if not goes_on:
            break
        at -= 1
    if found is None:
        return None
    start, end = text.span(range(found, last + 1))
    start -= text.plain.endswith("+", 0, start)
    return start - (text.plain.endswith("(", 0, start) and ")" in text.plain[start:end]), end


def address_keys(value: str) -> set[str]:
    """The whole address and its first line, each with "Street" and the like in full and cut short."""
    line = re.split(r"[,\n]", value)[0]
    keys = set()
    for part in {value, line} if is_street_address(line) else {value}:
        words = Text(part).words
        full = [_STREETS_IN_FULL.get(word, word) for word in words]
        short = [_STREETS.get(word, word) for word in words]
        mixed = [one if one in _COMPASS else other for one, other in zip(full, short, strict=True)]
        keys |= {"".join(each).lstrip("0") for each in (words, full, short, mixed)}
    return keys - {""}


def is_street_address(value: str) -> bool:
    """Unlike "Suite 217" or "Austin", it points at one home."""
    return len(key_of(value)) >= 9 and bool(re.search(r"\d", value)) and not re.match(r"(?i)apa?r?t|suite|unit", value)


def is_distinctive(key: str) -> bool:
    """Whether a code is too long to turn up by chance as a price, an order number or a word."""
    return len(key) >= 7 if key.isdigit() else len(key) >= 5 and not key.isalpha()


def short_number(value: str) -> str | None:
    """The key of a number that must be matched whole, since 4.17 and 41-7 are not 417."""
    key = number_key(value)
    return key if key and not (key.isdigit() and is_distinctive(key)) else None


def spans_of(kind: Kind, value: str, text: Text) -> Iterator[Span]:
    """Every place where the text has this value."""
    if kind == "email" and (emails := parts_of(kind, value)):
        yield from (span for email, span in text.emails if email in emails)
    elif kind == "date" and (days := set(readings_of(value))):
        yield from (span for readings, span in dates_in(text.plain) if not days.isdisjoint(readings))
    elif kind == "phone" and len(phone_digits(value)) >= PHONE_TAIL:
        for digits in map(phone_digits, parts_of(kind, value)):
            lasts = map(text.token_ending, text.ends_of(digits[-PHONE_TAIL:]))
            yield from filter(None, (phone_at(text, last, digits) for last in lasts if last is not None))
    elif number := short_number(value):
        yield from (span for key, span in text.numbers if key == number)
    else:
        yield from _spelled(address_keys(value) if kind == "address" else {key_of(value)}, value, text)


def _spelled(keys: set[str], value: str, text: Text) -> Iterator[Span]:
    for key in keys:
        for end in text.ends_of(key):
            tokens = text.tokens_at(end - len(key), end)
            if not tokens or not text.is_one_value(tokens):
                continue
            start, end = text.span(tokens)
            # The state IN is not the word "in", and the blood group A+ is not A-.
            if len(key) > 3 or not value.isascii():
                yield start, end
            elif (start := text.plain.find(value, max(0, start - 1), end + 1)) >= 0:
                yield start, start + len(value)
