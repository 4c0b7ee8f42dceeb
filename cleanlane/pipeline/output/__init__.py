"""Renders the cleaned table from the raw table and its change log."""
