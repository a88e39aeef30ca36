"""Turns that are stored one to a row. If one of them leaves for her, they all do."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from remnant.core.objects import Rows
from remnant.data.people.filing import names_a_thread

Thread = tuple[str, str]
# An id whose records are about more people than this is a batch's or a placeholder, and no conversation's.
_MOST_PEOPLE = 10
# So many conversations may be under way at once, and so many of each one's texts are read together.
_MOST_OPEN, _MOST_TEXTS = 5000, 200


class Conversations:
    """`search` gives the requested people in some texts. Her first name and her birthday may be in different turns."""

    def __init__(self, search: Callable[[Sequence[str]], Iterable[int]]) -> None:
        self._search = search
        self._removing: dict[Thread, set[tuple[int, Rows | None]]] = defaultdict(set)
        self._about: dict[Thread, set[str]] = defaultdict(set)
        self._turns = Counter[Thread]()
        # Each one's texts so far, and whether a turn has shown whom it is about.
        self._open: dict[Thread, tuple[dict[str, None], bool]] = {}

    def note(
        self,
        threads: Sequence[Thread],
        file: Rows,
        texts: Sequence[str],
        is_about_someone: bool,
        removing: Sequence[tuple[int, bool]],
    ) -> None:
        """`removing` has each person for whom this turn leaves, with whether it is surely hers."""
        for thread in threads:
            if removing:
                self._removing[thread].update((person, file if is_sure else None) for person, is_sure in removing)
            said, is_known = self._open.pop(thread, ({}, False))
            self._open[thread] = said | dict.fromkeys(texts), is_known or is_about_someone
            if len(self._open[thread][0]) > _MOST_TEXTS or len(self._open) > _MOST_OPEN:
                self._close(thread if len(self._open) <= _MOST_OPEN else next(iter(self._open)))

    def finish(self, turns: Iterable[tuple[Sequence[Thread], Sequence[str]]]) -> None:
        """Goes through each turn's threads and subjects again, so that only the threads that may leave are counted."""
        for thread in list(self._open):
            self._close(thread)
        for threads, about in turns if self._removing else ():
            for thread in filter(self._removing.__contains__, threads):
                self._turns[thread] += 1
                if len(self._about[thread]) <= _MOST_PEOPLE:
                    self._about[thread].update(about[:1])

    def _close(self, thread: Thread) -> None:
        texts, is_known = self._open.pop(thread)
        if not is_known and (people := list(self._search(list(texts)))):
            self._removing[thread].update((person, None) for person in people)

    def people_of(self, threads: Sequence[Thread], file: Rows) -> dict[int, bool]:
        """With whether it is sure. Another file, or a column of unknown name, may number something else alike, and an
        id with hundreds of rows may be a batch's.
        """
        found: dict[int, bool] = {}
        for thread in threads:
            if thread in self._removing and len(self._about[thread]) <= _MOST_PEOPLE:
                is_plain = names_a_thread(thread[0]) and self._turns[thread] <= _MOST_TEXTS
                for person, where in self._removing[thread]:
                    found[person] = found.get(person, False) or (is_plain and where == file)
        return found
