"""Searching for pipelines, by the method of SAGA (Siddiqi, Kern and Boehm)."""
