"""Implements `serve --learn`, which tunes streams in the background on the readings that the service retains."""
