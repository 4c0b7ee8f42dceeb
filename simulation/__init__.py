"""SimPy models of the system, and their comparison with a live run."""
