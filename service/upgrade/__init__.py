"""Finishing what an earlier release has left behind. This runs once, before the service takes in any batch."""
