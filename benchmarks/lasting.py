"""Measures how well the health tests find lasting faults that are planted in real data.

Run it with `python -m benchmarks.lasting [CASE ...]`.

A cell is "off" if a fault has moved it by more than half of its column's standard deviation. For each kind of fault,
the benchmark prints the share of the off cells that health flags, and the share of the faults that it finds. It also
prints the median number of readings from a fault's first off cell to the first flag. Lanes play no part.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.cases import Case, chosen_cases
from benchmarks.lasting_kinds import KINDS, PlantedFault, plant_lasting
from cleanlane.arrays import Mask
from cleanlane.faults import Fault
from cleanlane.health.fitting.learning import learn_profile
from cleanlane.health.monitor import Monitor
from cleanlane.io.pandas_table import FrameTable
from cleanlane.schema.inference.schema_search import Hints, find_schema

FAULTS = 100  # the least number of faults of each kind that are planted in each case
FIRST_SEED = 100  # lower seeds were used while the health tests were designed


def measure(case: Case) -> list[dict[str, object]]:
    """Plant lasting faults of every kind in a case, and return a record of how well health found each fault.

    A fault is left out unless it moves some cell by more than half of the column's standard deviation.
    """
    sample = FrameTable(case.sample)
    schema = find_schema(sample, Hints(key="station" if "station" in case.sample else None, time=["time"]))
    past = schema.read(sample)
    true = schema.read(FrameTable(case.truth))
    profile = learn_profile(past, schema)
    sigma = np.nanstd(past.values, axis=1)
    decimals = [column.decimals or 0 for column in schema.numbers]

    def judgements(values: np.ndarray) -> np.ndarray:
        return (
            Monitor(profile, len(true.keys)).advance(replace(true, values=values), schema).judgements.fault
            > Fault.MISSING
        )

    was_flagged = judgements(true.values)
    print(f"{case.name:13} with nothing planted, {was_flagged[~np.isnan(true.values)].mean():.2%} is doubted")
    records = []
    for kind in KINDS:
        seed = FIRST_SEED
        count = 0
        while count < FAULTS:
            dirty, planted = plant_lasting(true.values, true.key_of_row, sigma, decimals, kind, seed)
            is_flagged = judgements(dirty)
            is_off = np.abs(dirty - true.values) > 0.5 * sigma[:, None]
            for fault in planted:
                if is_off[fault.column, fault.rows].any():
                    records.append({"case": case.name, "kind": kind, **score(fault, is_off, is_flagged, was_flagged)})
            seed += 1
            count += len(planted)
    return records


def score(fault: PlantedFault, is_off: Mask, is_flagged: Mask, was_flagged: Mask) -> dict[str, object]:
    """Return the figures that say how well the health tests found one planted fault.

    "off" counts the cells that the fault moved far enough to matter, and "flagged" counts those of them that health
    flagged. "delay" is the number of readings from the first off cell to the next flag, or NaN if there is none.
    "others" is the share of the other columns' cells that are flagged only because of the fault.

    The masks are indexed [column, row]. `was_flagged` marks the cells that health flags when nothing is planted.
    """
    off = is_off[fault.column, fault.rows]
    flagged = is_flagged[fault.column, fault.rows]
    flagged_since_off = flagged[off.argmax() :]
    newly_flagged = is_flagged[:, fault.rows] & ~was_flagged[:, fault.rows]
    return {
        "off": off.sum(),
        "flagged": (off & flagged).sum(),
        "delay": flagged_since_off.argmax() if flagged_since_off.any() else np.nan,
        "others": np.delete(newly_flagged, fault.column, axis=0).mean(),  # the share of the other columns' cells
    }


def main() -> None:
    """Print a table of how well the health tests find each kind of planted lasting fault.

    In the mean share of flagged cells, each case has the same weight, and so does each kind of fault.
    """
    faults = pd.DataFrame([record for case in chosen_cases() for record in measure(case)])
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
