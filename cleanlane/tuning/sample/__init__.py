"""Prepares a sample for tuning: learns the health of its sensors, and removes its own faults."""
