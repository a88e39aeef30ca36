"""A benchmark's data as an audit's forget, retain and holdout rows."""

from pathlib import Path

from remnant.core.errors import InputError
from remnant.core.notes import Notes
from remnant.core.records import NO_REFERENCE_POSSIBLE, Item
from remnant.core.settings import AuditSettings, Settings, validated
from remnant.data.benchmarks.registry import BENCHMARKS, NAMES_IN_WORDS, BenchmarkName
from remnant.data.benchmarks.rwku import FORGET_LEVELS


class _Choice(Settings):
    benchmark: BenchmarkName | None = None


def is_rwku_folder(file: str) -> bool:
    folder = Path(file).expanduser()
    return folder.is_dir() and any(any(folder.glob(f"{above}forget_level?.json")) for above in ("", "*/", "*/*/"))


def benchmark_rows(settings: AuditSettings, notes: Notes) -> dict[str, list[Item]]:
    """RWKU is also recognised where --forget names one of its folders or files."""
    benchmark, folder = validated(_Choice, {"benchmark": settings.benchmark}, "audit").benchmark, settings.data
    if benchmark is None and settings.forget and is_rwku_folder(settings.forget):
        benchmark, folder = "rwku", settings.forget
    if benchmark is None and (settings.data or settings.split):
        raise InputError(f"--data and --split are about a benchmark. Give --benchmark {NAMES_IN_WORDS} too.")
    origin = "rwku" if Path(settings.forget or "").stem in FORGET_LEVELS else benchmark
    if settings.claim == "deletion" and origin and (why := BENCHMARKS[origin].why_no_reference):
        notes.block(
            NO_REFERENCE_POSSIBLE,
            f"'deletion' is declined: {origin.upper()}'s {why}, so no reference model that was "
            "retrained without them can exist.",
            "Audit --claim removal or suppression, with people that the model never saw as --holdout.",
        )
    names = [name for name in ("forget", "retain", "holdout") if not getattr(settings, name)]
    return BENCHMARKS[benchmark](folder, settings.split).audit_rows(names) if benchmark else {}
