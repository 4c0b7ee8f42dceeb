"""Cleans parts of a finished batch again, after the labels have changed or a fault has been found."""
