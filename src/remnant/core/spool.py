"""A list that is written once and kept on disk."""

import pickle
import weakref
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile, gettempdir
from typing import Any, Generic, TypeVar

from remnant.core.files import cannot_write

T = TypeVar("T")
_AT_ONCE = 256


class Spool(Generic[T]):
    """With a `path` it can be handed to another process. Without one its file has no name, so none is left behind."""

    def __init__(self, items: Iterable[T], path: Path | None = None) -> None:
        self._path, self._count, self._size, left = path, 0, 0, iter(items)
        self._unnamed = None if path else TemporaryFile()  # noqa: SIM115
        if self._unnamed:
            weakref.finalize(self, self._unnamed.close)
        with self._opened("wb") as file:
            while batch := list(islice(left, _AT_ONCE)):
                try:
                    self._size += file.write(pickle.dumps(batch))
                    file.flush()
                except OSError as error:
                    raise cannot_write(path or Path(gettempdir()), error) from error
                self._count += len(batch)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[T]:
        with self._opened("rb") as file:
            place = 0
            while place < self._size:
                # Several readers may share the one file.
                file.seek(place)
                batch, place = pickle.load(file), file.tell()
                yield from batch

    def _opened(self, mode: str) -> AbstractContextManager[Any]:
        return self._path.open(mode) if self._path else nullcontext(self._unnamed)
