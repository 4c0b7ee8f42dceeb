"""Sensor health: lasting faults, judged reading by reading from a small state for each sensor and column."""
