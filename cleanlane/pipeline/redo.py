"""A dataflow in which a handler spots bad results of one pipeline, and has a better pipeline redo those rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cleanlane.arrays import Ints, Mask
from cleanlane.dataflow import Flow, RowHandler, Rows, Stream, TracedRows
from cleanlane.pipeline.trace import Trace
from cleanlane.steps.series import Series, Timeline
from cleanlane.steps.spans import spread_out


@dataclass
class Redo(RowHandler):
    """Has `better` redo the rows that `is_wrong` picks, which it sees with their neighbours within `reach`."""

    is_wrong: Callable[[Rows], Mask]
    better: Callable[[Series], Trace] | None
    reach: tuple[int, int]  # rows before, and after

    def run(self, series: Series, first: Callable[[Series], tuple[Trace, Mask]]) -> Trace:
        """Run `first`, which gives its trace and the rows that it doubts, and then correct the wrong rows.

        `is_wrong` sees the columns of `Trace.by_row`, `doubted`, and `at`: the row's place in the series.
        """
        self._series = series

        def first_pass(rows: Rows) -> Mapping[str, Any]:
            self._first, doubted = first(series.with_values(rows["given"].T))
            self._actors = list(self._first.actors)
            self._rows_redone = 0
            return self._first.by_row() | {"doubted": doubted}

        flow = Flow()
        self._readings = flow.extract("readings")
        self._results: Stream = self._readings.group_by().transform(first_pass)
        self._results.handle(self, edits=self._results).output("cleaned")
        result = flow.run(readings={"given": series.values.T, "at": np.arange(len(series))})
        trace = self._first.with_rows(result.read(self._results)) if self._rows_redone else self._first
        return replace(trace, actors=self._actors, redone=self._rows_redone)

    def detect(self, rows: Rows) -> Mask:
        return self.is_wrong(rows)

    def correct(self, rows: TracedRows) -> None:
        if self.better is not None:
            doubted = rows.ancestors(self._readings).positions
            around = neighbourhood(doubted, self._series.timeline, self.reach)
            redone = self.better(self._series.take(around))
            columns = redone.by_row(around.searchsorted(doubted), first_actor=len(self._actors))
            self._actors += redone.actors
            self._rows_redone += len(around)
            rows.ancestors(self._results).edit(columns | {"doubted": False})


def neighbourhood(rows: Ints, timeline: Timeline, reach: tuple[int, int]) -> Ints:
    """These rows, with those so far before and after them in their stretches."""
    before, after = reach
    first = np.maximum(rows - before, timeline.first[rows])
    last = np.minimum(rows + after, timeline.last[rows])
    chosen = np.zeros(len(timeline.starts), dtype=bool)
    chosen[spread_out(first, last - first + 1)] = True
    return np.flatnonzero(chosen)
