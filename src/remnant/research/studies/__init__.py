"""Studies, and the commands that are studies of one kind: compare, sweep and robustness."""
