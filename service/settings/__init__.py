"""Defines the service's settings, loads and reloads them, and translates them for the router."""
