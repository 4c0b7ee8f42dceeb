"""The sets of `real_faults.py`, which comes with the data: their samples, their labels and their scores."""

import importlib.util
import sys

from benchmarks.cases import repair
from benchmarks.common import shared_file

sys.modules["repair"] = repair  # the script imports it by that name
_spec = importlib.util.spec_from_file_location("real_faults", shared_file("bench/real_faults.py"))
assert _spec is not None and _spec.loader is not None
shared = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(shared)


def read_set(name: str) -> shared.Case:
    """One set. The benchmark is skipped if its data is absent."""
    shared_file(f"data/faults/{name}/raw.csv.gz")
    return shared.Case.read(name)
