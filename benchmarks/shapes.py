"""Real data melted into long tables, and with half of its rows removed: python -m benchmarks.shapes [BUDGET]

The river is scored as `real_faults.py` does, and the two Beijing stations as `repair.py` does.
A long table is tuned with no options. The times are of `cleanlane clean`, on the same values.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.cases import repair
from benchmarks.fault_sets import read_set, shared


class Cleaned(NamedTuple):
    """One lane's result, as a wide table."""

    lane: str
    values: pd.DataFrame
    doubted: pd.DataFrame
    seconds: float


def melted(table: pd.DataFrame, key: str) -> pd.DataFrame:
    """One row for each value, in the order of the wide table's cells."""
    long = table.melt(["time", key], var_name="parameter", ignore_index=False)
    return long.sort_index(kind="stable")


def cleaned(sample: pd.DataFrame, table: pd.DataFrame, key: str, budget: float, *, is_long: bool) -> Iterator[Cleaned]:
    """Tune on the sample, and clean the table on each lane."""
    columns = table.columns.drop(["time", key])
    with tempfile.TemporaryDirectory() as scratch:
        given, out, log, workspace = (Path(scratch, name) for name in ("in.csv", "out.csv", "log.csv", "workspace"))
        (melted(sample, key) if is_long else sample).to_csv(given, index=False)
        repair.cleanlane(
            "tune", given, "--out", workspace, "--no-flags", "--budget", budget, f"--missing={shared.CODE}"
        )
        (melted(table, key) if is_long else table).to_csv(given, index=False)
        for lane in repair.LANES:
            started = time.perf_counter()
            repair.cleanlane("clean", given, "--using", workspace, "--lane", lane, "--out", out, "--changes", log)
            seconds = time.perf_counter() - started
            changes = pd.read_csv(log, low_memory=False).dropna(subset="column")
            doubted = np.zeros((len(table), len(columns)), dtype=bool)
            if is_long:
                values = pd.read_csv(out).value.to_numpy().reshape(doubted.shape)
                doubted.put(changes.row.to_numpy(int), True)
            else:
                values = pd.read_csv(out)[columns].to_numpy()
                doubted[changes.row.to_numpy(int), columns.get_indexer(changes.column)] = True
            yield Cleaned(lane, pd.DataFrame(values, columns=columns), pd.DataFrame(doubted, columns=columns), seconds)


def half_of(rows: int) -> np.ndarray:
    """Which rows are kept."""
    return np.random.default_rng(0).random(rows) < 0.5


def river(budget: float) -> None:
    """Faults that really happened."""
    whole = read_set("river")
    kept = half_of(len(whole.text))
    half = shared.Case(whole.text[kept].reset_index(drop=True), whole.labels[kept].reset_index(drop=True))
    for shape, case in (("wide", whole), ("long", whole), ("half", half)):
        for result in cleaned(case.text[case.in_sample], case.text, "key", budget, is_long=shape == "long"):
            scores = shared.score(case, result.doubted, result.values)
            print(f"river    {shape} {result.lane:9} {shared.line(scores)}  {result.seconds:.1f} s", flush=True)


def beijing(budget: float) -> None:
    """Planted faults. With half of the rows removed, they are planted in the rows that are left."""
    whole = repair.two_stations()
    for shape, table in (("wide", whole), ("long", whole), ("half", whole[half_of(len(whole))])):
        sample, truth = repair.split(table)
        sigma = repair.values(sample).std().to_numpy()
        rng = np.random.default_rng(0)
        dirty = repair.per_sensor(truth, partial(repair.plant, sigma=sigma, kinds=repair.STANDARD, rng=rng))
        for result in cleaned(sample, dirty, "station", budget, is_long=shape == "long"):
            left, changed = repair.score(result.values, dirty, truth, sigma)
            print(
                f"Beijing  {shape} {result.lane:9} F {left:.3f}  changed {changed:.3%}  {result.seconds:.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    seconds = float(sys.argv[1]) if len(sys.argv) > 1 else 60
    river(seconds)
    beijing(seconds)
