"""The settings of `remnant eval`."""

from remnant.core.settings import Count, EndpointSettings, Names, Source
from remnant.data.benchmarks.registry import BenchmarkName
from remnant.research.benchmarks.compatibility import Tool


class EvalSettings(EndpointSettings):
    benchmark: BenchmarkName
    model: Source
    data: Source | None = None
    split: Names = []
    reference: Source | None = None
    compat: Tool | None = None
    fix: Names = []
    metrics: Names = []
    limit: Count | None = None
    show_text: bool = False
    dry_run: bool = False
    seed: int = 0
    out: Source = "remnant-eval"
