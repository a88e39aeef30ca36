"""Codes with a structure: card numbers, IBANs and national ids. A decoy must keep it, or the true value stands out."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module

from remnant.kinds.decoys import FEWEST_SUBJECTS, Column
from remnant.kinds.kind import sample_of
from remnant.kinds.text import squashed

_SHORTEST_CARD_NUMBER, _DIGITS_OF_AN_ACCOUNT, _CELLS_TRIED = 13, 10, 50
# By python-stdnum's name for each: its form, how many of its first places follow from who she is, such as her date and
# place of birth, and how many check characters end it.
_NATIONAL_IDS = {
    "es.dni": (r"\d{8}[a-z]", 0, 1),
    "es.nie": (r"[xyz]\d{7}[a-z]", 1, 1),
    "fr.nir": (r"\d{6}[\dab]\d{8}", 10, 2),
    "it.codicefiscale": (r"[a-z]{6}\w{9}[a-z]", 15, 1),
    "pl.pesel": (r"\d{11}", 6, 1),
    "be.nn": (r"\d{11}", 6, 2),
    "de.idnr": (r"\d{11}", 0, 1),
    "br.cpf": (r"\d{11}", 0, 2),
    "at.vnr": (r"\d{10}", 10, 0),
    "se.personnummer": (r"\d{10}|\d{12}", 8, 1),
    "gb.nhs": (r"\d{10}", 0, 1),
    "nl.bsn": (r"\d{8,9}", 0, 1),
    "pt.nif": (r"\d{9}", 1, 1),
}
_DAY_OF_BIRTH = re.compile(
    r"(?:19|20)?\d\d(?:[05][1-9]|[16][0-2])(?:[0-2]\d|3[01])|(?:[0-2]\d|3[01])(?:0[1-9]|1[0-2])\d\d"
)


@dataclass(frozen=True)
class Structure:
    """The places that a decoy `keeps`, and how to compute each place that is `checked` from the rest."""

    keeps: Collection[int] = ()
    checked: Mapping[int, Callable[[str], str]] = field(default_factory=dict)


def structure_of(key: str, column: Column) -> Structure:
    """`key` is the value's letters and digits, and the `column` has values of the same length."""
    from stdnum import iban, luhn

    end = len(key)
    if re.fullmatch(r"[a-z]{2}\d\d[a-z\d]{9,28}\d\d", key, re.A) and iban.calc_check_digits(key) == key[2:4]:
        # The bank's code comes from a list. And every French IBAN starts FR76, since its end is a check too.
        keeps = range(max(4, end - _DIGITS_OF_AN_ACCOUNT))
        return Structure(keeps, {end - 2 + at: partial(_end_of_iban, key, at) for at in range(2)})
    # One number in ten has a right check digit by chance, so the others must have it too.
    is_telling = not key.isdigit() or end >= _SHORTEST_CARD_NUMBER
    scheme = national_id([key]) if is_telling else column.usable and column.derived("national id", national_id)
    if scheme and _is_valid(scheme, key):
        _, kept, checks = _NATIONAL_IDS[scheme]
        return Structure(range(kept), {end - checks + at: partial(_check, scheme, checks, at) for at in range(checks)})
    if end >= _SHORTEST_CARD_NUMBER and key.isdigit() and luhn.is_valid(key):
        return Structure((), {end - 1: lambda drawn: luhn.calc_check_digit(drawn[:-1])})
    starts = column.derived("starts with a date", start_with_a_date) and _DAY_OF_BIRTH.match(key)
    return Structure(range(starts.end() if starts else 0))


def national_id(cells: Sequence[str]) -> str | None:
    """The scheme that most of them follow. A value that passes a check by luck counts once, however many share it."""
    keys = {squashed(cell) for cell in sample_of(cells, _CELLS_TRIED)}
    return next((name for name in _NATIONAL_IDS if 3 * sum(_is_valid(name, key) for key in keys) > 2 * len(keys)), None)


def _is_valid(scheme: str, key: str) -> bool:
    return bool(re.fullmatch(_NATIONAL_IDS[scheme][0], key)) and import_module(f"stdnum.{scheme}").is_valid(key)


def _check(scheme: str, length: int, at: int, drawn: str) -> str:
    module, start = import_module(f"stdnum.{scheme}"), drawn[:-length].upper()
    if compute := getattr(module, "calc_check_digits" if length > 1 else "calc_check_digit", None):
        return compute(start)[at]
    ends = (f"{number:0{length}}" for number in range(10**length))
    # Some starts have no valid end.
    return next((end for end in ends if module.is_valid(start + end)), drawn[-length:])[at]


def _end_of_iban(truth: str, at: int, drawn: str) -> str:
    if drawn[:-2] == truth[:-2]:
        return truth[at - 2]
    # The last two digits stand six places from the end of the number that must leave 1 when it is divided by 97.
    rest = int("".join(str(int(char, 36)) for char in f"{drawn[4:-2]}00{drawn[:4]}"))
    return f"{(1 - rest) * pow(10**6, -1, 97) % 97:02}"[at]


def start_with_a_date(values: Sequence[str]) -> bool:
    """Many countries' ids do, and a model can copy that part from her date of birth."""
    return len(values) >= FEWEST_SUBJECTS and all(_DAY_OF_BIRTH.match(squashed(each)) for each in values[:_CELLS_TRIED])
