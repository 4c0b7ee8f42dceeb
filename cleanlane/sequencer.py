"""The one step that needs a stream's batches in order: it advances each sensor's health and history."""

from dataclasses import replace

import numpy as np

from cleanlane.health.episodes import Episodes
from cleanlane.health.monitor import Monitor
from cleanlane.lane.history import Context, History
from cleanlane.lane.lasting import lasting_cells
from cleanlane.tables.schema import Readings, Schema
from cleanlane.workspace.state import Stream


class Sequencer:
    """For the batches of one tuning. `clean`, Python and the service all use it, and so give the same verdicts."""

    def __init__(self, stream: Stream, max_keys: int, episodes: Episodes | None = None) -> None:
        """If `episodes` is given, it is told of every batch."""
        depth = max(lane.lookback for lane in stream.lanes.values())
        self._history = History(len(stream.schema.numbers), depth, max_keys)
        self._monitor = Monitor(stream.health, max_keys) if stream.health else None
        self._episodes = episodes

    def advance(self, readings: Readings, schema: Schema) -> Context:
        """All that a lane needs beside the batch. Readings of a lasting fault are kept out of the history."""
        if self._monitor is None:
            return self._history.advance(readings)
        judged = self._monitor.advance(readings)
        if self._episodes is not None:
            self._episodes.add(judged, readings, schema)
        if (is_lasting := lasting_cells(judged.verdicts, readings, schema)) is not None:
            readings = replace(readings, values=np.where(is_lasting, np.nan, readings.values))
        return replace(self._history.advance(readings), verdicts=judged.verdicts)
