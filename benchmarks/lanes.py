"""Each lane's time for a 500-row batch, beside the Hampel baseline: python -m benchmarks.lanes [CASE ...]

Both get a DataFrame and give one back, in one process.
"""

import sys
import time
from collections.abc import Callable, Sequence
from functools import partial

import pandas as pd
from threadpoolctl import threadpool_limits

import cleanlane
from benchmarks.cases import Case, repair
from benchmarks.common import spread

ROUNDS, BATCHES = 7, 6


def seconds(clean: Callable[[pd.DataFrame], object], batches: Sequence[pd.DataFrame]) -> float:
    """The mean time for a batch."""
    started = time.perf_counter()
    for batch in batches:
        clean(batch)
    return (time.perf_counter() - started) / len(batches)


def hampel(batch: pd.DataFrame) -> object:
    """The baseline alone, without putting its numbers back in the table."""
    sensors = [rows for _, rows in batch.groupby("station")] if "station" in batch else [batch]
    return [repair.hampel(repair.values(rows)) for rows in sensors]


def main() -> None:
    """Alternate them, so that all meet the same machine."""
    for case in map(Case.named, sys.argv[1:] or repair.CASES):
        with case.workspace() as workspace, threadpool_limits(1):
            cleaner, batches = cleanlane.load(workspace), [case.dirty[500 * n : 500 * (n + 1)] for n in range(BATCHES)]
            ways = {"hampel": hampel} | {lane: partial(cleaner.clean, lane=lane) for lane in repair.LANES}
            rounds = pd.DataFrame(
                [{name: seconds(way, batches) for name, way in ways.items()} for _ in range(ROUNDS + 1)]
            )[1:]
        ratios = (f"{lane} {spread((rounds[lane] / rounds.hampel).tolist())}" for lane in repair.LANES)
        print(f"{case.name:13} Hampel {1000 * rounds.hampel.median():.2f} ms; over that:", *ratios, flush=True)


if __name__ == "__main__":
    main()
