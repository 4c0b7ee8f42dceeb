"""Scores how strongly a new column's values suggest that it is a vanished column under a new name.

Numbers, times and words each have their own module. The score is called evidence, and is roughly the logarithm of a
likelihood ratio. Evidence above 0 speaks for the rename, and evidence below 0 speaks against it. The weights are
empirical. `benchmarks/renames.py` measures which renames they find, and which they get wrong.
"""
