"""Evidence in, verdict out. docs/verdict.md explains the rule."""
