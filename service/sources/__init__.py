"""The sources of batches: HTTP requests, Kafka topics, and replays of dead letters.

The intake turns raw batches into jobs. It gets them from an `Input`, which is a stream's journal of HTTP batches or
some partitions of its Kafka topic. Each input has one thread that owns it.
"""
