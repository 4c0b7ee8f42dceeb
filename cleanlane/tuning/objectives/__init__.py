"""Scoring a pipeline on planted or real faults."""
