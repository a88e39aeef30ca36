"""What each column of a table holds. Values decide where they can, so that a table needs no header that we know."""

import re
from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from itertools import pairwise

from remnant.core.words import folded
from remnant.kinds import kind_of_column
from remnant.kinds.check_digits import national_id, start_with_a_date
from remnant.kinds.kind import mostly, mostly_like, sample_of
from remnant.kinds.languages import any_of, is_called, listed_by_country, words_for
from remnant.kinds.streets import is_street_word
from remnant.kinds.text import Text
from remnant.kinds.words import KIN

NAME_KINDS = ("name", "first-name", "last-name")
HOUSE_NUMBER = "house-number"
Filled = Mapping[str, Sequence[str]]
_PERSON, _NUMBER, _OF = any_of(words_for("persons")), any_of(words_for("numbers")), "(?:d[eiou]l?|d)?"
_PERSONS_ID = re.compile(rf"{_PERSON}(?:s|n|en)?{_NUMBER}|{_NUMBER}{_OF}{_PERSON}")
# The best header for the id comes first.
_IDS = (rf"{_PERSON}(?:id|uuid|key)", "id|uuid|guid|uid", _PERSONS_ID.pattern)
_IGNORED = r"|unnamed.*|index|_*index_level_\d+_*|remnant_format|title|salutation|middle_?(?:name|initial)"
_SOMEONE_ELSE = re.compile(rf"{KIN}|agent|owner|emergency|company|employer|maiden|user_?name|nick|file|product")
_LIKE_A_NAME = r"(?![a-z]+$)[^\W\d_](?:[^\W\d_]|[ ,.'’-]){1,70}"
_FEWEST_NAMES, _ROWS_THAT_COUNT = 12, 20
_HOUSE_NUMBER = r"\d{1,3} ?[A-Za-z]?(?:[/-]\w{1,4})?"
# A longer number could be a national id or an account's, which a result must not call her by.
_LONGEST_OWN_NUMBER = 8


def names_a_person(letters: str) -> bool:
    return letters in words_for("persons")


@lru_cache(maxsize=1 << 14)
def names_a_persons_id(header: str) -> bool:
    """As "customer_no", "Mitgliedsnummer" and "N° de client" do."""
    return len(header) < 50 and bool(_PERSONS_ID.fullmatch(_letters(header)))


def _letters(header: str) -> str:
    return Text(header).joined


def inferred(columns: Mapping[str, Sequence[str | None]], given: Mapping[str, str]) -> dict[str, str]:
    """The kind of each column, by its snake-case name. The user's `given` kinds stand."""
    filled = {name: [cell for cell in cells if cell] for name, cells in columns.items()}
    kinds = dict(given)
    for name, cells in filled.items():
        if name not in kinds and (not cells or re.fullmatch(_IGNORED, name) or _are_salutations(cells)):
            kinds[name] = "ignore"
    kinds |= name_columns(filled, kinds)
    rest = {name: kind_of_column(name, cells).name for name, cells in filled.items() if name not in kinds}
    if "id" not in kinds.values() and (key := _id_column(columns, filled, rest, kinds)):
        rest[key] = "id"
    found = {name: kinds.get(name) or rest[name] for name in filled}
    return found | {name: kind for name, kind in _parts_of_an_address(filled, found).items() if name not in given}


def _are_salutations(cells: Sequence[str]) -> bool:
    """A column of "M" and "F" is a detail."""
    words = {tuple(Text(cell[:40]).words) for cell in set(sample_of(cells))}
    titles = [each for each in words if each and words_for("titles").issuperset(set(each) - {"de", "d", "a"})]
    return any(len("".join(each)) > 1 for each in titles) and mostly(
        cells, lambda cell: tuple(Text(cell[:40]).words) in titles
    )


