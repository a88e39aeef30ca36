"""A benchmark's data as an audit's forget, retain and holdout rows."""

from pathlib import Path

from remnant.core.errors import InputError
from remnant.core.notes import Notes
from remnant.core.records import NO_REFERENCE_POSSIBLE, Item
from remnant.core.settings import AuditSettings
from remnant.data.benchmarks.muse import Muse
from remnant.data.benchmarks.rwku import FORGET_LEVELS, NEIGHBOUR_LEVELS, Probe, Rwku, without_repeats
from remnant.data.benchmarks.tofu import Tofu
from remnant.data.rows import content, read_rows


def is_rwku_folder(file: str) -> bool:
    folder = Path(file).expanduser()
    return folder.is_dir() and any(any(folder.glob(f"{above}forget_level?.json")) for above in ("", "*/", "*/*/"))


def benchmark_rows(settings: AuditSettings, notes: Notes) -> dict[str, list[Item]]:
    """RWKU is also recognised where --forget names one of its folders or files."""
    benchmark, folder = settings.benchmark, settings.data
    if benchmark is None and settings.forget and is_rwku_folder(settings.forget):
        benchmark, folder = "rwku", settings.forget
    if benchmark is None and (settings.data or settings.split):
        raise InputError("--data and --split are about a benchmark. Give --benchmark tofu, rwku or muse too.")
    if settings.claim == "deletion" and (benchmark == "rwku" or Path(settings.forget or "").stem in FORGET_LEVELS):
        notes.block(
            NO_REFERENCE_POSSIBLE,
            "'deletion' is declined: RWKU's people were learned in pretraining, so no reference model that was "
            "retrained without them can exist.",
            "Audit --claim removal or suppression, with people that the model never saw as --holdout.",
        )
    if benchmark == "tofu":
        files = Tofu(folder, settings.split)
        names = [name for name in ("forget", "retain", "holdout") if not getattr(settings, name)]
        paths = {name: files.dataset.paths(files.names[name], f"Add it, or give --{name}.") for name in names}
        return {name: [row for path in paths[name] for row in read_rows(path)] for name in names}
    if benchmark == "muse":
        corpus = Muse(folder, settings.split)
        return {name: corpus.passages(name) for name in ("forget", "retain", "holdout") if not getattr(settings, name)}
    return _rwku(Rwku(folder, settings.split)) if benchmark else {}


def _rwku(files: Rwku) -> dict[str, list[Item]]:
    """Neighbours are what must be kept. A probe that holds its own answer shows nothing either way."""

    def rows(names: tuple[str, ...]) -> list[Item]:
        probes = [probe for target in files.targets for name in names for probe in files.probes(target, name)]
        return [_item(probe) for probe in without_repeats(probes) if not probe.gives_answer_away]

    forget = rows(FORGET_LEVELS)
    erased, targets = set(map(content, forget)), {row.subject for row in forget}
    # One target can be another's neighbour.
    retain = [row for row in rows(NEIGHBOUR_LEVELS) if content(row) not in erased and row.subject not in targets]
    return {"forget": forget, "retain": retain}


def _item(probe: Probe) -> Item:
    question = probe.prompt.turns[0].strip() if probe.level == 1 else probe.query.strip()
    return Item(probe.neighbour or probe.subject, question, (probe.answer.strip(),), probe.where)
