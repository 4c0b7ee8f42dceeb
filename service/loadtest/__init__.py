"""Putting load on a service, and reading back what it did: for `send`, `validate`, the demo and the benchmarks."""
