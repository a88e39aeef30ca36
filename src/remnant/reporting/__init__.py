"""Results in, something to read out. Nothing here needs a model."""
