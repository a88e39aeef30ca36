"""A list that is written once and kept on disk."""

import io
import pickle
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from pathlib import Path
from tempfile import gettempdir
from typing import IO, Any, Generic, TypeVar

from remnant.core.files import cannot_write

T = TypeVar("T")
_AT_ONCE = 256


class Spool(Generic[T]):
    """At a path it can be handed to another process. An open file can hold several, one after another."""

    def __init__(self, items: Iterable[T], where: Path | IO[bytes]) -> None:
        self._where, self._count, left = where, 0, iter(items)
        with self._opened("wb") as file:
            self._start = self._end = file.seek(0, io.SEEK_END)
            while batch := list(islice(left, _AT_ONCE)):
                try:
                    # The items may come from another spool in this file.
                    file.seek(self._end)
                    self._end += file.write(pickle.dumps(batch))
                    file.flush()
                except OSError as error:
                    raise cannot_write(where if isinstance(where, Path) else Path(gettempdir()), error) from error
                self._count += len(batch)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[T]:
        with self._opened("rb") as file:
            place = self._start
            while place < self._end:
                # Several readers may share the one file.
                file.seek(place)
                batch, place = pickle.load(file), file.tell()
                yield from batch

    def _opened(self, mode: str) -> AbstractContextManager[Any]:
        return self._where.open(mode) if isinstance(self._where, Path) else nullcontext(self._where)
