"""Describes a stream's columns as a schema, and uses that schema to read a batch as numbers."""
