"""The table of benchmarks. Settings, audits, reports and `remnant eval` all look a name up here.

To add one, write its `Benchmark` in this folder and give it a line below, and one in `SPLITS` in settings/shared.py.
That is enough to audit on its data. For `remnant eval`, also write its `SUITE` in research/benchmarks/NAME.py: metrics
run models, which this package may not.
"""

from typing import Literal, TypeAlias

from remnant.data.benchmarks.lume import Lume
from remnant.data.benchmarks.muse import Muse
from remnant.data.benchmarks.rwku import Rwku
from remnant.data.benchmarks.source import Benchmark
from remnant.data.benchmarks.tofu import Tofu

BENCHMARKS: dict[str, type[Benchmark]] = {
    "tofu": Tofu,
    "rwku": Rwku,
    "muse": Muse,
    "lume": Lume,
}
BenchmarkName: TypeAlias = Literal[*BENCHMARKS]  # type: ignore[valid-type]
# As in "tofu, rwku or muse".
NAMES_IN_WORDS = " or ".join(", ".join(BENCHMARKS).rsplit(", ", 1))
