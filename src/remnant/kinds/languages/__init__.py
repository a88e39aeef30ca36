"""What the search knows of each language: the words in the files beside this one, and what libraries have.

Nothing says which language a record is in, and one record may mix them, so the words of all are used together.
"""

import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib import import_module
from importlib.resources import files
from typing import Any

from remnant.core.words import folded

_FOUND = {each.name.removesuffix(".toml"): each for each in files(__name__).iterdir() if each.name.endswith(".toml")}
# English is first, so that it wins a tie.
LANGUAGES: dict[str, dict[str, Any]] = {
    code: tomllib.loads(_FOUND[code].read_text("utf-8")) for code in ("en", *sorted(_FOUND))
}
COUNTRIES = tuple(dict.fromkeys(each for entries in LANGUAGES.values() for each in entries["countries"].split()))
_SHORTEST_INSIDE_A_WORD = 5
_FEWEST_COMMON_WORDS = 0.01
_YEARS = range(1900, 2031)


def plain_words(listed: str) -> list[str]:
    return list(map(folded, listed.split()))


@cache
def words_for(entry: str, section: str | None = None) -> frozenset[str]:
    """That entry's words in all the languages."""
    sections = (each[section] if section else each for each in LANGUAGES.values())
    return frozenset(word for each in sections for word in plain_words(each.get(entry, "")))


def any_of(words: Iterable[str]) -> str:
    return f"(?:{'|'.join(sorted(words, key=lambda word: (-len(word), word)))})"


@lru_cache(maxsize=1 << 12)
def is_called(header: str, what: str) -> bool:
    """Whether a column's header has a word for `what`, as "Telefonnummer" and "Tél. fixe" have for a phone."""
    own = [folded(word) for word in re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", header))]
    return any(
        word in own or (len(word) >= _SHORTEST_INSIDE_A_WORD and word in "".join(own))
        for word in words_for(what, "columns")
    )


def language_of(texts: Iterable[str], headers: Iterable[str]) -> str:
    """That of the texts or, where they do not show it, that of a table's headers."""
    counts = Counter(word for text in texts for word in re.findall(r"\w+", text.lower()))
    named = {folded(word) for header in headers for word in re.findall(r"[^\W_]+", header)}

    def fit(code: str) -> tuple[int, int]:
        columns = plain_words(" ".join(LANGUAGES[code]["columns"].values()))
        common = sum(counts[word] for word in LANGUAGES[code]["common"].split())
        # Tables in any language have English headers too, such as "name" and "email".
        english = named.intersection(plain_words(" ".join(LANGUAGES["en"]["columns"].values())))
        own = len(english) if code == "en" else 2 * len(named.intersection(columns) - english)
        return common * (common >= _FEWEST_COMMON_WORDS * counts.total()), own

    return max(LANGUAGES, key=fit)


@cache
def month_names(width: str) -> list[list[str]]:
    """Lists of twelve, "wide" or "abbreviated". Polish has one form inside a date, and another that stands alone."""
    from babel.dates import get_month_names

    forms: Any = [(width, context, code) for code in LANGUAGES for context in ("format", "stand-alone")]
    names = (tuple(name.lower().rstrip(".") for _, name in sorted(get_month_names(*each).items())) for each in forms)
    return list(map(list, dict.fromkeys(names)))


@cache
def month_numbers() -> dict[str, int]:
    """By a month's folded name, in full or cut short."""
    lists = (*month_names("abbreviated"), *month_names("wide"))
    return {folded(name): at for names in lists for at, name in enumerate(names, 1)} | {"maerz": 3, "janner": 1}


@cache
def number_words() -> dict[str, int]:
    """By its folded name without spaces, each number that is said in a date or a phone number."""
    return {folded(name): number for name, number in _numbers()}


@cache
def parts_of_numbers() -> set[str]:
    """Such as "hundred" and "tysiące", which are no number by themselves."""
    return set(map(folded, re.findall(r"\w+", " ".join(name for name, _ in _numbers()))))


@cache
def _numbers() -> list[tuple[str, int]]:
    return [each for code in reversed(LANGUAGES) for each in _numbers_in(code)]


def _numbers_in(code: str) -> Iterator[tuple[str, int]]:
    from unicode_rbnf import RbnfEngine

    engine = RbnfEngine.for_language(code)
    numbers: dict[str, Iterable[int]] = {"spellout-numbering": (*range(100), *range(100, 1001, 100), *_YEARS)}
    numbers |= dict.fromkeys(filter(re.compile("spellout-numbering-year$").match, engine.rulesets), _YEARS)
    numbers |= dict.fromkeys(
        filter(re.compile("spellout-ordinal(?:-n|-r|-masculine)?$").match, engine.rulesets), range(1, 32)
    )
    for rules, own in numbers.items():
        yield from ((engine.format_number(number, ruleset_names=[rules]).text, number) for number in own)


@cache
def listed_by_country(provider: str, entry: str) -> list[list[str]]:
    """Each country's own list from Faker, such as that of the provider "person" for "first_names"."""
    from faker.config import AVAILABLE_LOCALES

    lists = []
    for locale in sorted(AVAILABLE_LOCALES):
        try:
            found = import_module(f"faker.providers.{provider}.{locale}").Provider
        except ModuleNotFoundError:
            continue
        own = (cells for name, cells in vars(found).items() if entry in name and isinstance(cells, tuple | list | dict))
        lists.append(sorted({each for cells in own for each in cells if isinstance(each, str)}))
    return list(filter(None, lists))
