"""The synthetic fleet of `cleanlane demo` and `cleanlane sample`."""
