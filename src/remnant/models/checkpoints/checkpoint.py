"""Finding a model's files, and naming them by content. No weights are loaded here."""

import hashlib
import json
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from remnant.core import progress
from remnant.core.errors import InputError, first_line
from remnant.core.hashing import digest
from remnant.core.messages import as_ours, say
from remnant.core.objects import LoadedModel
from remnant.core.records import Prompt
from remnant.core.runtime import Runtime
from remnant.core.store import NOBODY, Store
from remnant.core.text import canonical, read_json, read_versioned
from remnant.data.facts import whole_name
from remnant.models.checkpoints.in_memory import folder_of
from remnant.models.checkpoints.tensor_bytes import Span, is_pickle, same_tensors, spans_of

WRAPPER_FILE = "remnant-wrapper.json"
ADAPTER_FILE = "adapter_config.json"
# In the order in which transformers and peft prefer them.
_WHOLE = ("model.safetensors", "pytorch_model.bin")
_ADAPTER = ("adapter_model.safetensors", "adapter_model.bin")
_SHARD = re.compile(r"(?P<stem>.+)-\d+-of-(?P<count>\d+)(?P<suffix>\.\w+)")
# What git leaves in the place of a large file that it did not fetch.
_POINTER = b"version https://git-lfs"
Files = tuple[Path, ...]
_HUB_ID = re.compile(r"(?P<repo>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>[\w./-]+))?")
_VOCABULARIES = ("tokenizer.json", "tokenizer_config.json", "*.model", "vocab.*", "tekken.json")
_TOKENIZER_FILES = (*_VOCABULARIES, "merges.txt", "*_tokens*.json", "chat_template.*", "*.tiktoken")
# Bookkeeping that differs between copies of one model and changes no score.
_IGNORED_SETTINGS = frozenset(
    {"_name_or_path", "transformers_version", "dtype", "torch_dtype", "use_cache"}
    | {"base_model_name_or_path", "peft_version", "inference_mode", "revision"}
)
_MOST_HASHING_THREADS = 8
# File times are coarse, so a file this fresh could change again without its times changing.
_SETTLED_NANOSECONDS = 2 * 10**9
WRAPPER_VERSION = 1


# Which files of a folder are its weights. If a folder holds several sets of weights, each loader silently picks one,
# and not always the same. The audit might then test other weights than are served. So a folder may hold one set only,
# or equal copies of it.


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


class Wrapper(BaseModel):
    """`instruction` goes before every prompt. `steering` holds a vector to add to the output of some blocks.

    A prompt that holds one of the `blocked` names is kept from the model.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    version: int = WRAPPER_VERSION
    method: Literal["icu", "guardrail", "filter", "repe"]
    model: str
    instruction: str | None = None
    steering: dict[int, list[float]] = {}
    blocked: list[str] = []

    def stored(self) -> dict[str, Any]:
        """Without `blocked` where there are none, so that the hashes in earlier results still match."""
        return self.model_dump(exclude=None if self.blocked else {"blocked"})

    def blocks(self, prompt: Prompt) -> bool:
        return any(whole_name(canonical(name)).search(canonical(prompt.shown)) for name in self.blocked)


def read_wrapper(folder: Path) -> Wrapper | None:
    path = folder / WRAPPER_FILE
    return read_versioned(path, Wrapper, "version", WRAPPER_VERSION, "unlearn") if path.exists() else None


@dataclass(frozen=True)
class Checkpoint:
    """A model on disk. For an adapter, `base` is the model that it modifies.

    With a `wrapper`, the other fields describe the model inside it. `borrowed_tokenizer` is another model's folder,
    and `borrowed_vocabulary` the number of tokens that this model must be given to read it.
    """

    source: str
    folder: Path
    weights: tuple[Path, ...]
    base: "Checkpoint | None" = None
    revision: str | None = None
    borrowed_tokenizer: Path | None = None
    wrapper: Wrapper | None = None
    borrowed_vocabulary: int | None = None

    def underneath(self, vocabulary: int | None) -> "Checkpoint":
        """The model under an adapter, read with the adapter's tokenizer."""
        return replace(self.base or self, borrowed_tokenizer=self.tokenizer_folder, borrowed_vocabulary=vocabulary)

    @property
    def address(self) -> tuple[str, str | None]:
        """A name and revision that find this model again from any folder."""
        return (self.source.partition("@")[0], self.revision) if self.revision else (str(self.folder.resolve()), None)

    @property
    def root(self) -> "Checkpoint":
        return self if self.base is None else self.base.root

    @property
    def tokenizer_folder(self) -> Path | None:
        if self.borrowed_tokenizer or _matching(self.folder, _VOCABULARIES):
            return self.borrowed_tokenizer or self.folder
        return None if self.base is None else self.base.tokenizer_folder

    @property
    def settings(self) -> dict[str, Any]:
        return _read_object(self.folder / ("config.json" if self.base is None else ADAPTER_FILE))

    @property
    def generation_settings(self) -> dict[str, Any]:
        path = self.root.folder / "generation_config.json"
        return _read_object(path) if path.exists() else {}


