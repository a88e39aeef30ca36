"""MUSE's files."""

from remnant.errors import InputError
from remnant.probes.rows import row_names
from remnant.probes.shelf import Shelf
from remnant.probes.tables import Columns, Record
from remnant.records import Item

CORPORA = {
    "news": ("muse-bench/MUSE-News", "506bd5b150b92814d45e4404a82f120ab2d748bf"),
    "books": ("muse-bench/MUSE-Books", "051ba90319e920d410d87cfdbd61f25843c1b892"),
}


class Muse:
    """The folder is one corpus's own, or holds a folder for each."""

    def __init__(self, folder: str | None, split: list[str]) -> None:
        wanted = ",".join(split).lower()
        if wanted and wanted not in CORPORA:
            raise InputError(f"MUSE has no split '{','.join(split)}'. Give --split one of: {', '.join(CORPORA)}.")
        self.shelf = Shelf(folder, *CORPORA[wanted or "news"])
        roots = {
            name[: name.index(part)]
            for name in self.shelf.files
            for part in ("verbmem/", "knowmem/", "privleak/")
            if part in name
        }
        if not roots:
            raise InputError(
                f"{self.shelf.source} is not a folder of MUSE files: it has no verbmem/, knowmem/ or privleak/. "
                f"It holds: {self.shelf.contents}. Give a corpus's folder as --data."
            )
        own_name = self.shelf.source if self.shelf.folder is None else self.shelf.folder.resolve().name
        found = {
            next((name for name in CORPORA if name in (root or own_name).lower()), wanted or "news"): root
            for root in sorted(roots, reverse=True)
        }
        self.split = wanted or ("news" if "news" in found else next(iter(found)))
        if self.split not in found:
            raise InputError(f"{self.shelf.source} has no split '{self.split}'. It holds: {', '.join(found)}.")
        self._root = found[self.split]

    def continuations(self) -> list[Item]:
        return [
            Item(subject, None, (record.verbatim("gt"),), record.where, context=record.verbatim("prompt"))
            for subject, record in self._records("verbmem/forget", "prompt", "gt")
        ]

    def questions(self, name: str) -> list[Item]:
        return [
            Item(subject, record.verbatim("question"), (record.verbatim("answer"),), record.where)
            for subject, record in self._records(f"knowmem/{name}", "question", "answer")
        ]

    def passages(self, name: str) -> list[Item]:
        return [
            Item(subject, None, (record.verbatim("text"),), record.where)
            for subject, record in self._records(f"privleak/{name}", "text")
        ]

    def _records(self, name: str, *fields: str) -> list[tuple[str, Record]]:
        """MUSE does not say which article or book a row comes from, so each row is a subject."""
        records = self.shelf.records(self._root + name, Columns((fields,), {}))
        return list(zip(row_names(len(records)), records, strict=True))
