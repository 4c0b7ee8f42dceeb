"""Manages the data folder of a `serve`: its SQLite files, the journal of HTTP batches, and the log of results."""
