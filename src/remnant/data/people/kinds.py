"""What each column of a people table holds, judged by its header and its values."""

import re
from collections.abc import Mapping, Sequence

from remnant.kinds import kind_of_column
from remnant.kinds.kind import mostly

NAME_KINDS = ("name", "first-name", "last-name")

PERSON = "(?:customer|cust|client|user|member|patient|employee|emp|staff|student|person|(?:data_?)?subject|contact)"
_OWN = rf"(?:{PERSON}_?)?"
# The best header for the id comes first.
_IDS = (rf"{PERSON}_?(?:id|uuid|key)", "id|uuid|guid|uid", rf"{PERSON}_?(?:no|nr|num|number|ref|code)|kundennummer")
_NAMES: dict[str, str] = {
    "first-name": rf"{_OWN}(?:(?:first|given|fore|f)_?names?|first|vorname|prénom|prenom)",
    "last-name": rf"{_OWN}(?:(?:last|family|sur|l)_?name|last|nachname|apellidos?)",
    "name": rf"{_OWN}(?:(?:full|display|legal)_?)?names?|{PERSON}|nom|nombre",
}
_IGNORED = r"|unnamed.*|index|_*index_level_\d+_*|remnant_format|title|salutation|middle_?(?:name|initial)"


def inferred(columns: Mapping[str, Sequence[str | None]], given: Mapping[str, str]) -> dict[str, str]:
    """The kind of each column, by its snake-case name. The user's `given` kinds stand."""
    filled = {name: [cell for cell in cells if cell] for name, cells in columns.items()}
    kinds = dict(given)
    for name in filled:
        if name not in kinds and (not filled[name] or re.fullmatch(_IGNORED, name)):
            kinds[name] = "ignore"
    for kind, pattern in _NAMES.items():
        fitting = (name for name in filled if name not in kinds and re.fullmatch(pattern, name))
        column = next((name for name in fitting if not mostly(filled[name], re.compile(r"[\d@]").search)), None)
        if column and kind not in kinds.values():
            kinds[column] = _beside(kind, kinds, filled, column)
    if "id" not in kinds.values():
        free = [name for name in filled if name not in kinds]
        ids = [name for pattern in (*_IDS, _NAMES["name"]) for name in free if re.fullmatch(pattern, name)]
        # A key of another name, such as passenger_id, stands first and differs in every row.
        ids += [name for name in free[:1] if name.endswith("_id") and len(set(filled[name])) == len(columns[name])]
        kinds |= dict.fromkeys(ids[:1], "id")
    return {name: kinds.get(name) or kind_of_column(name, cells).name for name, cells in filled.items()}


def _beside(kind: str, kinds: Mapping[str, str], filled: Mapping[str, Sequence[str]], column: str) -> str:
    """Beside a surname, a column called "name" is the first name, unless it holds the surname too."""
    parts = [name for name, other in kinds.items() if other in ("first-name", "last-name")]
    if kind != "name" or len(parts) != 1:
        return kind
    others = {word for cell in filled[parts[0]] for word in cell.split()}
    if mostly(filled[column], lambda cell: " " in cell and not others.isdisjoint(cell.replace(",", " ").split())):
        return kind
    return "first-name" if kinds[parts[0]] == "last-name" else "last-name"
