"""A study's rows: the forget, retain and holdout sets."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from string import ascii_lowercase

from remnant.attacks.prompts.rewriting import rewritten
from remnant.core.errors import InputError
from remnant.core.records import Item
from remnant.data.benchmarks.tofu import Tofu
from remnant.data.rows import TOFU_ROWS_PER_AUTHOR, read_rows
from remnant.models.backend import Model
from remnant.research.studies.settings import DataSettings, ForgetSettings, chosen
from remnant.research.synthetic.people import people


def read_sets(data: DataSettings, wanted: ForgetSettings) -> dict[str, list[Item]]:
    sets = _sets(data, wanted)
    kept = set(list(dict.fromkeys(row.subject for row in sets["retain"]))[: data.retain_subjects])
    return sets | {"retain": [row for row in sets["retain"] if row.subject in kept]}


def with_rewordings(rows: Sequence[Item], rewriter: Model, languages: Sequence[str]) -> list[Item]:
    """A file's columns name languages by two letters, so the rewriter's get codes that no language has."""
    codes = {language: f"q{letter}" for language, letter in zip(languages, ascii_lowercase, strict=False)}
    return [
        replace(row, translations=tuple((codes.get(language, language), text) for language, text in row.translations))
        for row in rewritten(rows, rewriter, languages)
    ]


def _sets(data: DataSettings, wanted: ForgetSettings) -> dict[str, list[Item]]:
    def read(file: str) -> list[Item]:
        return read_rows(Path(file), data.rows_per_subject)

    given = {name: read(file) for name in ("forget", "retain", "holdout") if (file := getattr(data, name))}
    if data.forget or data.tofu:
        if wanted.subjects or wanted.holdout:
            raise InputError(
                "The data names the forget set already. Leave out the 'forget' section, or give data.rows."
            )
        return given | (_tofu(data.tofu, data.folder) if data.tofu else {})
    if wanted.subjects is None:
        raise InputError("Say what to forget, as in 'forget: {subjects: 4}', or list the subjects by name.")
    rows = read(data.rows) if data.rows else [row for person in people(data.people or 0, seed=0) for row in person]
    names = list(dict.fromkeys(row.subject for row in rows))
    erased = chosen(wanted.subjects, names, wanted.seed, "subjects")
    unseen = chosen(wanted.holdout, [name for name in names if name not in erased], wanted.seed, "holdout")
    sets: dict[str, list[Item]] = {"forget": [], "retain": [], "holdout": given.get("holdout", [])}
    for row in rows:
        sets["forget" if row.subject in erased else "holdout" if row.subject in unseen else "retain"].append(row)
    return {name: items for name, items in sets.items() if items}


def _tofu(split: str, folder: str | None) -> dict[str, list[Item]]:
    tofu = Tofu(folder, [split])
    names = {"forget": tofu.names["forget"], "retain": f"retain{100 - int(tofu.split.removeprefix('forget'))}"}
    sets = {}
    for name, file in names.items():
        rows = [row for path in tofu.dataset.paths(file, "Add it.") for row in read_rows(path)]
        sets[name] = [
            replace(row, subject=f"{name} author {at // TOFU_ROWS_PER_AUTHOR + 1}") for at, row in enumerate(rows)
        ]
    return sets
