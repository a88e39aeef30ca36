"""Files in; rows, facts, details and decoys out."""
