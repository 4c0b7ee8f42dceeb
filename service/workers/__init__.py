"""The worker processes that clean batches, and the code in their parent that supervises them.

The parent keeps the workers running, and tracks which worker has which job.
"""
