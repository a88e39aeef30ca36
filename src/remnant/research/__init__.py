"""The researcher's commands: benchmarks, comparisons, studies and validation, and the demo."""
