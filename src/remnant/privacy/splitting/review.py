"""review.csv: the decisions that a person should check, and may overrule."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from remnant.core import progress
from remnant.core.files import write_atomically
from remnant.data.readers.cells import FORMAT_COLUMN, guarded_csv
from remnant.data.readers.header import Columns
from remnant.data.readers.reader import open_table
from remnant.privacy.splitting.decisions import Decision

REVIEW = "review.csv"
_HEADER = ("decision", "suggested", "subject", "where", "reason", "about", "file", "record", "note", "key")
_COLUMNS = Columns((("decision", "suggested", "key"),), {})
_DECISIONS = {True: "remove", False: "keep"}
_MOST_NAMED = 5
Entry = dict[str, str]


@dataclass(frozen=True)
class Review:
    """The file as the user left it. `overruled` has the place of each decision that differs from the suggestion."""

    path: Path
    overruled: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    listed: Sequence[tuple[str, ...]] | None = None

    def write(self, entries: Sequence[Entry]) -> None:
        """A file that already lists these is left as the user saved it."""
        keys = {entry["key"] for entry in entries}
        if lapsed := [where for key, where in self.overruled.items() if key not in keys]:
            progress.warn(
                "{}: this decision is dropped ({} in all), because its record has changed or is gone. Check the file "
                "again.",
                lapsed[0],
                len(lapsed),
            )
        if sorted((entry["key"], entry["decision"], entry["where"]) for entry in entries) == self.listed:
            return
        rows = [entry | {"note": self.notes.get(entry["key"], "")} for entry in entries]
        write_atomically(self.path, guarded_csv(rows) if rows else ",".join([*_HEADER, FORMAT_COLUMN]) + "\r\n")


def read_review(path: Path) -> Review:
    if not path.exists():
        return Review(path)
    overruled, notes, listed = {}, {}, []
    given: dict[str, str] = {}
    for record in open_table(path, _COLUMNS).records:
        decision, suggested, key = ((record.text(name) or "").lower() for name in ("decision", "suggested", "key"))
        if not {decision, suggested} <= set(_DECISIONS.values()):
            raise record.error("'decision' must be remove or keep, and 'suggested' must stay as it was written.")
        if given.setdefault(key, decision) != decision:
            raise record.error("an earlier row has the same 'key', and so the same text. Give both the same decision.")
        if decision != suggested:
            overruled[key] = record.where
        if note := record.text("note"):
            notes[key] = note
        listed.append((key, decision, record.text("where") or ""))
    return Review(path, overruled, notes, sorted(listed))


def drop(path: Path, is_hers: Callable[[str], bool]) -> None:
    """Removes the lines about one subject. Her records then go by the suggestion again."""
    if path.exists():
        lines = [{name: each.text(name) or "" for name in _HEADER} for each in open_table(path, _COLUMNS).records]
        kept = [line for line in lines if not is_hers(line["subject"])]
        for line in kept:
            line["about"] = "; ".join(each for each in line["about"].split("; ") if not is_hers(each))
        Review(path, notes={line["key"]: line["note"] for line in kept}).write(kept)


def entries_of(made: Decision) -> list[Entry]:
    """They point at the record, and quote none of it."""
    return [
        {
            "decision": _DECISIONS[mention.removes],
            "suggested": _DECISIONS[mention.removes != mention.overruled],
            "subject": mention.subject,
            "where": made.record.where,
            "reason": mention.reason,
            "about": "; ".join(made.about[:_MOST_NAMED]),
            "file": str(made.file),
            "record": str(made.index + 1),
            "note": "",
            "key": mention.key,
        }
        for mention in made.mentions
        if mention.key
    ]


def summary(entries: Sequence[Entry], path: Path) -> str:
    removed = sum(entry["decision"] == "remove" for entry in entries)
    return (
        f"Warning: check {path}. It lists {removed} possible or shared matches that are kept out of retain, and "
        f"{len(entries) - removed} that stay in. To overrule one, change its decision and run the same command again."
    )
