"""A script that flags a CSV file of the river data set with SaQC, so that its time can be compared with `clean`.

Run it with `python -m benchmarks.saqc_script IN OUT`.
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.qc_tools import by_saqc

CODE = -9999  # stands for a missing value in the river's file
SAMPLE_SHARE = 0.4


@dataclass
class _Case:
    """The river's readings in the form that `by_saqc` takes, which `qc_tools.UnlabelledCase` describes."""

    text: pd.DataFrame
    values: pd.DataFrame
    sensor: pd.Series
    in_sample: pd.Series


def main(source: str, target: str) -> None:
    """Copy the CSV file `source` to `target`, and add a column of SaQC's flags for each measurement.

    The flags come from the range, flat line and spike tests that `qc_tools` sets up.
    """
    rows = pd.read_csv(source)
    by_sensor = rows.key.groupby(rows.key)
    in_sample = by_sensor.cumcount() < SAMPLE_SHARE * by_sensor.transform("size")
    values = rows.drop(columns=["time", "key"]).replace(CODE, np.nan)
    doubted = by_saqc(_Case(rows, values, rows.key, in_sample))
    rows.join(doubted.add_suffix("_flag")).to_csv(target, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
