"""Paths that a result can follow but does not show.

Each step of a path is recorded as a keyed hash. To follow it, the names in each folder are hashed until one matches.
So even with the secret, a trail shows no name that is not on the reader's own disk.
"""

import os
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from remnant.core.hashing import Secret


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
