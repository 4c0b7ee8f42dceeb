"""The user's database: its tables of readings and episodes, and the connections to SQLite and PostgreSQL."""
