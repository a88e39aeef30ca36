"""What stands for a subject, a field, a setting or a path in an anonymous result."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import regex

from remnant.core.errors import InputError
from remnant.core.hashing import Secret
from remnant.kinds.text import Text

_FIELD_WORDS = frozenset(
    """
    name first last middle maiden full given family surname user username login password pin id identifier number no
    code reference customer client member membership patient employee student order booking reservation ticket
    policy account bank iban card credit payment balance salary income tax vat ssn social security national
    insurance passport licence license driving plate vehicle phone telephone tel mobile cell fax email e mail ip url
    website contact address street city town state province region country zip zipcode postcode postal post home
    work billing shipping date birth birthdate birthday birthplace dob born place year age gender sex nationality
    language religion job occupation title employer company school degree diagnosis condition medication allergy
    blood type next of kin emergency spouse partner mother father child doctor pet favourite favorite food hobby
    plan tier status
    """.split()  # noqa: SIM905
)
_UUID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){4}[0-9a-f]{8}", re.I)
_SHORTEST_VALUE = 5
_HASHED = "keyed hash "


def is_common_field(label: str) -> bool:
    """Whether a column's name or a row's `fact` is made of everyday words for a field, as "date_of_birth" is."""
    words = _words(re.sub(r"[ _]?\d$", "", label))
    return label.isascii() and bool(words) and _FIELD_WORDS.issuperset(words) and not re.search(r"[^\w '/-]", label)


def hashed_text(text: str, secret: Secret) -> str:
    return f"{_HASHED}{secret.hash(text).hex()}"


def is_hashed(text: str) -> bool:
    return text.startswith(_HASHED)


def recorded_settings(settings: Mapping[str, Any], secret: Secret, *, choices: Iterable[str] = ()) -> dict[str, Any]:
    """Numbers and switches stay. So does text that is one of remnant's own `choices`; any other becomes a hash."""
    own = frozenset(choices)

    def recorded(value: Any) -> Any:
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, list | tuple):
            return list(map(recorded, value))
        return value if (text := str(value)) in own else hashed_text(text, secret)

    return {name: recorded(value) for name, value in settings.items()}


def is_same_setting(one: Any, other: Any, secret: Secret) -> bool:
    """Either may have been recorded as a hash."""
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(is_same_setting(a, b, secret) for a, b in zip(one, other, strict=True))
    if isinstance(one, str) and isinstance(other, str):
        return one in (other, hashed_text(other, secret)) or other == hashed_text(one, secret)
    return one == other


def refuse_telling_ids(ids: Mapping[str, str], names: Mapping[str, str], texts: Mapping[str, Sequence[str]]) -> None:
    """A request id is the one text of the user's that is shown, so one that tells who is meant is refused.

    The keys of each mapping say where a subject stands, for the message. `texts` are her values or answers.
    """
    anyones = {word for name in names.values() for word in _words(name) if len(word) >= 3 and word.isalpha()}
    for where, request in ids.items():
        # Hex digits spell "ada" by chance.
        words = _words(_UUID.sub("", request))
        if _holds_name(words, _words(names[where])):
            raise InputError("{} has a request id that holds their name, or a part of it. Give another id.", where)
        if not anyones.isdisjoint(words):
            raise InputError("{} has a request id that holds part of another subject's name. Give another id.", where)
        if "@" in request or any(_holds_value(words, Text(text).joined) for text in texts[where]):
            raise InputError("{} has a request id that holds some of their data. Give another id.", where)


def kept_apart(labels: Mapping[str, str]) -> dict[str, str]:
    """One request can be about several people, whose findings must not be merged."""
    sharing, seen, apart = Counter(labels.values()), Counter[str](), {}
    for name, label in labels.items():
        seen[label] += 1
        apart[name] = label if sharing[label] == 1 else f"{label} ({seen[label]})"
    return apart


def _words(text: str) -> list[str]:
    return [word for word in Text(regex.sub(r"(?<=\p{Ll})(?=\p{Lu})", " ", text)).words if word]


def _holds_name(words: Sequence[str], name: Sequence[str]) -> bool:
    """A long word counts even inside another, and with one letter changed, as Müller does in "jmueller"."""
    joined = "".join(words)
    for part in (*name, "".join(name)):
        if len(part) < (_SHORTEST_VALUE if part.isdigit() else 2):
            continue
        slips = int(len(part) >= 6 and part.isalpha())
        if part in words or (len(part) >= 4 and regex.search(f"(?:{part}){{e<={slips}}}", joined)):
            return True
    return len(name) > 1 and any(list(name) == words[at : at + len(name)] for at in range(len(words)))


def _holds_value(words: Sequence[str], text: str) -> bool:
    joined, numbers = "".join(words), [word for word in words if word.isdigit()]
    parts = (part for part in (joined, "".join(numbers), *numbers) if len(part) >= _SHORTEST_VALUE)
    return any(part in text for part in parts) or (len(text) >= _SHORTEST_VALUE and text in joined)


# Paths that a result can follow but does not show. Each step of a path is recorded as a keyed hash. To follow it, the
# names in each folder are hashed until one matches. So even with the secret, a trail shows no name that is not on the
# reader's own disk.


def trail_of(source: str, working_folder: Path, secret: Secret) -> list[str] | str:
    """A hub id, or anything else that is not on the disk, has a single hash."""
    if not os.path.exists(path := Path(source).expanduser()):  # noqa: PTH110
        return _hashed(source, secret)
    whole = working_folder / path
    return [step if step in ("..", whole.anchor) else _hashed(step, secret) for step in whole.parts]


def follow(trail: Sequence[str] | str, start: Path, secret: Secret) -> str | None:
    """`start` is the folder that the working folder was relative to. None if a step is no longer there."""
    if isinstance(trail, str):
        return next((name for name in _downloaded() if _hashed(name, secret) == trail), None)
    place = start
    for step in trail:
        if step == ".." or Path(step).anchor:
            place = (place / step).resolve()
            continue
        try:
            place = next(each for each in place.iterdir() if _hashed(each.name, secret) == step)
        except (OSError, StopIteration):
            return None
    return str(place)


def _downloaded() -> Iterator[str]:
    """Each way of naming a model that this machine has fetched from the hub."""
    from huggingface_hub import CacheNotFound, scan_cache_dir

    with suppress(CacheNotFound):
        for repo in scan_cache_dir().repos:
            revisions = (*repo.refs, *(each.commit_hash for each in repo.revisions))
            yield from (repo.repo_id, *(f"{repo.repo_id}@{revision}" for revision in revisions))


def _hashed(name: str, secret: Secret) -> str:
    return secret.hash("step of a path", unicodedata.normalize("NFC", name)).hex()
