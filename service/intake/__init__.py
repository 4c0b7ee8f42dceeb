"""Intake: the steps that need a stream's batches in order. `owner.py` has the loop that takes a batch through them."""
