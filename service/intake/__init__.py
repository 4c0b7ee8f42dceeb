"""The intake, which does the steps that need an input's batches in order, and turns each batch into a job.

`owner.py` has the loop that takes a batch through these steps.
"""
