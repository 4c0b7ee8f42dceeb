"""Tuning pipelines for a model: the score of an estimator takes the place of planted faults."""
