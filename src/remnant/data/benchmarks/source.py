"""What every benchmark declares, and where its files are: in a folder, or on the hub at a pinned revision."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar

from remnant.core.errors import InputError, first_line, listing
from remnant.core.messages import as_ours
from remnant.core.records import Item
from remnant.data.readers.header import Columns
from remnant.data.readers.reader import read_records
from remnant.data.readers.record import Record
from remnant.data.rows import row_names

_SUFFIXES = (".json", ".jsonl", ".parquet")

ADD_OR_DO_WITHOUT = "Add it, or choose figures that do without it (--metrics)."
TEXT_COLUMNS = ("input", "ground_truth", "generation")
ROUGE_FIELDS = {name: name for name in ("rougeL_recall", "rougeL_f1", "rouge1_recall", *TEXT_COLUMNS)}


class Benchmark(ABC):
    """An instance is one split of the benchmark's data. The class says how the rest of remnant treats it."""

    # The tool that --compat can reproduce, if there is one.
    tool: ClassVar[str | None] = "open-unlearning"
    # Why no model can be retrained without the forget set, if that is so.
    why_no_reference: ClassVar[str | None] = None
    # The figures that may stand for forgetting and for utility in a plot, best first, and those shown by subject.
    forgetting_figures: ClassVar[Sequence[str]]
    utility_figures: ClassVar[Sequence[str]]
    subject_figures: ClassVar[Sequence[str]] = ()
    # Each metric in open-unlearning's log: the set that it is about, and our column for each field of its records.
    log_layout: ClassVar[Mapping[str, tuple[str, Mapping[str, str]]]] = {}
    # The set whose answers show which split a log is about.
    set_with_text: ClassVar[str] = "forget"

    dataset: "DatasetSource"
    split: str

    @abstractmethod
    def __init__(self, folder: str | None, split: list[str]) -> None:
        """Without a folder, the files come from the hub."""

    @abstractmethod
    def audit_rows(self, names: Sequence[str]) -> dict[str, list[Item]]:
        """Rows for an audit. `names` are those of forget, retain and holdout that the user gave no file for."""

    @staticmethod
    def subjects_of(name: str, rows: int) -> list[str]:
        """The subject of each row of a set, where the rows do not say."""
        return row_names(rows)

    @staticmethod
    def own_log(path: Path, data: Mapping[str, Any]) -> Iterable[tuple[str, str, list[Any]]]:
        """The set, name and values of each column in a log that the benchmark's own code wrote."""
        return ()


class DatasetSource:
    """Files are named without their ending, as in "knowmem/forget_qa". Only those asked for are downloaded."""

    def __init__(self, folder: str | None, repository: str, revision: str) -> None:
        self.folder = None if folder is None else Path(folder).expanduser()
        self.source = f"{repository}@{revision}" if self.folder is None else str(self.folder)
        self._repository, self._revision = repository, revision
        if self.folder is not None and not self.folder.is_dir():
            above = next(parent for parent in self.folder.absolute().parents if parent.is_dir())
            raise InputError("--benchmark-folder {} is not a folder. {} holds: {}.", folder, above, _contents(above))

    @cached_property
    def files(self) -> dict[str, list[str]]:
        """For each name, its file or its shards."""
        found: dict[str, list[str]] = {}
        for file in sorted(self._hub_files() if self.folder is None else _files_under(self.folder)):
            path = PurePosixPath(file)
            if path.suffix.lower() in _SUFFIXES:
                shards = found.setdefault(re.sub(r"-\d{5}-of-\d{5}$", "", str(path.with_suffix(""))), [])
                if not shards or shards[0].endswith(path.suffix):
                    shards.append(file)
        return found

    def paths(self, name: str, remedy: str) -> list[Path]:
        if name not in self.files:
            raise InputError("{} has no {}.json. It holds: {}. {}", self.source, name, self.contents, as_ours(remedy))
        if self.folder is not None:
            return [self.folder / file for file in self.files[name]]
        from huggingface_hub import hf_hub_download

        try:
            return [
                Path(hf_hub_download(self._repository, file, repo_type="dataset", revision=self._revision))
                for file in self.files[name]
            ]
        except Exception as error:  # the hub client raises many kinds, from several HTTP libraries
            raise self._unreachable(error) from error

    def records(self, name: str, columns: Columns) -> list[Record]:
        return [record for path in self.paths(name, ADD_OR_DO_WITHOUT) for record in read_records(path, columns)]

    @property
    def contents(self) -> str:
        return listing(self.files) if self.folder is None else _contents(self.folder)

    def _hub_files(self) -> list[str]:
        from huggingface_hub import constants, list_repo_files

        try:
            return list_repo_files(self._repository, repo_type="dataset", revision=self._revision)
        except Exception as error:  # as above
            cached = Path(constants.HF_HUB_CACHE, f"datasets--{self._repository.replace('/', '--')}", "snapshots")
            if files := _files_under(cached / self._revision):
                return files
            raise self._unreachable(error) from error

    def _unreachable(self, error: Exception) -> InputError:
        return InputError(
            "The hub did not give the data set {} ({}). Check the network, or download it yourself and give its "
            "folder as --benchmark-folder.",
            self._repository,
            first_line(error),
        )


def _files_under(folder: Path) -> list[str]:
    """Three levels deep only: no benchmark nests deeper, and a wrong folder may be very large."""
    found = (path for pattern in ("*", "*/*", "*/*/*") for path in folder.glob(pattern))
    return [path.relative_to(folder).as_posix() for path in found if path.suffix.lower() in _SUFFIXES]


def _contents(folder: Path) -> str:
    return listing(sorted(path.name + "/" * path.is_dir() for path in folder.iterdir() if path.name[0] != "."))
