"""Taking requested people out of training data: deciding each record's decision, and writing the sets."""
