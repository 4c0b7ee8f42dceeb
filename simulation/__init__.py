"""SimPy simulations of the router and its workers, and tools that compare a live run with the models."""
