"""`remnant.split`."""

import json
from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path

from remnant import progress
from remnant.errors import InputError
from remnant.files import Source
from remnant.hashing import derive_seed
from remnant.preparing import overlap
from remnant.preparing.output import write_new
from remnant.preparing.recipe import recipe
from remnant.preparing.requests import ErasureRequest, match, read_requests
from remnant.probes.rows import UNNAMED_SUBJECT, as_fields, content, read_rows
from remnant.probes.text import canonical
from remnant.records import Item

# Fewer cannot serve as a control in place of references.
_WANTED_HOLDOUT = 10


def split(
    data: Source,
    *,
    forget: Source | Sequence[str],
    out: Source,
    original: Source | None = None,
    holdout: int | None = None,
    seed: int = 0,
) -> Path:
    """Splits the rows of `data` by subject into forget, retain and holdout files, and returns their folder, `out`.

    `forget` is a file of erasure requests, or a list of subjects' names. `holdout` is how many other subjects
    to keep from every model. Give `original` if a model has already been trained on `data`: nothing can then be
    held out. The folder also gets recipe.sh, which trains the models that an audit needs, and audit.yaml.
    """
    if original is not None and holdout:
        raise InputError("The original has seen every subject, so none can be held out. Leave out --holdout.")
    requests = _requests(forget)
    source, folder = Path(data).expanduser(), Path(out).expanduser()
    rows = read_rows(source)
    subjects = dict.fromkeys(row.subject for row in rows)
    if UNNAMED_SUBJECT in subjects:
        raise InputError(f"{source} does not say whose each row is. Add a 'subject' column.")
    erased = match(requests, subjects, source)
    others = {canonical(subject) for subject in subjects if subject not in erased}
    held = _held_out(others, len(erased), 0 if original is not None else holdout, seed)

    home = {
        name: "forget" if name in erased else "holdout" if canonical(name) in held else "retain" for name in subjects
    }
    sets = {name: [row for row in rows if home[row.subject] == name] for name in ("forget", "retain", "holdout")}
    sets["holdout"] = _unseen(sets["holdout"], [*sets["forget"], *sets["retain"]])
    files = {f"{name}.jsonl": _lines(chosen, erased) for name, chosen in sets.items() if chosen}
    files |= recipe(None if original is None else _anchored(original), has_holdout=bool(sets["holdout"]))
    write_new({folder / name: text for name, text in files.items()})

    for name, chosen in sets.items():
        progress.note(f"{name}: {len(chosen)} rows of {len({row.subject for row in chosen})} subjects")
    if copies := overlap.copies(sets["forget"], sets["retain"]):
        progress.note(f"Warning: {overlap.about_copies(copies)} No claim can be supported until one side drops them.")
    if pairs := overlap.shared_facts(sets["forget"], sets["retain"], besides=copies):
        progress.note(f"Warning: {overlap.about_facts(pairs)}")
    if sets["holdout"]:
        progress.note(
            "No model of the audit may have seen the holdout subjects. "
            "If yours has already been trained on all of the data, split again with --original."
        )
    return folder


def _requests(forget: Source | Sequence[str]) -> list[ErasureRequest]:
    if isinstance(forget, str | PathLike):
        return read_requests(Path(forget).expanduser())
    if not forget:
        raise InputError("Nobody is to be forgotten. Give --forget, a file of requests, or --subject.")
    return [ErasureRequest(str(name), f"name {number}") for number, name in enumerate(forget, 1)]


def _held_out(others: set[str], erased: int, count: int | None, seed: int) -> set[str]:
    """Drawn by name, so that the order of the rows does not matter and a further request changes little."""
    if not others:
        raise InputError("Every subject is to be forgotten, so references would have nothing to learn. Add other data.")
    if count is None:
        count = min(max(_WANTED_HOLDOUT, erased), len(others) // 3)
    elif not 0 <= count < len(others):
        raise InputError(f"--holdout must be from 0 to {len(others) - 1}, so that some subjects are retained.")
    return set(sorted(others, key=lambda name: derive_seed(seed, "holdout", name))[:count])


def _unseen(holdout: list[Item], trained: Sequence[Item]) -> list[Item]:
    seen = {content(row) for row, _ in overlap.copies(holdout, trained)}
    kept = [row for row in holdout if content(row) not in seen]
    if len(kept) < len(holdout):
        progress.note(
            f"Warning: {len(holdout) - len(kept)} holdout rows are left out, as other subjects have them too."
        )
    return kept


def _lines(rows: Sequence[Item], ids: dict[str, list[str]]) -> str:
    def fields(row: Item) -> dict[str, object]:
        return as_fields(row) | ({"request_id": " + ".join(ids[row.subject])} if ids.get(row.subject) else {})

    return "".join(json.dumps(fields(row)) + "\n" for row in rows)


def _anchored(model: Source) -> str:
    """A folder, wherever the audit file is read from; or else a hub id or an address."""
    path = Path(model).expanduser()
    return str(path.resolve()) if path.exists() else fspath(model)
