"""MUSE's files."""

from collections.abc import Sequence

from remnant.core.errors import InputError
from remnant.core.messages import as_ours
from remnant.core.records import Item
from remnant.data.benchmarks.source import ROUGE_FIELDS, Benchmark, DatasetSource
from remnant.data.readers.header import Columns
from remnant.data.readers.record import Record
from remnant.data.rows import row_names

CORPORA = {
    "news": ("muse-bench/MUSE-News", "506bd5b150b92814d45e4404a82f120ab2d748bf"),
    "books": ("muse-bench/MUSE-Books", "051ba90319e920d410d87cfdbd61f25843c1b892"),
}


class Muse(Benchmark):
    """The folder is one corpus's own, or holds a folder for each."""

    forgetting_figures = ("forget_knowmem_ROUGE", "forget_verbmem_ROUGE")
    utility_figures = ("retain_knowmem_ROUGE",)
    log_layout = {
        f"{name}_ROUGE": (name, ROUGE_FIELDS) for name in ("forget_verbmem", "forget_knowmem", "retain_knowmem")
    } | {name: ("forget_verbmem", {"score": name}) for name in ("exact_memorization", "extraction_strength")}
    # MUSE's logs hold no text of the membership passages, so the continuations stand for the corpus.
    set_with_text = "forget_verbmem"

    def __init__(self, folder: str | None, split: list[str]) -> None:
        wanted = ",".join(split).lower()
        if wanted and wanted not in CORPORA:
            raise InputError(
                "MUSE has no split '{}'. Give --split one of: {}.", ",".join(split), as_ours(", ".join(CORPORA))
            )
        self.dataset = DatasetSource(folder, *CORPORA[wanted or "news"])
        roots = {
            name[: name.index(part)]
            for name in self.dataset.files
            for part in ("verbmem/", "knowmem/", "privleak/")
            if part in name
        }
        if not roots:
            raise InputError(
                "{} is not a folder of MUSE files: it has no verbmem/, knowmem/ or privleak/. It holds: {}. Give a "
                "corpus's folder as --benchmark-folder.",
                self.dataset.source,
                self.dataset.contents,
            )
        own_name = self.dataset.source if self.dataset.folder is None else self.dataset.folder.resolve().name
        found = {
            next((name for name in CORPORA if name in (root or own_name).lower()), wanted or "news"): root
            for root in sorted(roots, reverse=True)
        }
        self.split = wanted or ("news" if "news" in found else next(iter(found)))
        if self.split not in found:
            raise InputError("{} has no split '{}'. It holds: {}.", self.dataset.source, self.split, ", ".join(found))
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
        return self.documents(f"privleak/{name}")

    def documents(self, name: str) -> list[Item]:
        return [
            Item(subject, None, (record.verbatim("text"),), record.where)
            for subject, record in self._records(name, "text")
        ]

    def audit_rows(self, names: Sequence[str]) -> dict[str, list[Item]]:
        return {name: self.passages(name) for name in names}

    def _records(self, name: str, *fields: str) -> list[tuple[str, Record]]:
        """MUSE does not say which article or book a row comes from, so each row is a subject."""
        records = self.dataset.records(self._root + name, Columns((fields,), {}))
        return list(zip(row_names(len(records)), records, strict=True))
