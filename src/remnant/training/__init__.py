"""The one training loop, and the command built on it."""
