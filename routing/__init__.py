"""Decides which worker cleans each batch, by trading response time against cleaning quality.

The package holds the solver for p* (the routing probabilities with the lowest cost), the running estimates that feed
the solver, and the router. No code in this package reads a clock or does I/O.
"""
