"""Sends test traffic to a running service, and reads back what the service did with that traffic.

The commands `send`, `validate` and `demo` use this package, and so do the benchmarks.
"""
