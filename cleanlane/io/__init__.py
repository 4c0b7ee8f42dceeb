"""Turns bytes into tables and tables into bytes, with a codec for each format.

This package does not know what a column means. That is the job of `cleanlane.schema`.
"""
