"""Reads users' labels, and finds the cells of a batch that they cover.

A label is a user's verdict on a sensor and a period, or a correction for drift.
"""
