"""Applies the user's own checks, handlers and rules for repeated rows."""
