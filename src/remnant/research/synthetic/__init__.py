"""Fictional people, tiny models and impostors, for the demo, validation and the tests."""
