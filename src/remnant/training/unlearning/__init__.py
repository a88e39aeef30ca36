"""Unlearning methods, and calibration that puts them on an equal footing."""
