"""Runs the router inside the service: picks each batch's worker, and keeps the routing plan up to date."""
