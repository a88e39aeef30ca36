"""Choosing a judge, and running it over a file."""
