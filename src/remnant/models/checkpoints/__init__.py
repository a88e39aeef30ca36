"""A model's files: finding them, checking them and naming them by content. No weights are loaded here."""

TRAINING_RECORD_FILE = "remnant-training.json"
