"""Other machines, which are reached through Kafka: their workers, and other servers of the same deployment."""
