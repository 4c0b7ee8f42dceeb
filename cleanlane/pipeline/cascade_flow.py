"""Runs the cascade lane as a dataflow: a fast pass over all rows, and then a thorough pass over the doubtful ones."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from cleanlane.arrays import Mask
from cleanlane.dataflow import Flow, RowHandler, Rows, Stream, TracedRows
from cleanlane.pipeline.cascade_doubts import REACH
from cleanlane.pipeline.trace import Trace
from cleanlane.steps.series import Series


@dataclass
class Redo(RowHandler):
    """A dataflow handler that redoes a first pass's doubtful rows with the `better` pipeline.

    That pipeline also sees the rows next to each doubtful row, but only the doubtful rows are replaced.
    """

    better: Callable[[Series], Trace]

    def run(self, series: Series, first: Callable[[Series], tuple[Trace, Mask]]) -> Trace:
        """Clean a series with `first`, clean its doubtful rows again with `better`, and return the combined trace.

        A trace holds the new values, and says which step doubted and which set each cell. `first` takes the series, and
        returns its trace and a mask of the doubtful rows.
        """
        self._series = series

        def first_pass(rows: Rows) -> Mapping[str, Any]:
            self._first, doubted = first(series.with_values(rows["given"].T.copy()))
            self._actors = list(self._first.actors)
            self._rows_redone = 0
            return self._first.by_row() | {"doubted": doubted}

        flow = Flow()
        self._readings = flow.extract("readings")
        self._results: Stream = self._readings.group_by().transform(first_pass)
        self._results.handle(self, edits=self._results).output("cleaned")
        result = flow.run(readings={"given": series.values.T})
        trace = self._first.with_rows(result.read(self._results).__getitem__) if self._rows_redone else self._first
        return replace(trace, actors=self._actors, redone=self._rows_redone)

    def detect(self, rows: Rows) -> Mask:
        return rows["doubted"]

    def correct(self, rows: TracedRows) -> None:
        doubted = rows.ancestors(self._readings).positions
        around = self._series.timeline.neighbourhood(doubted, REACH)
        redone = self.better(self._series.take(around))
        columns = redone.by_row(around.searchsorted(doubted), first_actor=len(self._actors))
        self._actors += redone.actors
        self._rows_redone += len(around)
        rows.ancestors(self._results).edit(columns | {"doubted": False})
