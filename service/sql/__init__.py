"""Writes cleaned readings and episodes into the user's database, which is SQLite or PostgreSQL."""
