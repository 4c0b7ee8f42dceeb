"""The tests that health runs on each reading.

Each file holds one test, and `health/judge.py` calls them in turn.

The tests work on the NumPy records of `health/records.py`, and most of them update a `STATE` record in place. Numba
inlines them into one loop. They also run as plain Python, on any objects with the same fields, as the examples show.

A time is in seconds, or is a row number if the stream has no times. A sensor's *level* is its median, and its *scale*
is its standard deviation without outliers.
"""
