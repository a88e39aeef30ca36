"""Benchmarks, and lm-evaluation-harness's tasks, on the audit's encoder, scoring path and store."""
