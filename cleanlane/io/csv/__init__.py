"""Reading and writing CSV and other delimited text."""
