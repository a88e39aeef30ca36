"""Where a file of weights keeps its tensors, and whether other files hold the same. Nothing is unpickled."""

import hashlib
import json
import mmap
import struct
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from remnant.core import progress
from remnant.core.errors import InputError, first_line

_LARGEST_HEADER = 100_000_000
_CHUNK = 1 << 20
# A tensor is looked up by so many of its first bytes, and then compared in full.
_HEAD = 32
# Before torch 1.6, a pickle's tensors followed one another, each after a count of this many bytes.
_COUNT_BYTES = 8


@dataclass(frozen=True)
class Span:
    """The bytes of one tensor. `description` is its type and shape."""

    path: Path
    name: str
    description: str
    start: int
    stop: int
    shape: tuple[int, ...] = ()

    @property
    def size(self) -> int:
        return self.stop - self.start

    def hash(self) -> str:
        state = hashlib.sha256(self.description.encode())
        with self.path.open("rb") as file:
            file.seek(self.start)
            for position in range(self.start, self.stop, _CHUNK):
                state.update(file.read(min(_CHUNK, self.stop - position)))
        return state.hexdigest()


def is_pickle(path: Path) -> bool:
    return path.suffix != ".safetensors"


def spans_of(path: Path) -> list[Span]:
    """The tensors of a safetensors file, from its header. A pickle is never opened, so all of it is one span."""
    size = path.stat().st_size
    if is_pickle(path):
        return [Span(path, path.name, "", 0, size)]
    try:
        with path.open("rb") as file:
            (length,) = struct.unpack("<Q", file.read(8))
            header = json.loads(file.read(length)) if length < min(size, _LARGEST_HEADER) else None
        if not isinstance(header, dict):
            raise ValueError("no header")
        header.pop("__metadata__", None)
        spans = []
        for name, entry in header.items():
            start, stop = (8 + length + at for at in entry["data_offsets"])
            spans.append(Span(path, name, f"{entry['dtype']}{entry['shape']}", start, stop, tuple(entry["shape"])))
        if not spans or max(span.stop for span in spans) != size:
            raise ValueError("its size is not what its header says")
    except (struct.error, ValueError, KeyError, TypeError, IndexError) as error:
        raise InputError(
            "{} is damaged or cut off ({}). Copy or download the model again.", path, first_line(error)
        ) from error
    return sorted(spans, key=lambda span: span.start)


def same_tensors(one: Sequence[Path], other: Sequence[Path]) -> bool:
    """Whether two sets of files, each of one format, hold the same weights.

    Only unpickling would give the names in a pickle. So a pickle counts as a copy if it holds the bytes of every
    tensor of the other set. It may hold more, since older versions of transformers saved attention masks too.
    """
    if is_pickle(one[0]):
        one, other = other, one
    spans = [span for path in one for span in (_storages(path) or spans_of(path))]
    label = f"comparing the copies of the weights in {one[0].parent}"
    if is_pickle(other[0]):
        with progress.task(label, 1):
            return _all_found(spans, other)
    theirs = {span.name: span for path in other for span in spans_of(path)}
    if theirs.keys() != {span.name for span in spans}:
        return False
    with progress.task(label, len(spans)) as advance:
        for span in spans:
            if span.hash() != theirs[span.name].hash():
                return False
            advance(1)
    return True


def _storages(path: Path) -> list[Span]:
    """The raw tensors in a pickle that is a zip archive, where torch stores each as a file, uncompressed."""
    if not is_pickle(path):
        return []
    spans = []
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            for member in archive.infolist():
                if Path(member.filename).parent.name == "data":
                    # A member's header has 30 bytes, and ends with the lengths of two fields that follow it.
                    file.seek(member.header_offset + 26)
                    start = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
                    spans.append(Span(path, member.filename, "", start, start + member.compress_size))
    except (zipfile.BadZipFile, struct.error, ValueError, NotImplementedError, OSError):
        return []
    return spans


def _all_found(spans: Sequence[Span], pickles: Sequence[Path]) -> bool:
    """Whether the pickles hold the bytes of every span.

    Searching for each tensor would read the pickles once per tensor. So the likely places are tried first: the start of
    each storage, and the end of each tensor that has been found.
    """
    with ExitStack() as stack:
        data = {path: _mapped(path, stack) for path in {*pickles, *(span.path for span in spans)}}

        def head(span: Span) -> bytes:
            return data[span.path][span.start : min(span.stop, span.start + _HEAD)]

        def lies_at(span: Span, path: Path, at: int) -> bool:
            return all(
                data[span.path][span.start + done : span.start + min(span.size, done + _CHUNK)]
                == data[path][at + done : at + min(span.size, done + _CHUNK)]
                for done in range(0, span.size, _CHUNK)
            )

        def search(span: Span) -> tuple[Path, int] | None:
            needle = data[span.path][span.start : min(span.stop, span.start + _CHUNK)]
            for path in pickles:
                at = -1
                while (at := data[path].find(needle, at + 1)) >= 0:
                    if lies_at(span, path, at):
                        return path, at
            return None

        waiting = dict.fromkeys(span for span in spans if span.size)
        by_head = defaultdict(list)
        for span in waiting:
            by_head[head(span)].append(span)
        lengths = set(map(len, by_head))
        places = [(path, storage.start) for path in pickles for storage in _storages(path)]
        while waiting:
            place = places.pop() if places else search(next(iter(waiting)))
            if place is None:
                return False
            path, at = place
            for span in [span for length in lengths for span in by_head.get(data[path][at : at + length], ())]:
                if span in waiting and lies_at(span, path, at):
                    del waiting[span]
                    places += [(path, at + span.size), (path, at + span.size + _COUNT_BYTES)]
    return True


def _mapped(path: Path, stack: ExitStack) -> mmap.mmap | bytes:
    if not path.stat().st_size:
        return b""
    with path.open("rb") as file:
        return stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
