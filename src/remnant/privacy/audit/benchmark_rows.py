"""A benchmark's data as an audit's forget, retain and holdout rows."""

from pathlib import Path

from remnant.core.errors import InputError
from remnant.core.messages import as_ours, say
from remnant.core.notes import Notes
from remnant.core.objects import Rows
from remnant.core.records import NO_REFERENCE_POSSIBLE, Item
from remnant.data.benchmarks.registry import BENCHMARKS, NAMES_IN_WORDS, BenchmarkName
from remnant.data.benchmarks.rwku import FORGET_LEVELS
from remnant.settings.base import Settings, validated
from remnant.settings.privacy import AuditSettings


class _Choice(Settings):
    benchmark: BenchmarkName | None = None


def is_rwku_folder(rows: Rows) -> bool:
    return isinstance(rows, Path) and any(any(rows.glob(f"{above}forget_level?.json")) for above in ("", "*/", "*/*/"))


def benchmark_rows(settings: AuditSettings, notes: Notes) -> dict[str, list[Item]]:
    """RWKU is also recognised where --forget names one of its folders or files."""
    benchmark, folder = validated(_Choice, {"benchmark": settings.benchmark}, "audit").benchmark, settings.data
    if benchmark is None and settings.forget and is_rwku_folder(settings.forget):
        benchmark, folder = "rwku", str(settings.forget)
    if benchmark is None and (settings.data or settings.split):
        raise InputError(
            "--benchmark-folder and --split are about a benchmark. Give --benchmark {} too.", NAMES_IN_WORDS
        )
    origin = "rwku" if Path(str(settings.forget)).stem in FORGET_LEVELS else benchmark
    if settings.claim == "deletion" and origin and (why := BENCHMARKS[origin].why_no_reference):
        notes.block(
            NO_REFERENCE_POSSIBLE,
            say(
                "'deletion' is declined: {}'s {}, so no reference model that was retrained without them can exist.",
                as_ours(origin.upper()),
                as_ours(why),
            ),
            "Audit --claim removal or suppression, with people that the model never saw as --holdout.",
        )
    names = [name for name in ("forget", "retain", "holdout") if not getattr(settings, name)]
    return BENCHMARKS[benchmark](folder, settings.split).audit_rows(names) if benchmark else {}
