"""The user's own training command. It is split into arguments once, and never passes through a shell."""

import os
import re
import shlex
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from remnant.core.errors import InputError

_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_-]+)\}")
_KNOWN = ("data", "data_dir", "out", "base")
_OF_A_SHELL = re.compile(r"[|&;]+|\d?[<>].*")


def words_of(command: str) -> list[str]:
    """A backslash is part of a Windows path, unless it stands before a space or a quotation mark on another system."""
    own = r"\\" if os.name == "nt" else r"""\\(?![\s"'])"""
    try:
        return [word.replace("\0", "\\") for word in shlex.split(re.sub(own, "\0", command))]
    except ValueError as error:
        raise InputError("The training command has a quotation mark that is not closed. Close it.") from error


@dataclass(frozen=True)
class TrainingCommand:
    words: tuple[str, ...]

    @classmethod
    def parse(cls, command: str | Sequence[str], *, files: int, has_base: bool) -> "TrainingCommand":
        words = tuple(words_of(command) if isinstance(command, str) else command)
        used = {name for word in words for name in _PLACEHOLDER.findall(word)}
        if unknown := sorted(used.difference(_KNOWN)):
            raise InputError(
                "--train-with has {{{}}}. It knows {{data}}, {{data_dir}}, {{out}} and {{base}}.", unknown[0]
            )
        if "out" not in used or used.isdisjoint(("data", "data_dir")):
            raise InputError(
                "--train-with must say where the retained files and the model go, as in: "
                "'python train.py --data {data} --out {out}'."
            )
        if "base" in used and not has_base:
            raise InputError("--train-with has {base}. Give --base too.")
        # A file's name inside a script, as in sh -c "train {data}", would be run as a part of that script.
        if any(
            _OF_A_SHELL.fullmatch(word) or (_PLACEHOLDER.search(word) and re.search(r"[\s;|&`$]", word))
            for word in words
        ):
            raise InputError(
                "--train-with is not run by a shell, and each placeholder must be an argument of its own. "
                "Put pipes, redirections and further commands into a script, and give that."
            )
        if files > 1 and any("{data}" in word and word != "{data}" for word in words):
            raise InputError("{data} stands for several files, so it must stand alone. Or use {data_dir}/NAME.")
        if not shutil.which(words[0]):
            raise InputError("--train-with starts with '{}', which is no program that can be run. Check it.", words[0])
        return cls(words)

    def arguments(self, files: Sequence[Path], folder: Path, out: Path, base: str | None) -> list[str]:
        """Paths are absolute, so that none starts with a dash."""
        data = [str(file.absolute()) for file in files]
        given = {"data": data[0], "data_dir": str(folder.absolute()), "out": str(out.absolute()), "base": base or ""}
        return [
            each
            for word in self.words
            for each in (data if word == "{data}" else [_PLACEHOLDER.sub(lambda found: given[found[1]], word)])
        ]

    @property
    def scripts(self) -> list[Path]:
        """The files that it names. If one of them changes, so may the model."""
        return [path for path in map(Path, self.words[1:] + self.words[:1]) if _is_file(path)]


def _is_file(path: Path) -> bool:
    with suppress(OSError):
        return path.is_file()
    return False
