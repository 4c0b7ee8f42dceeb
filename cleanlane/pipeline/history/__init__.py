"""Remembers each sensor's earlier readings from one batch to the next."""
