"""This package turns bytes into tables and tables into bytes. It does not know what a column means."""
