"""Accounts for results: explains why a retained batch was changed, and compares two tunings or lanes."""
