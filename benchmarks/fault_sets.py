"""Loads the data sets with real faults, through the script `real_faults.py` that comes with the data.

That script defines each set's sample, its labels and its scores.
"""

import benchmarks.cases  # noqa: F401  # it loads `repair.py`, which `real_faults.py` imports
from benchmarks.common import import_shared_script, shared_file

shared = import_shared_script("real_faults")


def read_set(name: str) -> shared.Case:
    """Return the named data set with real faults and its labels, or skip the benchmark if its data is absent."""
    shared_file(f"data/faults/{name}/raw.csv.gz")
    return shared.Case.read(name)
