"""Parses and writes JSON, and handles the Kafka Connect envelope that may wrap a JSON message."""
