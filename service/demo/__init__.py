"""`cleanlane demo`."""
