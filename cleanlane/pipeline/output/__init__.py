"""Rendering the cleaned table from the raw one and its change log."""
