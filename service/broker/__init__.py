"""The service's access to Kafka: its clients, the names of its topics, and what its internal topics hold."""
