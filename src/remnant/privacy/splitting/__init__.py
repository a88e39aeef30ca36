"""Taking requested people out of training data: deciding each record's fate, and writing the sets."""
