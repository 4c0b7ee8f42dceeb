"""Converts what earlier releases stored into the current formats.

No other code in the library knows an older format.
"""
