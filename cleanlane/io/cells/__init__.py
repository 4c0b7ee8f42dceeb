"""Reading single cells as numbers, times and keys."""
