"""The cascade between fast and thorough: python -m benchmarks.cascade [CASE ...]

F is of the whole file, as in `repair.py`. Times are over thorough's, for that file and for 500-row batches of it.
"""

import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import cleanlane
from benchmarks.cases import Case, repair
from benchmarks.common import spread
from benchmarks.lanes import seconds

LANES, ROUNDS, BATCHES = ("fast", "cascade", "thorough"), 3, 16


def with_fewer_faults(case: Case) -> Case:
    """With a tenth of its faults, each whole."""
    dirty, true = (repair.values(table) for table in (case.dirty, case.truth))
    rng, keys = np.random.default_rng(1), case.truth.get("station", np.zeros(len(true)))
    for name in true:
        is_faulty = (dirty[name] != true[name]) & true[name].notna()
        fault = (is_faulty & ~is_faulty.groupby(keys).shift(fill_value=False)).groupby(keys).cumsum()
        dirty[name] = dirty[name].where(rng.random(fault.max() + 1)[fault] < 0.1, true[name])
    return replace(case, dirty=case.dirty.assign(**dirty))


def measure(cleaner: cleanlane.Cleaner, case: Case) -> str:
    """The share of the gain, and the time over thorough's."""
    fast, cascade, thorough = (case.failure(cleaner.clean(case.dirty, lane).rows) for lane in LANES)
    batches = [case.dirty[start : start + 500] for start in np.linspace(0, len(case.dirty) - 500, BATCHES).astype(int)]

    def times(parts: list[pd.DataFrame]) -> str:
        both = [[seconds(partial(cleaner.clean, lane=lane), parts) for lane in LANES[1:]] for _ in range(ROUNDS)]
        return spread([one / other for one, other in both])

    gain = (fast - cascade) / (fast - thorough)
    quality = f"F {fast:.3f} {cascade:.3f} {thorough:.3f}, gain {gain:.0%}"
    return f"{quality}, time {times([case.dirty])}, by batch {times(batches)}"


def main() -> None:
    """Each case at both densities."""
    for case in map(Case.named, sys.argv[1:] or repair.CASES):
        with case.workspace() as workspace, threadpool_limits(1):
            cleaner = cleanlane.load(workspace)
            print(
                f"{case.name:13} 5%: {measure(cleaner, case)}; 0.5%: {measure(cleaner, with_fewer_faults(case))}",
                flush=True,
            )


if __name__ == "__main__":
    main()
