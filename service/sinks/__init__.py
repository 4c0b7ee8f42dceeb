"""Where results go: into the log of results, and from there to clients and topics. `delivery.py` has the order."""
