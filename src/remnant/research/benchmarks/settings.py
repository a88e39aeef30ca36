"""The settings of `remnant eval`."""

from typing import Literal

from remnant.core.settings import Count, EndpointSettings, Names, Source, TaskSettings
from remnant.data.benchmarks.registry import BenchmarkName
from remnant.research.benchmarks.compatibility import Tool


class _RunSettings(EndpointSettings):
    model: Source
    limit: Count | None = None
    dry_run: bool = False
    seed: int = 0
    out: Source = "remnant-eval"


class EvalSettings(_RunSettings):
    benchmark: BenchmarkName
    data: Source | None = None
    split: Names = []
    reference: Source | None = None
    compat: Tool | None = None
    fix: Names = []
    metrics: Names = []
    show_text: bool = False


class HarnessSettings(_RunSettings, TaskSettings):
    benchmark: Literal["lm-eval"]
