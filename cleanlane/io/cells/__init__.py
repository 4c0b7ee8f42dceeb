"""Parses a table's cells as numbers, times and sensor keys."""
