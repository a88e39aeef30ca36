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
        self._about: dict[int, set[int]] = defaultdict(set)
        self._turns = Counter[int]()
        self._open: dict[Thread, dict[str, None]] = {}

    def note(
        self,
        threads: Sequence[Thread],
        file: Rows,
        texts: Sequence[str],
        about: Sequence[str],
        removing: Sequence[tuple[int, bool]],
    ) -> None:
        """`removing` has each person for whom this turn leaves, with whether it is surely hers."""
        for thread in threads:
            self._turns[hash(thread)] += 1
            if removing:
                self._removing[thread].update((person, file if is_sure else None) for person, is_sure in removing)
            if about and len(people := self._about[hash(thread)]) <= _MOST_PEOPLE:
                people.add(hash(about[0]))
            self._open[thread] = self._open.pop(thread, {}) | dict.fromkeys(texts)
            if len(self._open[thread]) > _MOST_TEXTS or len(self._open) > _MOST_OPEN:
                self._close(thread if len(self._open) <= _MOST_OPEN else next(iter(self._open)))

    def finish(self) -> None:
        for thread in list(self._open):
            self._close(thread)

    def _close(self, thread: Thread) -> None:
        texts = list(self._open.pop(thread))
        if hash(thread) not in self._about and (people := list(self._search(texts))):
            self._removing[thread].update((person, None) for person in people)

    def people_of(self, threads: Sequence[Thread], file: Rows) -> dict[int, bool]:
        """With whether it is sure. Another file, or a column of unknown name, may number something else alike, and an
        id with hundreds of rows may be a batch's.
        """
        found: dict[int, bool] = {}
        for thread in threads:
            if thread in self._removing and len(self._about.get(hash(thread), ())) <= _MOST_PEOPLE:
                is_plain = names_a_thread(thread[0]) and self._turns[hash(thread)] <= _MOST_TEXTS
                for person, where in self._removing[thread]:
                    found[person] = found.get(person, False) or (is_plain and where == file)
        return found
