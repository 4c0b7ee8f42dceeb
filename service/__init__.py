"""The `cleanlane` command line, and the service that cleans batches as they arrive.

The service adds the intake, the workers, the HTTP and Kafka transports, and the metrics to the `cleanlane` library.
"""
