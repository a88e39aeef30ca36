"""What an erasure folder remembers of the people whom it has erased. Splits, watches and the store use it too."""
