"""Measures the processor time of each parser's fast path, as a share of the general path's time on the same input.

Run it with `python -m benchmarks.parsers`.

The input is synthetic. A fast path whose ratio comes near 1 should be deleted.
"""

import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from dateutil import parser as dateutil_parser

from cleanlane.io.arrow_table import ColumnTable
from cleanlane.io.cells.instants import parse_clock, parse_instant
from cleanlane.io.cells.numbers import read_together
from cleanlane.io.cells.times import TimeFormat
from cleanlane.io.csv.delimited import read_general, read_plain, read_regular, write_delimited
from cleanlane.io.csv.header_search import layout_of
from cleanlane.io.json import strict_json
from cleanlane.io.limits import DEFAULT_LIMITS
from cleanlane.io.table import Patch, as_text

BATCH_ROWS = 500  # the default of `tune --batch-rows`
LARGE_ROWS = 20_000
NUMBERS = [f"value_{number}" for number in range(10)]
ROUNDS = 5
SECONDS_A_ROUND = 0.05


class Case(NamedTuple):
    """A named pair of functions that parse the same input: one by a fast path, and one by a more general path."""

    name: str
    fast: Callable[[], object]
    general: Callable[[], object]


def readings(rows: int) -> pd.DataFrame:
    """Return `rows` synthetic readings, each with a time, a sensor's name and ten random numbers."""
    frame = pd.DataFrame(np.random.default_rng(0).normal(50, 20, (rows, len(NUMBERS))).round(1), columns=NUMBERS)
    frame.insert(0, "sensor", "station-1")
    frame.insert(0, "time", pd.date_range("2024-01-01", periods=rows, freq="61s").strftime("%Y-%m-%dT%H:%M:%S"))
    return frame


def csv_cases() -> Iterator[Case]:
    """Yield the pairs of CSV readers to compare, on a 500-row batch and on a large table.

    A `PlainTable` splits its cells only on demand, so timing the read alone would flatter it. The batch is therefore
    also parsed as numbers, repaired and written.
    """
    batch = readings(BATCH_ROWS).to_csv(index=False).encode()
    large = readings(LARGE_ROWS).to_csv(index=False).encode()
    layout = layout_of(batch, ())
    patches = {name: Patch(np.array([5, 50]), np.array([1.5, 2.5])) for name in NUMBERS[:3]}

    def round_trip(read: Callable[..., ColumnTable | None]) -> bytes:
        table = read(batch, layout, DEFAULT_LIMITS)
        assert table is not None
        read_together(table, NUMBERS, None)
        return write_delimited(table.patched(patches))

    plain = partial(round_trip, read_plain)
    arrow = partial(round_trip, read_regular)
    general = partial(round_trip, read_general)
    assert plain() == arrow() == general()
    yield Case("CSV batch, in and out: PlainTable / csv module", plain, general)
    yield Case("CSV batch, in and out: PlainTable / Arrow", plain, arrow)
    yield Case("CSV batch, in and out: Arrow / csv module", arrow, general)
    yield Case(
        f"CSV of {LARGE_ROWS:,} rows: Arrow / csv module",
        fast=lambda: read_regular(large, layout, DEFAULT_LIMITS),
        general=lambda: read_general(large, layout, DEFAULT_LIMITS),
    )


def json_cases() -> Iterator[Case]:
    """Yield the comparisons of orjson with Python's `json` module, on a whole batch and on a single reading."""
    records = readings(BATCH_ROWS).to_dict(orient="records")
    for name, content in (("batch", records), ("reading", records[0])):
        body = strict_json.dumps(content)
        yield Case(
            f"JSON {name}: orjson / json module",
            fast=partial(strict_json.loads, body),
            general=partial(strict_json.standard_loads, body),
        )


def time_cases() -> Iterator[Case]:
    """Yield the comparisons of fast and general parsers for ISO 8601 times, epoch numbers and a time of day.

    The cell-by-cell parser's cache is cleared before each call, so that it has seen none of the batch's times before.
    """
    format = TimeFormat(("time",))
    iso = pa.array(readings(BATCH_ROWS).time.tolist())
    epoch = pa.array(1_704_067_200 + 61 * np.arange(BATCH_ROWS))

    def cell_by_cell(cells: pa.Array) -> object:
        parse_instant.cache_clear()
        return format.read_cell_by_cell(as_text(cells))

    for name, cells in (("ISO 8601: Arrow", iso), ("Epoch numbers: NumPy", epoch)):
        yield Case(
            f"{name} / cell by cell",
            fast=partial(format.read, ColumnTable({"time": cells})),
            general=partial(cell_by_cell, cells),
        )
    clock = "6:30:15 PM"
    yield Case("Time of day: pattern / dateutil", partial(parse_clock, clock), partial(dateutil_parser.parse, clock))


def cpu_seconds(work: Callable[[], object]) -> float:
    """Return the processor seconds that one call of `work` takes, in the fastest of five rounds."""
    timer = timeit.Timer(work, timer=time.process_time)
    timer.timeit(1)  # a first call, so that imports are not timed
    calls = max(1, int(SECONDS_A_ROUND / max(timer.timeit(1), 1e-6)))
    return min(timer.repeat(ROUNDS, calls)) / calls


if __name__ == "__main__":
    for case in (*csv_cases(), *json_cases(), *time_cases()):
        fast = cpu_seconds(case.fast)
        general = cpu_seconds(case.general)
        print(f"{case.name:<50} {fast / general:5.2f}   ({fast * 1e6:,.1f} of {general * 1e6:,.1f} µs)")
