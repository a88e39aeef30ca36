"""Putting a split's files in place. They replace only what the same split wrote before, and nobody has changed."""

import hashlib
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from os.path import abspath, commonpath
from pathlib import Path
from typing import Literal

import yaml
from pydantic import BaseModel, ValidationError

from remnant.core.errors import InputError
from remnant.core.files import make_folder, taken, write_atomically
from remnant.core.objects import Rows
from remnant.privacy.ledger.folder import Mark
from remnant.settings.files import CONFIG_VERSION

SETS = ("forget", "retain", "holdout")
_MANIFEST, _UNFINISHED = "split.json", ".unfinished-split-"
_ALWAYS_STORED = {"schema_version", "purpose", "files"}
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


class Manifest(BaseModel):
    """`purpose` is a hash of the requests and settings. A file has two hashes while it is being replaced.

    `marks` are those of each requested person, by a hash of her subject. Both are keyed by the named `secret`.
    """

    schema_version: Literal[1] = 1
    purpose: str = ""
    files: dict[str, list[str]] = {}
    secret: str | None = None
    marks: dict[str, dict[str, Mark]] = {}


def copy_names(data: Sequence[Rows]) -> dict[Rows, Path]:
    """What each file's copy is called. Files of one name keep enough of their folders to tell them apart."""
    given = {
        path: path if isinstance(path, Path) else "-".join(re.findall(r"\w+", path.name)[1:]) + ".jsonl"
        for path in data
    }
    whole = {path: Path(abspath(name)) for path, name in given.items()}  # noqa: PTH100
    counts = Counter(each.name.casefold() for each in whole.values())
    twins = [each for each in whole.values() if counts[each.name.casefold()] > 1]
    return {
        path: each.relative_to(commonpath([twin.parent for twin in twins])) if each in twins else Path(each.name)
        for path, each in whole.items()
    }


@contextmanager
def staged(folder: Path, data: Sequence[Rows], manifest: Manifest) -> Iterator[Path]:
    """Yields an empty folder to write into. If all goes well, its files then move to `folder`."""
    outputs = [folder.resolve() / name for each in SETS for name in (each, f"{each}.jsonl")]
    for path in (each for each in data if isinstance(each, Path)):
        if folder.resolve().is_relative_to(path.resolve()) or any(map(path.resolve().is_relative_to, outputs)):
            raise InputError("The split would be written over {} or into it. Choose another --out.", path)
    is_new = not folder.exists()
    make_folder(folder)
    # What a killed run left holds her data.
    for leftover in folder.glob(f"{_UNFINISHED}*"):
        shutil.rmtree(leftover)
    try:
        with tempfile.TemporaryDirectory(prefix=_UNFINISHED, dir=folder) as stage:
            yield Path(stage)
            _publish(Path(stage), folder, manifest)
    finally:
        if is_new and not any(folder.iterdir()):
            folder.rmdir()


def _publish(stage: Path, folder: Path, manifest: Manifest) -> None:
    new = {file.relative_to(stage).as_posix(): _hash(file) for file in _files(stage)}
    earlier = read_manifest(folder) or Manifest()
    ours = earlier.files if earlier.purpose == manifest.purpose else {}
    # A stray file among the retained ones would be trained on with them.
    others = [file.relative_to(folder).as_posix() for name in SETS for file in _files(folder / name)]
    names = [*(f"{name}.jsonl" for name in SETS), *new, *others]
    old = {name: _hash(folder / name) for name in names if (folder / name).exists() or (folder / name).is_symlink()}
    for name, found in old.items():
        if found != new.get(name) and found not in ours.get(name, ()):
            raise taken(folder / name)

    def record(*states: dict[str, str]) -> None:
        files = {name: [state[name] for state in states if name in state] for state in states for name in state}
        write_atomically(folder / _MANIFEST, manifest.model_copy(update={"files": files}).model_dump_json(indent=1))

    record(new, old)
    for name in old.keys() - new.keys():
        (folder / name).unlink()
    for name in new:
        make_folder((folder / name).parent)
        (stage / name).replace(folder / name)
    # An emptied folder may bear her name.
    for inner in sorted((each for name in SETS for each in (folder / name).glob("**/")), reverse=True):
        with suppress(OSError):
            inner.rmdir()
    record(new)


def read_manifest(folder: Path) -> Manifest | None:
    if not (path := folder / _MANIFEST).exists():
        return None
    with suppress(ValidationError):
        if (found := Manifest.model_validate_json(path.read_bytes())).model_fields_set >= _ALWAYS_STORED:
            return found
    raise taken(path)


def _files(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if not file.is_dir() and file.name != ".DS_Store")


def _hash(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def recipe(original: str | None, *, has_holdout: bool, references: int) -> dict[str, str]:
    """The text of recipe.sh and audit.yaml. Their paths are relative to their own folder, so that it can be moved."""
    folders = [f"models/reference-{seed}" for seed in range(1, references + 1)]
    runs = [] if original else [_train(("forget", "retain"), 0, "models/original")]
    runs += [_train(("retain",), seed, folder) for seed, folder in enumerate(folders, 1)]
    settings = {"version": CONFIG_VERSION, "original": str(original or "models/original"), "references": folders}
    settings |= {name: f"{name}.jsonl" for name in ("forget", "retain", "holdout")[: 2 + has_holdout]}
    return {
        "recipe.sh": _SCRIPT + "".join(runs),
        "audit.yaml": "# Run recipe.sh, then: remnant audit audit.yaml --candidate MODEL\n"
        + yaml.safe_dump(settings, sort_keys=False),
    }


def _train(sets: tuple[str, ...], seed: int, folder: str) -> str:
    data = " ".join(f'"$here/{name}.jsonl"' for name in sets)
    return f'remnant train "$@" --model "$model" --data {data} --seed {seed} --out "$here/{folder}"\n'
