"""Tunes cleaning pipelines on a sample, with the search method of SAGA (Siddiqi, Kern and Boehm)."""
