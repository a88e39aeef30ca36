"""What a model holds, and about whom."""
