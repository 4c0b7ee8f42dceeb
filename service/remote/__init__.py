"""Communication through Kafka with workers on other machines, and with the deployment's other `serve` processes."""
