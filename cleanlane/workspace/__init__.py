"""The workspace folder: `cleanlane.toml`, which people edit, and fitted state, which is plain data."""
