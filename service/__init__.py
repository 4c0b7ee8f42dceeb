"""The command line and the running service: intake, workers, transports, the HTTP API and metrics."""
