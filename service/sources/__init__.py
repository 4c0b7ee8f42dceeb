"""Where batches come from: HTTP requests, Kafka topics, and replays of dead letters.

Each source is an `Input` of `intake/offers.py`, and has a thread that owns it.
"""
