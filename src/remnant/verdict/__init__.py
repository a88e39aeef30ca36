"""Evidence in, verdict out. docs/verdict.md explains each test."""

from remnant.verdict.decide import decide

__all__ = ["decide"]
