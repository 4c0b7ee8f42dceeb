"""Closed forms of queueing theory: pure functions of numbers, in seconds and jobs per second."""
