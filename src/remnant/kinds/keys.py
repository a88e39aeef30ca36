"""What all the spellings of a value have in common.

An erasure's ledger stores hashes of these keys, and of the words into which `Text` cuts a value. If one of them
changed, people who were erased would return to training. So they are frozen, and tests/test_kinds.py pins them. The
search's own normalisation is in escapes.py and speech.py, and can change freely.
"""

import html
import re
from functools import lru_cache

from remnant.kinds.escapes import may_have_escapes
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
_WORD = re.compile("[a-z]+|[0-9]+")
_STREET_ADDRESS = re.compile(r"(?is)(?!apa?r?t|suite|unit).*?\d")
_EXTENSION = re.compile(r"(?i)(?<=\d) ?(?:x|ext|#)")
_COMPASS = frozenset(("north", "south", "east", "west"))
_ESCAPE = re.compile(
    r"\\+(?:u([0-9a-fA-F]{4})|([nrt])|([^\w\s\\]|_))|&#?\w{2,8};|%(?:40|20|2[Bb])|[\xad\u200b-\u200d\u2060\ufeff]"
    r"|\x1b\[[\d;]*m"
)
EMAIL_FORM = re.compile(r"(?<![\w.+'-])['_.-]*+([\w.+'-]{1,64}+@[\w-]+(?:\.[\w-]*[^\W_])+)")


def as_for_a_ledger(source: str) -> Text:
    return Text(source, ((*match.span(), _unescaped(match)) for match in _ESCAPE.finditer(source)))


def _words(value: str) -> list[str]:
    is_plain = value.isascii() and not may_have_escapes(value)
    return _WORD.findall(value.lower()) if is_plain else as_for_a_ledger(value).words


def _unescaped(match: re.Match[str]) -> str:
    if match[0][0] == "\\":
        return chr(int(match[1], 16)) if match[1] else "\n" if match[2] else match[3]
    if match[0][0] == "%":
        return chr(int(match[0][1:], 16))
    return html.unescape(match[0]) if match[0][0] == "&" else ""


def emails_in(cell: str) -> list[str]:
    return [email.lower() for email in EMAIL_FORM.findall(_ESCAPE.sub(_unescaped, cell))]


def key_of(value: str) -> str:
    """What all spellings of a value share: "GB82 West-12" gives "gb82west12". A spreadsheet drops leading zeros."""
    plain = _NOT_ALPHANUMERIC.sub("", value.lower()) if value.isascii() else "".join(_words(value))
    return plain.lstrip("0") or plain


def name_words(name: str) -> list[str]:
    """The words without titles: "Dr. Mira Voss Jr." gives mira and voss."""
    words = [word for word in _words(name) if word]
    while len(words) > 2 and words[0] in TITLES:
        words = words[1:]
    while len(words) > 2 and words[-1] in SUFFIXES:
        words = words[:-1]
    return words


def loosely(label: str) -> str:
    """A label without accents, punctuation or word order, so that "Núñez, José" equals "jose_nunez"."""
    words = _words(label)
    # In a code, the order is all that tells 1-2 from 2-1.
    if any(map(str.isdigit, words)):
        return number_key(label.strip()) or " ".join(word.lstrip("0") or "0" for word in words)
    return " ".join(sorted(words))


def phone_digits(value: str) -> str:
    """Without an extension, leading zeros, or the (0) that is dialled only from inside the country."""
    return _NOT_A_DIGIT.sub("", _EXTENSION.split(value)[0].replace("(0)", "")).lstrip("0")


@lru_cache(maxsize=1 << 12)
def address_keys(value: str) -> set[str]:
    """The whole address and its first line, each with "Street" and the like in full and cut short."""
    line = re.split(r"[,\n]", value)[0]
    keys = set()
    for part in {value, line} if is_street_address(line) else {value}:
        words = _words(part)
        full = [_STREETS_IN_FULL.get(word, word) for word in words]
        short = [_STREETS.get(word, word) for word in words]
        mixed = [one if one in _COMPASS else other for one, other in zip(full, short, strict=True)]
        keys |= {"".join(each).lstrip("0") for each in (words, full, short, mixed)}
    return keys - {""}


def is_street_address(value: str) -> bool:
    """Unlike "Suite 217" or "Austin", it points at one home."""
    return bool(_STREET_ADDRESS.match(value)) and len(key_of(value)) >= 9


def is_distinctive(key: str) -> bool:
    """Whether a code is too long to turn up by chance as a price, an order number or a word."""
    return len(key) >= 7 if key.isdigit() else len(key) >= 5 and not key.isalpha()


def phone_keys(cell: str) -> list[str]:
    """The last nine digits of each number, which no country code changes."""
    return [digits[-9:] for digits in map(phone_digits, re.split(r"[;,|\n]| / | or ", cell)) if len(digits) >= 7]
