"""Benchmarks of cleanlane's speed, memory, cleaning quality and behaviour as a live service.

Run each one from the root of the checkout, with `python -m benchmarks.NAME`.
"""
