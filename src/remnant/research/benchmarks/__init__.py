"""TOFU, RWKU and MUSE, on the audit's encoder, scoring path and store."""