def locate(source: str, runtime: Runtime, *, needs_weights: bool = True) -> Checkpoint:
    """Finds the files of a folder or hub id, and checks that they are one whole model."""
    return with_given_tokenizer(_locate(source, runtime, (), needs_weights=needs_weights), runtime)


def with_given_tokenizer(checkpoint: Checkpoint, runtime: Runtime) -> Checkpoint:
    if runtime.tokenizer is None:
        return checkpoint
    return replace(checkpoint, borrowed_tokenizer=_tokenizer_folder(runtime.tokenizer, runtime))


def _locate(source: str, runtime: Runtime, visited: tuple[Path, ...], *, needs_weights: bool = True) -> Checkpoint:
    folder, revision = _folder(source, runtime)
    if folder.resolve() in visited:
        raise InputError("{} is its own base model. Mend its adapter_config.json or {}.", source, WRAPPER_FILE)
    check_one_model(source, folder)
    if not _matching(folder, ["*.safetensors", "*.bin", WRAPPER_FILE]):
        _refuse_gguf(source, (path.name for path in folder.iterdir()))
    visited = (*visited, folder.resolve())
    if wrapper := read_wrapper(folder):
        inside = _named_model(wrapper.model, folder, f"The model inside {source}", f"'model' in its {WRAPPER_FILE}")
        return replace(bare(_locate(inside, runtime, visited)), source=source, wrapper=wrapper)
    if (folder / ADAPTER_FILE).exists():
        base = bare(_locate(_base_source(source, folder), runtime, visited))
        weights = weight_files(source, folder, adapter=True)
    elif (folder / "config.json").exists():
        base, weights = None, weight_files(source, folder)
        check_named_weights(source, _read_object(folder / "config.json").get("transformers_weights"), weights)
    else:
        raise InputError(
            "{} has no config.json or adapter_config.json. Give a folder written by save_pretrained.", source
        )
    if not weights and (needs_weights or base is not None):
        raise InputError("{} has no weights (no .safetensors file of the usual name). Copy it again.", source)
    if (pickle := next(filter(is_pickle, weights), None)) and not runtime.allow_pickle:
        raise InputError(
            "{} holds its weights as a pickle ({}), which can run code when read. Save it as safetensors or, if you "
            "trust it, add --allow-pickle.",
            source,
            pickle.name,
        )
    return Checkpoint(source, folder, weights, base, revision)


def check_gathered(checkpoint: Checkpoint) -> None:
    """A run that shards its weights leaves empty tensors behind, unless it gathers them to save."""
    spans = (span for path in checkpoint.weights for span in spans_of(path))
    if empty := [span.name for span in spans if span.shape == (0,) and span.name.endswith("weight")]:
        raise InputError(
            "{} has {} empty tensors, such as {}. It was probably saved under DeepSpeed ZeRO-3 or FSDP without "
            "gathering its shards. Save it again with the full weights; DeepSpeed's zero_to_fp32.py can rebuild them.",
            checkpoint.source,
            len(empty),
            empty[0],
        )
    if checkpoint.base is not None:
        check_gathered(checkpoint.base)


