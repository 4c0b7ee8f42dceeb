"""Tunes cleaning pipelines for a predictive model, by the model's score in place of planted faults."""
