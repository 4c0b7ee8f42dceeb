"""Each lane's time for a 500-row batch, beside the Hampel baseline: python -m benchmarks.lanes [CASE ...]

Both get a DataFrame and give one back, in one process. A lane has a feed, so its time includes that of health.
Health's own time is also set against that of the fast lane alone, each for a batch that has been read.
"""

import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from timeit import timeit

import pandas as pd
from threadpoolctl import threadpool_limits

import cleanlane
from benchmarks.cases import chosen_cases, repair
from benchmarks.common import BATCH_ROWS, spread
from cleanlane.health.monitor import Monitor
from cleanlane.io.pandas_table import FrameTable
from cleanlane.pipeline.cleaning import clean_batch
from cleanlane.sequencer import Sequencer
from cleanlane.workspace.folder import open_workspace

ROUNDS = 7
BATCHES = 6
MAX_KEYS = 100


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


def health_over_fast(workspace: Path, batches: Sequence[pd.DataFrame]) -> list[float]:
    """Health's time over the fast lane's, for each round after a first that warms up."""
    stream = open_workspace(workspace).stream()
    assert stream.health is not None
    schema = stream.schema
    ratios = []
    tables = [FrameTable(batch) for batch in batches]
    for _ in range(ROUNDS + 1):
        monitor = Monitor(stream.health, MAX_KEYS)
        sequencer = Sequencer()
        health = fast = 0.0
        for table in tables:
            readings = schema.read(table)
            context = sequencer.advance(stream, readings, schema)
            health += timeit(partial(monitor.advance, readings, schema), number=1)
            fast += timeit(partial(clean_batch, stream.lane("fast"), table, readings, schema, context), number=1)
        ratios.append(health / fast)
    return ratios[1:]


def main() -> None:
    """Alternate them, so that all meet the same machine."""
    for case in chosen_cases():
        with case.workspace() as workspace, threadpool_limits(1):
            cleaner = cleanlane.load(workspace)
            batches = [case.dirty[BATCH_ROWS * n : BATCH_ROWS * (n + 1)] for n in range(BATCHES)]
            ways = {"hampel": hampel} | {lane: partial(cleaner.feed().clean, lane=lane) for lane in repair.LANES}
            times = [{name: seconds(way, batches) for name, way in ways.items()} for _ in range(ROUNDS + 1)]
            rounds = pd.DataFrame(times[1:])  # the first warms up
            health = health_over_fast(workspace, batches)
        ratios = (f"{lane} {spread((rounds[lane] / rounds.hampel).tolist())}" for lane in repair.LANES)
        print(f"{case.name:13} Hampel {1000 * rounds.hampel.median():.2f} ms; over that:", *ratios)
        print(f"{'':13} health over fast: {spread(health)}", flush=True)


if __name__ == "__main__":
    main()
