"""The service's settings: their tables, how they are loaded and followed, and what they mean for the router."""
