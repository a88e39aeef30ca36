"""Phone numbers."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import product

import phonenumbers
from phonenumbers import PhoneNumber, PhoneNumberFormat, PhoneNumberType

from remnant.kinds.code import Code, is_another_number, random_parts, rest_of_number
from remnant.kinds.decoys import FEWEST_SUBJECTS, Decoys, Surroundings, by_place
from remnant.kinds.keys import phone_digits, phone_keys
from remnant.kinds.kind import Fit, Strength, is_varied, mostly_like, sample_of
from remnant.kinds.languages import COUNTRIES, any_of, words_for
from remnant.kinds.text import Span, Text, squashed

# A number is looked up by its last digits, which no country code or leading zero changes.
TAIL = 7
_COUNTRY_CODE, _LONGEST = 3, 15
_CODES = frozenset(map(str, phonenumbers.COUNTRY_CODE_TO_REGION_CODE))
_DIALLED, _NUMBER_IN_A_CELL = re.compile(r"[\d ()./-]+"), re.compile(r"\(?\+?\d[\d\s()./-]*\d")
_PHONE_CUE = re.compile(
    rf"(?i)(?:phone|mobile|\bcall|\bring\b|\b{any_of(words_for('phone', 'columns'))}\b|\btél)[^\d]*$|[+(]$"
)
_OF_A_FIRM = (PhoneNumberType.TOLL_FREE, PhoneNumberType.PREMIUM_RATE, PhoneNumberType.SHARED_COST)
_MOBILE = (PhoneNumberType.MOBILE, PhoneNumberType.FIXED_LINE_OR_MOBILE)
_CELLS_TRIED = 30


class Phone(Code):
    name, label = "phone", "phone number"
    header = r"\w*phone|fax|msisdn|whatsapp"
    identifies = True

    def fit(self, cells: Sequence[str], *, is_named: bool) -> Fit:
        if is_named and mostly_like(cells, r"(?:\D*\d){6}.*"):
            return Fit.HEADER
        if mostly_like(cells, r"\+\d[\d ()./-]{7,}.*|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}(?!\d).*"):
            return Fit.VALUES
        return Fit(mostly_like(cells, r"(?:[ ()./-]*\d){9,13}") and is_varied(cells) and _are_of_one_country(cells))

    def is_meant(self, code: str, before: str) -> bool:
        """Whether a code is a phone number. Its form alone seldom says so."""
        return bool(_DIALLED.fullmatch(code) and _PHONE_CUE.search(before[-60:]))

    def parts(self, cell: str) -> list[str]:
        """Without words such as "home", and without an extension."""
        if len(cell) <= _LONGEST + 1 and _NUMBER_IN_A_CELL.fullmatch(cell) and "/" not in cell:
            return [cell]
        return [number for run in _NUMBER_IN_A_CELL.findall(cell) for number in _apart(run)] or [cell]

    def tested(self, cell: str) -> str:
        return self.parts(cell)[0]

    def keys(self, value: str) -> list[str]:
        return [phone_digits(value)]

    def anchor(self, value: str, key: str) -> str:
        return key[-TAIL:]

    def span_at(self, key: str, text: Text, end: int) -> Span | None:
        if len(key) < TAIL:
            return super().span_at(key, text, end)
        last = text.token_ending(end)
        if last is None or not (tokens := _number_at(text, last, key)) or is_another_number(text, tokens):
            return None
        start, end = text.span(tokens)
        start -= text.plain.endswith("+", 0, start)
        return start - (text.plain.endswith("(", 0, start) and ")" in text.plain[start:end]), end

    def is_plainly_it(self, key: str, text: Text, span: Span) -> bool:
        """Not without its area code, inside a longer number, or if it is a helpline's."""
        written = phone_digits(text.plain[span[0] : span[1]])
        is_whole = written.endswith(key) or written == _national(key)
        return is_whole and not rest_of_number(text, text.tokens_in(span)) and not _is_a_firms(key)

    def choices(self, value: str) -> float:
        return 1e8

    def sign(self, value: str) -> Strength | None:
        return "strong" if len(phone_digits(value)) >= TAIL else None

    def stored_keys(self, cell: str) -> list[str]:
        return list(dict.fromkeys(key for each in (cell, *self.parts(cell)) for key in phone_keys(each)))

    def spellings(self, value: str) -> list[str]:
        """As it is, and as it is written inside its country."""
        digits = other = phone_digits(value)
        national = digits.removeprefix("1")
        if value.startswith("+") and not digits.startswith("1") and (number := _parsed(value)):
            other = phonenumbers.format_number(number, PhoneNumberFormat.NATIONAL)
        elif len(national) == 10:
            other = f"{national[:3]}-{national[3:6]}-{national[6:]}"
        return list(dict.fromkeys(filter(None, [value, digits if other == value else other])))

    def redraw(self, value: str, around: Surroundings) -> Decoys:
        """An area code follows from where she lives, so only the end is redrawn."""
        number = _parsed(value) if value.startswith("+") else None
        length = len(tail := (_local(number) if number else phone_digits(value))[-TAIL:])
        if (start := squashed(value).rfind(tail)) < 0 or not tail:
            return super().redraw(value, around)

        def end_of(other: str) -> str | None:
            return end if len(end := phone_digits(other)[-length:]) == length else None

        parts = random_parts(tail, around.name, around.column.of(("tail", length), end_of))
        return by_place(value, [(first + start, last + start, slot) for first, last, slot in parts])


