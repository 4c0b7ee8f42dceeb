"""Communication through Kafka with workers on other machines, and with other servers of the same deployment."""
