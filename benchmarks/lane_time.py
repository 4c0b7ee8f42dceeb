"""Prints a lane's seconds for a batch: python benchmarks/lane_time.py WORKSPACE FILE LANE ROWS

The first figure is for health and the lane, on a batch that has been read. The second is for `Feed.clean`, which also
reads a DataFrame and builds one. The script uses only names that the last release has too, so that it runs on both.
"""

import sys
import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

import pandas as pd

import cleanlane
from cleanlane.cleaner import FrameTable, Sequencer, clean_batch

BATCHES = 40
WARM_UP = 10  # batches. They also give the later ones their history


def seconds_for_a_batch(clean: Callable[[Any], object], batches: Sequence[Any]) -> float:
    """Return the median processor time."""
    seconds = []
    for batch in batches:
        started = time.process_time()
        clean(batch)
        seconds.append(time.process_time() - started)
    return median(seconds[WARM_UP:])


def main(workspace: str, file: str, lane: str, rows: str) -> None:
    """Time consecutive batches of the file."""
    cleaner = cleanlane.load(workspace)
    stream = cleaner._stream
    frame = pd.read_csv(file)
    frames = [frame[int(rows) * number : int(rows) * (number + 1)] for number in range(WARM_UP + BATCHES)]
    sequencer = Sequencer()

    def clean_read(batch: tuple[Any, Any]) -> object:
        table, readings = batch
        context = sequencer.advance(stream, readings, stream.schema)
        return clean_batch(stream.lane(lane), table, readings, stream.schema, context)

    feed = cleaner.feed()
    read = [(table, stream.schema.read(table)) for table in map(FrameTable, frames)]
    print(seconds_for_a_batch(clean_read, read), seconds_for_a_batch(lambda one: feed.clean(one, lane), frames))


if __name__ == "__main__":
    main(*sys.argv[1:])
