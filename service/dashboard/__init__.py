"""The dashboard: what it remembers, what it works out, and its page."""
