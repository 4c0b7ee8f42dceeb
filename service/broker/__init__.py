"""Kafka itself: clients, the names of topics, and fitted lanes on a topic."""
