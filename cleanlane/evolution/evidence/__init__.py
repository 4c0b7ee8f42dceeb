"""How strongly a new column's values speak for its being one that has gone: one file for each kind of column.

Evidence is the logarithm of a likelihood ratio, roughly: above 0 it speaks for, and below 0 against.
The weights are empirical. `benchmarks/renames.py` measures what they find, and what they get wrong.
"""
