"""A table of people, and where training data mentions each of them."""
