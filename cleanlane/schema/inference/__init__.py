"""Finding a stream's schema in its sample."""
