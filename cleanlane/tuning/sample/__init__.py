"""Preparing the sample: the health of its sensors, and its values without their faults."""
