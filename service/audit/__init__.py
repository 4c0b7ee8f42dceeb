"""Accounting for results: explaining a retained one, and comparing two tunings."""
