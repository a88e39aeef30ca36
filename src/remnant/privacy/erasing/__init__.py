"""Carrying erasure requests through: from the training files to a statement for each, month after month."""