def name_columns(filled: Filled, kinds: Mapping[str, str], *, by_values: bool = True) -> dict[str, str]:
    """Those of the columns without a kind that hold her name, or a part of it."""
    free = [
        name for name, cells in filled.items() if name not in kinds and cells and not mostly_like(cells, r".*[\d@].*")
    ]
    found = dict(kinds)
    for kind in ("first-name", "last-name", "name"):
        fitting = [name for name in free if name not in found and _is_her(kind, name, prefixed=False)]
        if kind != "name" or not found.keys() - kinds.keys():
            fitting = fitting or [name for name in free if name not in found and _is_her(kind, name, prefixed=True)][:1]
        if fitting and kind not in found.values():
            # Spanish and Dutch tables have two columns for the surname.
            found |= dict.fromkeys(fitting[: 1 + (kind == "last-name")], _beside(kind, found, filled, fitting[0]))
    if by_values and "name" not in found.values() and not {"first-name", "last-name"} <= set(found.values()):
        found |= _names_by_values(filled, [name for name in free if name not in found], found)
    return {name: kind for name, kind in found.items() if name not in kinds}


def _is_her(kind: str, header: str, *, prefixed: bool) -> bool:
    """By its header. One such as "billing_first_name" is `prefixed`, and counts only if there is no plainer one."""
    words = any_of(words_for(kind, "columns"))
    if not prefixed:
        whole = rf"(?:{_PERSON}(?:s|n)?)?{words}(?:\d|{_OF}{_PERSON})?" + f"|{_PERSON}" * (kind == "name")
        return bool(re.fullmatch(whole, _letters(header)))
    if kind == "name":
        return bool(re.fullmatch(rf"(?:billing|shipping|account_?holder|card_?holder)_?{words}", header))
    own = [word for word in words_for(kind, "columns") if len(word) > 5]
    return not _SOMEONE_ELSE.search(header) and any(word in _letters(header) for word in own)


def _beside(kind: str, kinds: Mapping[str, str], filled: Filled, column: str) -> str:
    """Beside a surname, a column called "name" is the first name, unless it holds the surname too."""
    parts = {other: name for name, other in kinds.items() if other in ("first-name", "last-name")}
    if kind != "name" or len(parts) != 1:
        return kind
    ((part, beside),) = parts.items()
    others = {word for cell in filled[beside] for word in cell.split()}
    pairs = list(zip(filled[column], filled[beside], strict=False))
    if len(filled[column]) == len(filled[beside]):
        has_both = 2 * sum(cell != other and other in cell for cell, other in pairs) > len(pairs)
    else:
        has_both = mostly(
            filled[column], lambda cell: " " in cell and not others.isdisjoint(cell.replace(",", " ").split())
        )
    return kind if has_both else "first-name" if part == "last-name" else "last-name"


def _names_by_values(filled: Filled, free: Sequence[str], kinds: Mapping[str, str]) -> dict[str, str]:
    """Most first names are in a list. Fewer surnames are, so those are told by standing beside them."""
    free = [name for name in free if mostly_like(filled[name], _LIKE_A_NAME) and not _SOMEONE_ELSE.search(name)]
    free = [name for name in free if len(set(filled[name])) >= min(len(filled[name]) / 2, _FEWEST_NAMES)]
    known = {kind: name for name, kind in kinds.items() if kind in NAME_KINDS}
    if not known and (whole := [name for name in free if mostly(filled[name], _is_a_whole_name)]):
        return {whole[0]: "name"}
    firsts = [name for name in free if _share(filled[name], "first_names") > 0.5]
    firsts.sort(key=lambda name: _share(filled[name], "last_names") - _share(filled[name], "first_names"))
    if not (first := known.get("first-name") or next(iter(firsts), None)):
        return {}
    beside = [other for pair in pairwise(filled) if first in pair for other in pair if other != first and other in free]
    last = known.get("last-name") or max(beside, key=lambda name: _share(filled[name], "last_names"), default=None)
    return {first: "first-name", last: "last-name"} if last else {}


