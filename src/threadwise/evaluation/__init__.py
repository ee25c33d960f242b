"""Measures rankers and classifiers by their output, without knowing any model."""
