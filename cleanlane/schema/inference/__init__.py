"""Infers a stream's schema from a sample of its rows."""
