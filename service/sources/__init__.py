"""The sources of batches: HTTP requests, Kafka topics, and replays of dead letters.

Batches reach the intake through an `Input`, as `intake/offers.py` defines it. Each input has one thread that owns it.
"""
