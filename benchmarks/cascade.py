"""Compares the quality and the time of the `cascade` lane with those of the `fast` and `thorough` lanes.

Run it with `python -m benchmarks.cascade [CASE ...]`.

F, the share of the planted error that a lane leaves, is measured on the whole file, as in `repair.py`. The cascade's
time is divided by that of `thorough`, both for the whole file and for 500-row batches of it.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import cleanlane
from benchmarks.cases import Case, chosen_cases, repair
from benchmarks.common import BATCH_ROWS, spread

LANES = ("fast", "cascade", "thorough")
ROUNDS = 3
BATCHES = 16


def seconds(clean: Callable[[pd.DataFrame], object], batches: Sequence[pd.DataFrame]) -> float:
    """Call `clean` on each of the batches, and return the mean time for one batch, in seconds."""
    started = time.perf_counter()
    for batch in batches:
        clean(batch)
    return (time.perf_counter() - started) / len(batches)


def with_fewer_faults(case: Case) -> Case:
    """Return a copy of the case that keeps only a random tenth of its planted faults.

    Each fault is kept whole or removed whole.
    """
    dirty, true = (repair.values(table) for table in (case.dirty, case.truth))
    rng = np.random.default_rng(1)
    keys = case.truth.get("station", np.zeros(len(true)))
    for name in true:
        is_faulty = (dirty[name] != true[name]) & true[name].notna()
        starts_fault = is_faulty & ~is_faulty.groupby(keys).shift(fill_value=False)
        fault_number = starts_fault.groupby(keys).cumsum()
        is_kept = rng.random(fault_number.max() + 1) < 0.1
        dirty[name] = dirty[name].where(is_kept[fault_number], true[name])
    return replace(case, dirty=case.dirty.assign(**dirty))


def measure(cleaner: cleanlane.Cleaner, case: Case) -> str:
    """Return a line of text that compares the cascade with the other two lanes on one case.

    The line gives each lane's F (the share of the planted error that is left), and the share of the gain from `fast` to
    `thorough` that the cascade achieves. It then gives the cascade's time divided by that of `thorough`.
    """
    fast, cascade, thorough = (case.failure(cleaner.clean(case.dirty, lane).rows) for lane in LANES)
    starts = np.linspace(0, len(case.dirty) - BATCH_ROWS, BATCHES).astype(int)
    batches = [case.dirty[start : start + BATCH_ROWS] for start in starts]

    def times(parts: list[pd.DataFrame]) -> str:
        ratios = []
        for _ in range(ROUNDS):
            cascade_seconds = seconds(partial(cleaner.clean, lane="cascade"), parts)
            thorough_seconds = seconds(partial(cleaner.clean, lane="thorough"), parts)
            ratios.append(cascade_seconds / thorough_seconds)
        return spread(ratios)

    gain = (fast - cascade) / (fast - thorough)
    quality = f"F {fast:.3f} {cascade:.3f} {thorough:.3f}, gain {gain:.0%}"
    return f"{quality}, time {times([case.dirty])}, by batch {times(batches)}"


def main() -> None:
    """Print the cascade's figures for each chosen case, with the usual 5% of faulty cells and with 0.5%."""
    for case in chosen_cases():
        with case.workspace() as workspace, threadpool_limits(1):
            cleaner = cleanlane.load(workspace)
            usual = measure(cleaner, case)
            fewer = measure(cleaner, with_fewer_faults(case))
            print(f"{case.name:13} 5%: {usual}; 0.5%: {fewer}", flush=True)


if __name__ == "__main__":
    main()
