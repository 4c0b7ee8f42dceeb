"""The sets of `real_faults.py`, which comes with the data: their samples, their labels and their scores."""

import benchmarks.cases  # noqa: F401  # it loads `repair.py`, which `real_faults.py` imports
from benchmarks.common import import_shared_script, shared_file

shared = import_shared_script("real_faults")


def read_set(name: str) -> shared.Case:
    """One set. The benchmark is skipped if its data is absent."""
    shared_file(f"data/faults/{name}/raw.csv.gz")
    return shared.Case.read(name)
