"""Evidence in, verdict out. docs/verdict.md explains the rule."""

from remnant.verdict.decide import decide

__all__ = ["decide"]
