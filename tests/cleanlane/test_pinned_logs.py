"""Test that the change logs of a few real batches equal their stored copies.

This tells a refactoring, which must leave the logs as they are, from a change of behaviour. After an intended change,
write the logs again with `python -m tests.cleanlane.test_pinned_logs`, and read the diff.
"""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import cleanlane
from tests.support import ROOT

PINNED = Path(__file__).with_name("pinned_logs")
SAMPLE_ROWS = 4000
BATCH_ROWS = 300
# Each is a set of real readings, one of its sensors, and the first of the rows that are cleaned.
CASES = {"river": ("MainStreet", 8200), "estuary": (None, 9000), "gases": (None, 5000)}


def with_synthetic_faults(readings):
    """Return a copy of the readings with one fault of each kind that the rule-based steps repair.

    Each of the first four measurement columns gets a spike, a unit slip, an offset, a stuck run and a gap. Real batches
    have too few faults to exercise all the rules.
    """
    dirty = readings.copy()
    for place, name in enumerate(readings.columns.drop(["time", "key"], errors="ignore")[:4]):
        column, start = readings[name].to_numpy(float, copy=True), 40 + 130 * place
        size = 8 * np.nanstd(column)
        column[start] += size
        column[start + 20 : start + 24] *= 100
        column[start + 45 : start + 53] += size
        column[start + 70 : start + 84] = column[start + 70]
        column[start + 100 : start + 103] = np.nan
        dirty[name] = column.round(4)
    return dirty


@cache
def tuned(shared, name):
    sensor, start = CASES[name]
    readings = pd.read_csv(shared / "data/faults" / name / "raw.csv.gz", na_values=[-9999])
    if "key" in readings:
        readings = readings[readings.key == (sensor or readings.key[0])].drop(columns="key")
    cleaner = cleanlane.tune(readings[start - SAMPLE_ROWS : start], time="time", budget=0.001)
    return cleaner, with_synthetic_faults(readings[start : start + 2 * BATCH_ROWS])


def log_of(shared, name, lane):
    cleaner, readings = tuned(shared, name)
    feed = cleaner.feed()
    logs = [
        feed.clean(readings[start : start + BATCH_ROWS], lane).changes.eval(f"row = row + {start}")
        for start in (0, BATCH_ROWS)
    ]
    return pd.concat(logs, ignore_index=True)[["row", "column", "flag", "fault", "step", "new"]].astype({"new": float})


@pytest.mark.parametrize("lane", ["fast", "thorough"])
@pytest.mark.parametrize("name", CASES)
def test_the_change_log_of_real_batches_is_the_pinned_one(shared, name, lane):
    pinned = pd.read_csv(PINNED / f"{name}-{lane}.csv")
    assert (pinned.flag == "repaired").sum() > 20
    pd.testing.assert_frame_equal(log_of(shared, name, lane), pinned, check_dtype=False, rtol=2e-3)


if __name__ == "__main__":
    for name in CASES:
        for lane in ("fast", "thorough"):
            log_of(ROOT.parent / "shared", name, lane).to_csv(PINNED / f"{name}-{lane}.csv", index=False)
