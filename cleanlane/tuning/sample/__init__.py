"""Prepares a sample for tuning: learns what is normal for its sensors, and removes the faults that it came with."""
