"""Prints a lane's seconds for a batch: python benchmarks/lane_time.py WORKSPACE FILE LANE ROWS [BATCHES]

It uses only the public API, so that it runs on an earlier release too. Each batch is cleaned on its own.
"""

import sys
import time
from statistics import median

import pandas as pd

import cleanlane


def main(workspace: str, file: str, lane: str, rows: str, count: str = "40") -> None:
    """The median, after a pass that warms up."""
    cleaner = cleanlane.load(workspace)
    frame = pd.read_csv(file)
    size = int(rows)
    batches = [frame[size * number : size * (number + 1)] for number in range(int(count))]
    seconds = []
    for batch in batches[:5] + batches:
        started = time.process_time()
        cleaner.clean(batch, lane)
        seconds.append(time.process_time() - started)
    print(median(seconds[5:]))


if __name__ == "__main__":
    main(*sys.argv[1:])