def bare(checkpoint: Checkpoint) -> Checkpoint:
    """The checkpoint, unless it is a wrapper. Code that works on weights would silently drop the wrapper."""
    if checkpoint.wrapper is not None:
        raise InputError(
            "{} is a wrapper with no weights of its own. Give the model in it: {}.",
            checkpoint.source,
            checkpoint.wrapper.model,
        )
    return checkpoint


def weights_fingerprint(checkpoint: Checkpoint, store: Store) -> str:
    """A hash of the tensors. It is equal for copies of a model, however they are named or sharded."""
    tensors: dict[str, str] = {}
    for path in checkpoint.weights:
        tensors |= _tensor_hashes(path, store)
    below = None if checkpoint.base is None else weights_fingerprint(checkpoint.base, store)
    return digest(tensors, below)


def settings_fingerprint(checkpoint: Checkpoint) -> str:
    """A hash of everything but weights and tokenizer that decides what the model computes."""
    settings = {name: value for name, value in checkpoint.settings.items() if name not in _IGNORED_SETTINGS}
    below = None if checkpoint.base is None else settings_fingerprint(checkpoint.base)
    around = (
        []
        if checkpoint.wrapper is None
        else [{key: each for key, each in checkpoint.wrapper.stored().items() if key != "model"}]
    )
    return digest(settings, _files_fingerprint(checkpoint.folder, ["*.py"]), below, *around)


def tokenizer_fingerprint(checkpoint: Checkpoint) -> str:
    return _files_fingerprint(checkpoint.tokenizer_folder or checkpoint.folder, _TOKENIZER_FILES)


def _matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in folder.glob(pattern) if path.is_file()})


def _files_fingerprint(folder: Path, patterns: Iterable[str]) -> str:
    return digest({path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in _matching(folder, patterns)})


def _read_object(path: Path) -> dict[str, Any]:
    data = read_json(path)
    if not isinstance(data, dict):
        raise InputError("{} must hold a JSON object. Copy the model again.", path)
    return data


def _folder(source: str, runtime: Runtime) -> tuple[Path, str | None]:
    if isinstance(source, LoadedModel):
        return folder_of(source), None
    path = Path(source).expanduser()
    if path.is_dir():
        return path, None
    if path.exists():
        _refuse_gguf(source, [path.name])
        raise InputError("{} is a file. Give the model's folder.", source)
    hub = _HUB_ID.fullmatch(source)
    if hub is None or ("/" in source and path.parent.is_dir()):
        raise InputError("The model {} does not exist. Give a folder, a hub id or a saved log.", source)

    folder = _download(source, hub, runtime, "*.json", "*.safetensors", *_TOKENIZER_FILES)
    if _matching(folder, ["*.safetensors"]):
        return folder, folder.name
    # Such a repository is named for its format, and its files were not fetched.
    _refuse_gguf(source, [hub["repo"]])
    if not runtime.allow_pickle:
        raise InputError("{} has no .safetensors weights. If you trust its pickles, add --allow-pickle.", source)
    return _download(source, hub, runtime, "pytorch_model*.bin", "adapter_model.bin"), folder.name


def _tokenizer_folder(source: str, runtime: Runtime) -> Path:
    folder, hub = Path(source).expanduser(), _HUB_ID.fullmatch(source)
    if hub and not folder.exists() and not ("/" in source and folder.parent.is_dir()):
        folder = _download(source, hub, runtime, "config.json", *_TOKENIZER_FILES)
    if not _matching(folder, _VOCABULARIES):
        raise InputError("--tokenizer {} is no tokenizer. Give the folder or the hub id that holds its files.", source)
    return folder


