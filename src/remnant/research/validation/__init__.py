"""Auditing models whose history is known, to measure how often the verdict is wrong."""
