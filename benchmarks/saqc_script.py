"""A file of the river through SaQC, with a flag beside each column: python -m benchmarks.saqc_script IN OUT"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.qc_tools import by_saqc

CODE = -9999
SAMPLE_SHARE = 0.4


@dataclass
class _Case:
    text: pd.DataFrame
    values: pd.DataFrame
    sensor: pd.Series
    in_sample: pd.Series


def main(source: str, target: str) -> None:
    """The range, flat line and spike tests of `qc_tools`."""
    rows = pd.read_csv(source)
    by_sensor = rows.key.groupby(rows.key)
    in_sample = by_sensor.cumcount() < SAMPLE_SHARE * by_sensor.transform("size")
    values = rows.drop(columns=["time", "key"]).replace(CODE, np.nan)
    doubted = by_saqc(_Case(rows, values, rows.key, in_sample))
    rows.join(doubted.add_suffix("_flag")).to_csv(target, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
