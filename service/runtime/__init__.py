"""Assembles a running service from its parts, runs its periodic upkeep, and shuts it down."""
