"""Commands that run several models through unlearning, calibration, benchmarks or audits, and compare them."""
