"""Parsing JSON, and the envelopes that it comes in."""