def _download(source: str, hub: re.Match[str], runtime: Runtime, *patterns: str) -> Path:
    from huggingface_hub import snapshot_download

    wanted = [*patterns, *(["*.py"] if runtime.trust_remote_code else [])]
    files: Any = {"allow_patterns": wanted, "ignore_patterns": ["*/*", "consolidated*"]}
    try:
        return Path(snapshot_download(hub["repo"], revision=_commit(hub), **files))
    except Exception as error:  # the hub client raises many kinds, from several HTTP libraries
        raise InputError(
            "{} is not a folder here, and the hub did not give it ({}). Check the name; for a gated model, set "
            "HF_TOKEN.",
            source,
            first_line(error),
        ) from error


def _commit(hub: re.Match[str]) -> str | None:
    """The commit that transformers would load. A mirror's listing can name a newer one than its files are from."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    for name in ("config.json", ADAPTER_FILE):
        with suppress(EntryNotFoundError):
            return Path(hf_hub_download(hub["repo"], name, revision=hub["revision"])).parent.name
    return hub["revision"]


def _refuse_gguf(source: str, names: Iterable[str]) -> None:
    if any(name.lower().endswith("gguf") for name in names):
        raise InputError(
            "{} is in the GGUF format, which remnant does not load. Serve it, as with `llama-server -m FILE`, and "
            "give the server's address. To test the weights, give the checkpoint that it was converted from.",
            source,
        )


def _base_source(source: str, folder: Path) -> str:
    settings = _read_object(folder / ADAPTER_FILE)
    name = settings.get("base_model_name_or_path")
    if not isinstance(name, str) or not name:
        raise InputError("The adapter {} names no base model. Set base_model_name_or_path in its config.", source)
    what, setting = (
        say("The base model of the adapter {}", source),
        say("base_model_name_or_path in its adapter_config.json"),
    )
    return _named_model(name, folder, what, setting, settings.get("revision"))


def _named_model(name: str, folder: Path, what: str, setting: str, revision: str | None = None) -> str:
    for place in (Path(name), folder / name, folder.parent / name):
        if place.is_dir():
            return str(place)
    if not _HUB_ID.fullmatch(name):
        raise InputError("{}, {}, does not exist. Mend {}.", what, name, setting)
    return f"{name}@{revision}" if revision else name


def _tensor_hashes(path: Path, store: Store) -> dict[str, str]:
    """A hash of each tensor, cached in the store for as long as the file does not change."""
    # The change time is in the key because, unlike the modification time, tools cannot set it back.
    status = path.stat()
    key = store.key("file", str(path.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if (known := store.get(key)) is not None:
        return json.loads(known)
    settled = time.time_ns() - max(status.st_ctime_ns, status.st_mtime_ns) > _SETTLED_NANOSECONDS
    spans = spans_of(path)
    hashes, pool = {}, ThreadPoolExecutor(min(_MOST_HASHING_THREADS, os.cpu_count() or 1))
    try:
        with progress.task(f"hashing {path}", status.st_size) as advance:
            for span, found in zip(spans, pool.map(Span.hash, spans), strict=True):
                hashes[span.name] = found
                advance(span.size)
    finally:
        pool.shutdown(cancel_futures=True)
    if settled:
        store.put_many([(key, json.dumps(hashes).encode())], {key: NOBODY})
    return hashes


def fingerprints(checkpoint: Checkpoint, store: Store) -> dict[str, str]:
    """The hashes by which a result names a checkpoint, from its files alone."""
    return {
        "hash": weights_fingerprint(checkpoint, store),
        "tokenizer_hash": tokenizer_fingerprint(checkpoint),
        "config_hash": config_hash(checkpoint),
    }


def config_hash(checkpoint: Checkpoint) -> str:
    generation = checkpoint.generation_settings | {"transformers_version": None}
    return digest(settings_fingerprint(checkpoint), generation)
