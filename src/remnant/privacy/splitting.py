"""`remnant.split`, and the commands that train an original and its references on the split."""

import json
from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path

import yaml

from remnant.core import progress
from remnant.core.errors import InputError
from remnant.core.files import Source, write_new
from remnant.core.hashing import derive_seed
from remnant.core.records import Item
from remnant.core.settings_file import CONFIG_VERSION
from remnant.core.text import canonical
from remnant.data import overlap
from remnant.data.requests import ErasureRequest, match, read_requests
from remnant.data.rows import UNNAMED_SUBJECT, as_fields, content, read_rows
from remnant.objects import AnyModel, Rows, accepts_objects

# Fewer holdout subjects than this cannot serve as a control in place of references.
_WANTED_HOLDOUT = 10
REFERENCES = 3
_SCRIPT = """\
#!/bin/sh
# Written by remnant split (recipe version 1). Run it again to resume.
#
# MODEL is where training starts: a folder or hub id that has seen none of this data.
# Flags after it go to every run. A reference must be trained as the original was, but for its data and seed.
set -eu
if [ $# -eq 0 ]; then
  echo "Usage: sh $0 MODEL [flags of remnant train]" >&2
  exit 2
fi
model=$1
shift
here=$(dirname -- "$0")

"""


@accepts_objects(rows=["data"], rows_or_names=["forget"], models=["original"])
def split(
    data: Rows,
    *,
    forget: Rows | Sequence[str],
    out: Source,
    original: AnyModel | None = None,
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
    """The holdout subjects. They are drawn by a hash of the name, so that the order of the rows does not matter."""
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
    """A folder's absolute path, so that the audit file can be moved. A hub id or an address stays as it is."""
    path = Path(model).expanduser()
    return str(path.resolve()) if path.exists() else fspath(model)


def recipe(original: str | None, *, has_holdout: bool) -> dict[str, str]:
    """The text of recipe.sh and audit.yaml. Their paths are relative to their own folder, so that it can be moved."""
    references = [f"models/reference-{seed}" for seed in range(1, REFERENCES + 1)]
    runs = [] if original else [_train(("forget", "retain"), 0, "models/original")]
    runs += [_train(("retain",), seed, folder) for seed, folder in enumerate(references, 1)]
    settings = {"version": CONFIG_VERSION, "original": original or "models/original", "references": references}
    settings |= {name: f"{name}.jsonl" for name in ("forget", "retain", "holdout")[: 2 + has_holdout]}
    return {
        "recipe.sh": _SCRIPT + "".join(runs),
        "audit.yaml": "# Run recipe.sh, then: remnant audit audit.yaml --candidate MODEL\n"
        + yaml.safe_dump(settings, sort_keys=False),
    }


def _train(sets: tuple[str, ...], seed: int, folder: str) -> str:
    data = " ".join(f'"$here/{name}.jsonl"' for name in sets)
    return f'remnant train "$@" --model "$model" --data {data} --seed {seed} --out "$here/{folder}"\n'
