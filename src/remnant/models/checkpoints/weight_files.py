"""Which files of a folder are its weights.

If a folder holds several sets of weights, each loader silently picks one, and not always the same. The audit might
then test other weights than are served. So a folder may hold one set only, or equal copies of it.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from remnant.core.errors import InputError
from remnant.core.messages import as_ours
from remnant.core.text import read_json
from remnant.models.checkpoints.tensor_bytes import is_pickle, same_tensors

WRAPPER_FILE = "remnant-wrapper.json"
ADAPTER_FILE = "adapter_config.json"
# In the order in which transformers and peft prefer them.
_WHOLE = ("model.safetensors", "pytorch_model.bin")
_ADAPTER = ("adapter_model.safetensors", "adapter_model.bin")
_SHARD = re.compile(r"(?P<stem>.+)-\d+-of-(?P<count>\d+)(?P<suffix>\.\w+)")
# What git leaves in the place of a large file that it did not fetch.
_POINTER = b"version https://git-lfs"

Files = tuple[Path, ...]


def check_one_model(source: str, folder: Path) -> None:
    """Full weights, an adapter and a wrapper each say what the folder's model is, so only one may be there."""
    found = {
        "full weights": [path for files in _sets(folder, _WHOLE) for path in files],
        "an adapter": [
            *filter(Path.exists, [folder / ADAPTER_FILE]),
            *(path for files in _sets(folder, _ADAPTER) for path in files),
        ],
        "a wrapper around another model": list(filter(Path.exists, [folder / WRAPPER_FILE])),
    }
    kinds = [f"{kind} ({_named(files)})" for kind, files in found.items() if files]
    if len(kinds) > 1:
        raise InputError(
            "{} holds both {}, so it is unclear which model to use. Keep the files of the one that you mean, and move "
            "the others to another folder.",
            source,
            as_ours(" and ".join(kinds)),
        )


def weight_files(source: str, folder: Path, *, adapter: bool = False) -> Files:
    """The files that transformers or peft would read. Any other set of weights in the folder must be a copy."""
    names = _ADAPTER if adapter else _WHOLE
    chosen, present = _preferred(source, folder, names), list(_sets(folder, names))
    if present and not chosen:
        raise InputError("{} holds {}, but no index that lists it. Copy the model again.", source, _named(present[0]))
    saves = {(shard["stem"], shard["count"]): path for path in chosen if (shard := _SHARD.fullmatch(path.name))}
    if len(saves) > len({stem for stem, _ in saves}):
        raise InputError(
            "The index of {} lists shards of different saves ({}). Save the model again, into an empty folder.",
            source,
            _named(list(saves.values())),
        )
    for other in present:
        if not set(other) <= set(chosen) and not same_tensors(chosen, other):
            raise InputError(
                "{} holds two sets of weights that are not copies of each other: {}, and {}. Keep the one that you "
                "mean, and move the other to another folder.",
                source,
                _named(chosen),
                _named(other),
            )
    return chosen


def check_named_weights(source: str, named: object, weights: Files) -> None:
    """transformers reads the file that `transformers_weights` names in a config, in place of the usual ones."""
    if named is None or not weights:
        return
    usual = _WHOLE[0] if weights[0].name == _WHOLE[0] else f"{_WHOLE[0]}.index.json"
    if named != usual or is_pickle(weights[0]):
        raise InputError(
            "{} holds {}, but its config.json names {} as its weights. Keep the one that you mean, as "
            "model.safetensors, and remove 'transformers_weights' from config.json.",
            source,
            _named(weights),
            named,
        )


def _preferred(source: str, folder: Path, names: Sequence[str]) -> Files:
    for name in names:
        files = (folder / name,) if (folder / name).exists() else _listed(folder, name)
        for path in files:
            if not path.is_file():
                raise InputError("{} lacks the shard {}. Copy the model again.", source, path.name)
        if files:
            return files
    return ()


def _listed(folder: Path, name: str) -> Files:
    path = folder / f"{name}.index.json"
    if not path.exists():
        return ()
    index = read_json(path)
    shards = index.get("weight_map", {}) if isinstance(index, dict) else None
    if not isinstance(shards, dict) or not all(isinstance(shard, str) for shard in shards.values()):
        raise InputError("{} must hold a JSON object that maps tensors to shards. Copy the model again.", path)
    return tuple(folder / shard for shard in sorted(set(shards.values())))


def _sets(folder: Path, names: Sequence[str]) -> Iterator[Files]:
    """Each set of weights in the folder: a single file, the shards of an index, or the unlisted shards of one save.

    An index whose shards are all gone is no set: transformers leaves one behind when it saves a single file over them.
    """
    for name in names:
        listed, unlisted = _listed(folder, name), defaultdict(list)
        for path in sorted(folder.glob(f"{Path(name).stem}*{Path(name).suffix}")):
            if path not in listed and (shard := _SHARD.fullmatch(path.name)):
                unlisted[shard["stem"], shard["count"]].append(path)
        for files in ([folder / name], listed, *unlisted.values()):
            if held := tuple(filter(_holds_weights, files)):
                yield held


def _holds_weights(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return file.read(len(_POINTER)) != _POINTER
    except OSError as error:
        raise InputError("Cannot read {} ({}). Check its permissions.", path, error.strerror) from error


def _named(files: Sequence[Path]) -> str:
    names = [path.name for path in files]
    return " and ".join(names) if len(names) <= 2 else f"{names[0]} to {names[-1]}"
