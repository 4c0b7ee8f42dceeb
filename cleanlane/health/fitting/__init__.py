"""Learns the limits of health's tests from a sample that has no labels and may contain faults."""
