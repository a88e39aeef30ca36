"""Image classifiers: their models, training, unlearning methods and attacks."""
