"""Training and unlearning for image classifiers."""
