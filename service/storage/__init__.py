"""The data folder: its databases, the journal of HTTP batches, and the log of results."""
