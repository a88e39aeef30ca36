"""What each column of a people table holds, judged by its header and its values."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, get_args

from remnant.data.people.dates import readings_of
from remnant.data.people.tokens import number_key
from remnant.metrics.values import ADDRESS, values_in

Kind = Literal[
    "id",
    "name",
    "first-name",
    "last-name",
    "email",
    "phone",
    "date",
    "address",
    "postcode",
    "identifier",
    "number",
    "small-set",
    "text",
    "ignore",
]
KINDS: tuple[Kind, ...] = get_args(Kind)
NAME_KINDS: tuple[Kind, ...] = ("name", "first-name", "last-name")

PERSON = "(?:customer|cust|client|user|member|patient|employee|emp|staff|student|person|(?:data_?)?subject|contact)"
_OWN = rf"(?:{PERSON}_?)?"
# The best header for the id comes first.
_IDS = (rf"{PERSON}_?(?:id|uuid|key)", "id|uuid|guid|uid", rf"{PERSON}_?(?:no|nr|num|number|ref|code)|kundennummer")
_NAMES: dict[Kind, str] = {
    "first-name": rf"{_OWN}(?:(?:first|given|fore|f)_?names?|first|vorname|prénom|prenom)",
    "last-name": rf"{_OWN}(?:(?:last|family|sur|l)_?name|last|nachname|apellidos?)",
    "name": rf"{_OWN}(?:(?:full|display|legal)_?)?names?|{PERSON}|nom|nombre",
}
_IGNORED = r"|unnamed.*|index|_*index_level_\d+_*|remnant_format|title|salutation|middle_?(?:name|initial)"
_WORDS: dict[Kind, str] = {
    "postcode": r"zip|zip_?code|post(?:al)?_?code|postal|plz",
    "phone": r"\w*phone|tel|telefon|mobile|cell|fax|msisdn|whatsapp",
    "identifier": r"id|ssn|social_security|iban|passport|licen[cs]e|account|card|nhs|nino|mrn|pin|no|nr|ip|username",
    "date": r"date|dob|birth_?da(?:y|te)|born|geburtsdatum",
    "address": r"address\d?|addr\d?|street|adresse|strasse",
}
# With a decimal comma, as in 1.234,50, or with an exponent that is too small for a code that a spreadsheet has rounded.
_AMOUNT = r"[$€£¥ -]*(?:\d{1,3}(?:[.\s]\d{3})+|\d+),\d\d?[$€£¥% ]*|\d[.,]\d+[eE]\+?0[0-5]"
_SAMPLE = 500
_LONGEST_CHOICE = 6


def inferred(columns: Mapping[str, Sequence[str | None]], given: Mapping[str, Kind]) -> dict[str, Kind]:
    """The kind of each column, by its snake-case name. The user's `given` kinds stand."""
    filled = {name: [cell for cell in cells if cell] for name, cells in columns.items()}
    kinds = dict(given)
    for name in filled:
        if name not in kinds and (not filled[name] or re.fullmatch(_IGNORED, name)):
            kinds[name] = "ignore"
    for kind, pattern in _NAMES.items():
        fitting = (name for name in filled if name not in kinds and re.fullmatch(pattern, name))
        column = next((name for name in fitting if not _mostly(filled[name], re.compile(r"[\d@]").search)), None)
        if column and kind not in kinds.values():
            kinds[column] = _beside(kind, kinds, filled, column)
    if "id" not in kinds.values():
        free = [name for name in filled if name not in kinds]
        ids = [name for pattern in (*_IDS, _NAMES["name"]) for name in free if re.fullmatch(pattern, name)]
        # A key of another name, such as passenger_id, stands first and differs in every row.
        ids += [name for name in free[:1] if name.endswith("_id") and len(set(filled[name])) == len(columns[name])]
        kinds |= dict.fromkeys(ids[:1], "id")
    return {name: kinds.get(name) or _field_kind(name, cells) for name, cells in filled.items()}


def _beside(kind: Kind, kinds: Mapping[str, Kind], filled: Mapping[str, Sequence[str]], column: str) -> Kind:
    """Beside a surname, a column called "name" is the first name, unless it holds the surname too."""
    parts = [name for name, other in kinds.items() if other in ("first-name", "last-name")]
    if kind != "name" or len(parts) != 1:
        return kind
    others = {word for cell in filled[parts[0]] for word in cell.split()}
    if _mostly(filled[column], lambda cell: " " in cell and not others.isdisjoint(cell.replace(",", " ").split())):
        return kind
    return "first-name" if kinds[parts[0]] == "last-name" else "last-name"


def _mostly(cells: Sequence[str], test: Callable[[str], object]) -> bool:
    sample = cells[:: len(cells) // _SAMPLE + 1]
    return 2 * sum(bool(test(cell)) for cell in sample) > len(sample)


def _field_kind(name: str, cells: Sequence[str]) -> Kind:
    said = next((kind for kind, words in _WORDS.items() if re.search(rf"(?:^|_)(?:{words})(?:_|\d|$)", name)), None)

    def like(pattern: str) -> bool:
        return _mostly(cells, re.compile(pattern, re.S).fullmatch)

    if like(r"[^@]{1,100}@[\w-]+\.\S+(?:[;,] ?\S+@\S+)*"):
        return "email"
    if _mostly(cells, lambda cell: readings_of(cell) and (said == "date" or not cell.isdigit())):
        return "date"
    if said == "date" and like(r"\d{5}(?:\.\d+)?"):
        return "date"
    if said in ("postcode", "identifier") and like(r"(?=.*\d).{3,50}"):
        return said
    if (said == "phone" and like(r"(?:\D*\d){6}.*")) or like(r"\+\d[\d ()./-]{7,}|\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}"):
        return "phone"
    if said == "address" and like(r"(?=.*\d)(?=.*[^\W\d]).*"):
        return "address"
    if _mostly(cells, lambda cell: any(v.kind == ADDRESS and not v.start for v in values_in(cell[:200]))):
        return "address"
    is_varied = 2 * len(set(cells)) > len(cells)
    if _mostly(cells, lambda cell: number_key(cell.strip("$€£¥%- "))):
        return "identifier" if is_varied and like(r"\d{7,}(?:\.0)?|0\d+") else "number"
    if like(_AMOUNT):
        return "number"
    if is_varied and like(r"(?=(?:\D*\d){2})(?:\S+|[A-Z\d ./-]+)"):
        return "identifier"
    return "text" if is_varied and _mostly(cells, lambda cell: len(cell.split()) > _LONGEST_CHOICE) else "small-set"
