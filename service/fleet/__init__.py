"""Tracks the state of every sensor in a running service: which are broken or silent, and since when."""
