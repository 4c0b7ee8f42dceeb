"""Follows changes in a stream's columns, and sorts the rows of a mixed input by kind of device.

The package detects added, deleted and renamed columns, and decides what each change means for each cleaning step. It
keeps a version for each set of column names.
"""
