"""Builds the change log of a batch, and renders the log for users."""
