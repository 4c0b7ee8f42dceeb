"""The solver for p*, online estimates, and the router. Nothing here reads a clock or does I/O."""
