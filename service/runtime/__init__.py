"""Putting a service together, and taking it apart."""