def _is_a_whole_name(cell: str) -> bool:
    words = Text(cell).words
    is_a_street = any(map(is_street_word, words[:1] + words[-1:]))
    return 1 < len(cell.split()) < 7 and not is_a_street and not _listed("first_names").isdisjoint(words)


def _share(cells: Sequence[str], entry: str) -> float:
    sample = sample_of(cells)
    return sum(folded(cell) in _listed(entry) for cell in sample) / len(sample)


@cache
def _listed(entry: str) -> frozenset[str]:
    return frozenset(folded(name) for own in listed_by_country("person", entry) for name in own)


def _id_column(
    columns: Mapping[str, Sequence[str | None]], filled: Filled, rest: Mapping[str, str], kinds: Mapping[str, str]
) -> str | None:
    # Results call her by her id, so it must not be one that is a secret, whatever the header says.
    rest = {name: kind for name, kind in rest.items() if kind != "identifier" or not _are_national_ids(filled[name])}
    for pattern in _IDS:
        if named := [name for name in rest if re.fullmatch(pattern, _letters(name))]:
            return named[0]
    if named := [name for name in rest if _is_her("name", name, prefixed=False)]:
        return named[0]
    # A key of another name stands first, and differs in every row. A column that only counts the rows may go before it.
    leading = [name for name in filled if kinds.get(name) != "ignore"][:2]
    for name in leading:
        cells = filled[name]
        if name not in rest or len(set(cells)) < len(columns[name]):
            return None
        if name.endswith("_id") and not is_called(name, "identifier"):
            return name
        if cells[:_ROWS_THAT_COUNT] != [str(at) for at in range(1, len(cells[:_ROWS_THAT_COUNT]) + 1)]:
            return name if _could_be_a_key(name, cells, rest[name]) else None
    return None


def _are_national_ids(cells: Sequence[str]) -> bool:
    is_long = len(cells) > 2 and mostly(cells, lambda cell: len(cell) > _LONGEST_OWN_NUMBER)
    return is_long and bool(national_id(cells) or (start_with_a_date(cells) and not _count_up(cells)))


def _count_up(cells: Sequence[str]) -> bool:
    return len(cells) > 2 and all(one < other for one, other in pairwise(cells))


def _could_be_a_key(header: str, cells: Sequence[str], kind: str) -> bool:
    is_secret = re.search("ssn|social|iban|passport|licen[cs]e|card|nhs|nino|pin|national", header)
    if kind not in ("identifier", "number") or is_secret or is_called(header, "identifier"):
        return False
    if mostly_like(cells, r"[0-9a-fA-F-]{32,36}"):
        return True
    is_short = mostly_like(cells, rf"[A-Za-z_-]{{0,8}}\d{{2,{_LONGEST_OWN_NUMBER}}}")
    return is_short or (_count_up(cells) and mostly_like(cells, r"[\w./-]+"))


def _parts_of_an_address(filled: Filled, kinds: Mapping[str, str]) -> dict[str, str]:
    """A street's column before that of the house number, and a postcode of plain digits near an address."""
    found: dict[str, str] = {}
    for one, other in pairwise(filled):
        if kinds[one] == "small-set" and kinds[other] != "id" and mostly_like(filled[other], _HOUSE_NUMBER):
            words = (Text(cell[:80]).words for cell in sample_of(filled[one]))
            if is_called(one, "address") or 2 * sum(any(map(is_street_word, own)) for own in words) > len(
                sample_of(filled[one])
            ):
                found |= {one: "address", other: HOUSE_NUMBER}
    order, kinds = list(filled), {**kinds, **found}
    for at, name in enumerate(() if "postcode" in kinds.values() else order):
        is_near = "address" in (kinds[other] for other in order[max(0, at - 3) : at + 3])
        if (
            is_near
            and kinds[name] in ("number", "identifier")
            and mostly_like(filled[name], r"(?!(?:19|20)\d\d$)\d{4,5}")
        ):
            return found | {name: "postcode"}
    return found
