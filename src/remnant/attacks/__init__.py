"""Ways of getting data back out of a model."""
