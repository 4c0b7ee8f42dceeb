"""Reads and writes the workspace folder, which holds settings, tunings, schema versions and labels.

The settings are in `cleanlane.toml`, which people edit. The fitted state is stored as plain data.
"""
