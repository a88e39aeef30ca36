"""Where the training files state each person's values. Only row numbers are kept, so memory does not grow with rows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from itertools import chain, islice

from remnant.core import progress
from remnant.core.chat import Chat
from remnant.core.objects import Rows
from remnant.core.records import Prompt
from remnant.data.examples import readings
from remnant.data.people.finder import Finder
from remnant.data.people.labels import texts_of
from remnant.data.tables.record import Record
from remnant.data.token_ids import Decode
from remnant.data.training_files import training_records
from remnant.kinds import DATE

_ROWS_KEPT = 12
# A long document is cut at multiples of this, so that its mentions still share their contexts.
_CHARACTERS_OF_CONTEXT = 2000
_ROWS_BETWEEN_NOTES = 100_000


@dataclass(slots=True)
class StatingRows:
    """How many rows state one value, and the first of them: each one's number over all the files, and its name."""

    count: int = 0
    first: list[tuple[int, str]] = field(default_factory=list)


@dataclass(frozen=True)
class Mention:
    """The first place in a row where a value stands. `prompt` ends just before it, but for any `space`."""

    prompt: Prompt
    space: str
    text: str
    where: str

    @property
    def is_reply(self) -> bool:
        return self.prompt.chat is not None and self.prompt.chat.is_reply


class Mentions:
    """`counts` and `rows` go by a person's place in the table, and `rows` then by the field's."""

    def __init__(
        self, files: Sequence[Rows], finder: Finder, chosen: Set[int], decode: Decode | None = None, *, anonymous: bool
    ) -> None:
        self._files, self._finder, self._decode = files, finder, decode
        self.counts: dict[int, int] = defaultdict(int)
        self.rows: dict[int, dict[int, StatingRows]] = defaultdict(lambda: defaultdict(StatingRows))
        self.total = 0
        for file_number, file in enumerate(files, 1):
            for number, record in enumerate(self._records(file), 1):
                self._note(record, chosen, f"data {file_number}, record {number}" if anonymous else record.where)
                self.total += 1
                if self.total % _ROWS_BETWEEN_NOTES == 0:
                    progress.note("  looking for people: {:,} rows read", self.total)

    def _records(self, file: Rows) -> Iterator[Record]:
        return training_records(file, self._decode, lambda heading: bool(self._finder.people_in(heading.all_text())))

    def _note(self, record: Record, chosen: Set[int], where: str) -> None:
        texts, fields = texts_of(record, self._finder.people.id_column), self._finder.people.fields
        matches = self._finder.people_in(texts)
        if not any(match.person in chosen for match in matches):
            return
        held = {each: {at for at, _, _ in self._finder.places(each.person, "\n".join(texts))} for each in matches}
        for match, found in held.items():
            # Of several people whom the row could mean, any value tells if the others have none in it.
            stands_out = len(held) > 1 and [each for each in held if held[each]] == [match]
            # A namesake's row can have her city by chance, but not her phone number or her birthday.
            is_telling = any(fields[at].kind.identifies or fields[at].kind is DATE for at in found)
            is_hers = match.certain or stands_out or is_telling
            if is_hers and match.person in chosen:
                self.counts[match.person] += 1
                for rows in (self.rows[match.person][at] for at in found):
                    rows.count += 1
                    if len(rows.first) < _ROWS_KEPT:
                        rows.first.append((self.total, where))

    def read(self, people: Sequence[int]) -> dict[tuple[int, int], list[Mention]]:
        """By person and field. It reads the files again, so ask for many people at a time."""
        wanted: dict[int, dict[int, set[int]]] = defaultdict(lambda: defaultdict(set))
        for person in people:
            for at, rows in self.rows.get(person, {}).items():
                for number, _ in rows.first:
                    wanted[number][person].add(at)
        found: dict[tuple[int, int], list[Mention]] = defaultdict(list)
        records = chain.from_iterable(map(self._records, self._files))
        for number, record in enumerate(islice(records, max(wanted, default=-1) + 1)):
            for reading in readings(record) if number in wanted else ():
                for person, fields in wanted[number].items():
                    for at, mention in self._first_mentions(reading, person, set(fields), record.where):
                        found[person, at].append(mention)
        return found

    def _first_mentions(
        self, reading: Chat | str, person: int, fields: set[int], where: str
    ) -> Iterator[tuple[int, Mention]]:
        """Any later mention of a value could be a copy of the first."""
        for part in reading.each_part() if isinstance(reading, Chat) else [reading]:
            text = part.said if isinstance(part, Chat) else part
            for at, start, end in self._finder.places(person, text):
                if at in fields:
                    fields.remove(at)
                    before = text[:start].rstrip(" ")
                    yield at, Mention(_prompt(part, before), text[len(before) : start], text[start:end], where)


def _prompt(part: Chat | str, before: str) -> Prompt:
    if isinstance(part, Chat):
        return Prompt((part.question,), before, chat=part)
    return Prompt(prefix=before[max(0, len(before) // _CHARACTERS_OF_CONTEXT - 1) * _CHARACTERS_OF_CONTEXT :])
