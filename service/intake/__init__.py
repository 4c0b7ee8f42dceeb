"""The intake, which is the part of `serve` that turns each incoming batch into a job for a worker.

The intake does the work that needs an input's batches in order, such as updating each sensor's health and recent
readings. `owner.py` has the loop that takes a batch through that work.
"""
