"""Cleaning parts of a finished batch again, after the labels have changed."""
