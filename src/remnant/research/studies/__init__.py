"""Studies: methods by training seeds by unlearning seeds, for language models and image classifiers."""
