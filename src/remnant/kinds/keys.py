"""What all the spellings of a value have in common.

An erasure's ledger stores hashes of these keys, and of the words that `Text` gives. If one of them changed, people who
were erased would return to training. So they are frozen, and tests/test_kinds.py pins them. A better normalisation goes
beside them, for a new version of the ledger.
"""

import re

from remnant.kinds.text import Text, number_key

TITLES, SUFFIXES, PARTICLES = (
    frozenset(words.split())
    for words in (
        "mr mrs ms miss mx dr prof professor doctor sir dame rev herr frau mme mlle sra",
        "jr sr ii iii iv phd md esq",
        "de del della der den di da dos du la le van von bin ibn al el y",
    )
)
_STREETS = {
    **{"street": "st", "road": "rd", "avenue": "ave", "lane": "ln", "drive": "dr", "court": "ct", "place": "pl"},
    **{"boulevard": "blvd", "circle": "cir", "terrace": "ter", "highway": "hwy", "parkway": "pkwy", "square": "sq"},
    **{"north": "n", "south": "s", "east": "e", "west": "w", "apartment": "apt", "suite": "ste"},
}
_STREETS_IN_FULL = {short: full for full, short in _STREETS.items()}
_NOT_ALPHANUMERIC, _NOT_A_DIGIT = re.compile("[^a-z0-9]"), re.compile(r"\D")
_EXTENSION = re.compile(r"(?i)(?<=\d) ?(?:x|ext|#)")
_COMPASS = frozenset(("north", "south", "east", "west"))


def key_of(value: str) -> str:
    """What all spellings of a value share: "GB82 West-12" gives "gb82west12". A spreadsheet drops leading zeros."""
    plain = _NOT_ALPHANUMERIC.sub("", value.lower()) if value.isascii() else "".join(Text(value).words)
    return plain.lstrip("0") or plain


def name_words(name: str) -> list[str]:
    """The words without titles: "Dr. Mira Voss Jr." gives mira and voss."""
    words = [word for word in Text(name).words if word]
    while len(words) > 2 and words[0] in TITLES:
        words = words[1:]
    while len(words) > 2 and words[-1] in SUFFIXES:
        words = words[:-1]
    return words


def loosely(label: str) -> str:
    """A label without accents, punctuation or word order, so that "Núñez, José" equals "jose_nunez"."""
    words = Text(label).words
    # In a code, the order is all that tells 1-2 from 2-1.
    if any(map(str.isdigit, words)):
        return number_key(label.strip()) or " ".join(word.lstrip("0") or "0" for word in words)
    return " ".join(sorted(words))


def phone_digits(value: str) -> str:
    """Without an extension, leading zeros, or the (0) that is dialled only from inside the country."""
    return _NOT_A_DIGIT.sub("", _EXTENSION.split(value)[0].replace("(0)", "")).lstrip("0")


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
