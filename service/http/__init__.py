"""The service's HTTP API: its routes, its access control, its error responses and its server."""
