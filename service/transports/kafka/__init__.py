"""The queue in Kafka, and the topics that readings come in and go out on. Delivery is at least once."""
