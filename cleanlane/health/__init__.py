"""Finds lasting sensor faults, by judging each reading from a small state kept for each sensor and column."""
