"""Lasting faults planted in real data: python -m benchmarks.lasting [CASE ...]

For each kind: the share of the cells that are off by over half a σ and get a verdict from health, the share of faults
that are found, and the median number of readings from the first such cell to the first verdict. Lanes play no part.
"""

import sys
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.cases import Case, repair
from benchmarks.lasting_kinds import KINDS, plant_lasting
from cleanlane.faults import Fault
from cleanlane.health.learning import learn_profile
from cleanlane.health.monitor import Monitor
from cleanlane.tables.frames import FrameTable
from cleanlane.tables.profile import Hints, find_schema

FAULTS = 100  # of each kind in each case, at least
FIRST_SEED = 100  # lower ones were used while the tests were designed


def measure(case: Case) -> list[dict[str, object]]:
    """One record for each fault that has a cell off by over half a σ."""
    sample = FrameTable(case.sample)
    schema = find_schema(sample, Hints("station" if "station" in case.sample else None, ["time"]))
    past, true = schema.read(sample), schema.read(FrameTable(case.truth))
    profile, sigma = learn_profile(past, schema), np.nanstd(past.values, axis=1)
    decimals = [column.decimals or 0 for column in schema.numbers]

    def verdicts(values: np.ndarray) -> np.ndarray:
        return Monitor(profile, len(true.keys)).advance(replace(true, values=values)).verdicts.fault > Fault.MISSING

    was_flagged = verdicts(true.values)
    print(f"{case.name:13} with nothing planted, {was_flagged[~np.isnan(true.values)].mean():.2%} is doubted")
    records = []
    for kind in KINDS:
        seed, count = FIRST_SEED, 0
        while count < FAULTS:
            dirty, planted = plant_lasting(true.values, true.key_of_row, sigma, decimals, kind, seed)
            is_flagged, is_off = verdicts(dirty), np.abs(dirty - true.values) > 0.5 * sigma[:, None]
            for fault in planted:
                off, flagged = is_off[fault.column, fault.rows], is_flagged[fault.column, fault.rows]
                if off.any():
                    after = flagged[off.argmax() :]
                    delay = after.argmax() if after.any() else np.nan
                    others = np.delete(is_flagged[:, fault.rows] & ~was_flagged[:, fault.rows], fault.column, axis=0)
                    counts = {"off": off.sum(), "flagged": (off & flagged).sum(), "delay": delay}
                    counts["others"] = others.mean()
                    records.append({"case": case.name, "kind": kind, **counts})
            seed, count = seed + 1, count + len(planted)
    return records


def main() -> None:
    """Each case counts alike, and so does each kind."""
    faults = pd.DataFrame([record for name in sys.argv[1:] or repair.CASES for record in measure(Case.named(name))])
    cells = faults.groupby(["kind", "case"], sort=False)[["off", "flagged"]].sum()
    table = (cells.flagged / cells.off).unstack().loc[list(KINDS)]
    table["mean"] = table.mean(axis=1)
    table["found"] = faults.delay.notna().groupby(faults.kind).mean()
    table["delay"] = faults.groupby("kind").delay.median()
    print(table.round(2).to_string())
    print(f"On average {table['mean'].mean():.1%} of the cells that are off are flagged.")
    print(f"Of the sensor's other cells during a fault, {faults.others.mean():.1%} are doubted because of it.")


if __name__ == "__main__":
    main()