def _apart(run: str) -> Iterator[str]:
    """A run that is too long for one number is cut at the slash or the gap that is nearest to its middle."""
    digits = [at for at, char in enumerate(run) if char.isdigit()]
    if len(digits) < TAIL - 1:
        return
    inner = range(digits[TAIL - 1] + 1, digits[-TAIL]) if len(digits) >= 2 * TAIL else range(0)
    cuts = [at for at in inner if run[at] == "/"] or [at for at in inner if run[at] == " " and len(digits) > _LONGEST]
    if cuts:
        cut = min(cuts, key=lambda at: abs(2 * at - len(run)))
        yield from (number for half in (run[:cut], run[cut + 1 :]) for number in _apart(half.strip(" /")))
    else:
        yield run


def _number_at(text: Text, last: int, digits: str) -> range | None:
    """The tokens of this number, if it ends with `last`. Either side may lack the country code."""
    found, written, at = None, "", last
    stands_alone = len(text.gaps[last + 1]) > 1 or not "".join(text.words[last + 1 : last + 2]).isdigit()
    while at >= 0 and text.words[at].isdigit() and len(written) < len(digits) + _COUNTRY_CODE + 2:
        gap, word = text.gaps[at], text.words[at]
        goes_on = at > 0 and text.words[at - 1].isdigit() and len(gap) <= 4 and "+" not in gap
        if not (word == "0" and gap.endswith("(") and goes_on):
            written = word + written
        bare = written.lstrip("0")
        if bare.endswith(digits):
            # Digits before her number may be the end of something else, unless they look like a country code.
            code = bare.removesuffix(digits)
            is_code = "+" in gap[-2:] or written.startswith("00") or code == "1" or len(word) > len(digits)
            found = at if not code or (is_code and not _CODES.isdisjoint((code, code.removesuffix("0")))) else found
        elif len(bare) >= TAIL and digits.endswith(bare):
            found = (
                at
                if bare == _national(digits) or (stands_alone and not goes_on and written in _local_forms(digits))
                else found
            )
        if not goes_on:
            break
        at -= 1
    return None if found is None else range(found, last + 1)


def _parsed(number: str, country: str | None = None) -> PhoneNumber | None:
    with suppress(phonenumbers.NumberParseException):
        found = phonenumbers.parse(number, country)
        if phonenumbers.is_possible_number_with_reason(found) == phonenumbers.ValidationResult.IS_POSSIBLE:
            return found
    return None


@lru_cache(maxsize=1 << 17)
def _national(digits: str) -> str | None:
    """What is left without the first digits, if those could be a country's code. A spreadsheet drops the plus."""
    code = next((digits[:length] for length in range(1, _COUNTRY_CODE + 1) if digits[:length] in _CODES), None)
    if code is None:
        return None
    rest = digits[len(code) :].lstrip("0")
    return rest if len(rest) > TAIL + 1 or _parsed(f"+{digits}") else None


def _local(number: PhoneNumber) -> str:
    whole = phonenumbers.national_significant_number(number)
    return whole[phonenumbers.length_of_geographical_area_code(number) :]


def _likeliest(digits: str) -> PhoneNumber | None:
    """The table need not say which country a number is from."""
    numbers = (_parsed(*each) for each in ((f"+{digits}", None), *product([digits], COUNTRIES)))
    return next(filter(phonenumbers.is_valid_number, filter(None, numbers)), None)


@lru_cache(maxsize=1 << 12)
def _local_forms(digits: str) -> set[str]:
    """How her neighbours dial it. In North America, that is the last seven digits even of a made-up number."""
    number = _likeliest(digits)
    return {digits[-TAIL:], _local(number)} if number else {digits[-TAIL:]}


def _is_a_firms(digits: str) -> bool:
    """Nearly everywhere, such numbers start with 8 or 9 and a zero or a repeated digit. Only those are looked up."""
    if not any(re.match(r"[89](?:0|(\d)\1)", each or "") for each in (digits, _national(digits))):
        return False
    number = _likeliest(digits)
    return number is not None and phonenumbers.number_type(number) in _OF_A_FIRM


def _are_of_one_country(cells: Sequence[str]) -> bool:
    """Many codes are valid numbers somewhere. So these must also be written as that country does, or be mobiles."""

    def fits(cell: str, country: str) -> bool:
        if not (number := _parsed(cell, country)) or not phonenumbers.is_valid_number(number):
            return False
        national = phonenumbers.format_number(number, PhoneNumberFormat.NATIONAL)
        if cell.startswith("0") and not cell.isdigit():
            return squashed(national) == squashed(cell)
        is_grouped = re.fullmatch(r"\(?\d{2,3}\)?(?: \d{2,3}){2,4}|\d{3}-\d{3}-\d{3}", cell)
        is_a_mobile = cell.isdigit() and phonenumbers.number_type(number) in _MOBILE
        return len(cells) >= FEWEST_SUBJECTS and bool(
            is_grouped or is_a_mobile or (cell == national and not cell.isdigit())
        )

    sample = sample_of(cells, _CELLS_TRIED)
    # Numbers that count up are ids.
    is_counted = len(sample) >= FEWEST_SUBJECTS and sorted(sample) == list(sample)
    return not is_counted and any(sum(fits(cell, each) for cell in sample) > 0.7 * len(sample) for each in COUNTRIES)


PHONE = Phone()
