"""Revising a finished batch for labels that came later. A dataflow does only the affected rows again."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cleanlane.arrays import Ints, Mask
from cleanlane.dataflow import Flow, RowHandler, Rows, Stream, TracedRows
from cleanlane.io.table import Table
from cleanlane.labels.label import Label
from cleanlane.pipeline.changelog.by_row import log_by_row, with_rows_of
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.cleaning import clean_numbers
from cleanlane.pipeline.history.last_readings import Context
from cleanlane.pipeline.lane import Lane
from cleanlane.pipeline.revision.affected_rows import affected_rows, with_neighbours
from cleanlane.schema.model import DEFAULT_MAX_FILL, Schema
from cleanlane.schema.readings import Readings


class Earlier(NamedTuple):
    """The result that is to be revised, and the labels that it was made under."""

    changes: Changes
    labels: tuple[Label, ...]


def revise_batch(
    lane: Lane, table: Table, readings: Readings, schema: Schema, context: Context, earlier: Earlier
) -> Changes:
    """The earlier log, with the rows that the context's labels affect cleaned again. Dropped rows stay dropped."""
    reach = max(lane.history_for(schema), DEFAULT_MAX_FILL)
    is_affected = affected_rows(readings, schema, context, earlier.labels, reach)
    if not is_affected.any():
        return earlier.changes

    def clean_again(table_rows: Ints) -> tuple[Changes, Ints]:
        rows, has_history = with_neighbours(readings.row_of_table_row[table_rows], readings, reach)
        seen = np.flatnonzero(np.isin(readings.row_of_table_row, rows))
        part = context.of_rows(rows, readings, has_history)
        return clean_numbers(lane, table.take(seen), readings.take(rows), schema, part), seen

    is_outdated = is_affected[readings.row_of_table_row]
    is_outdated[earlier.changes.dropped] = False
    return _Reviser(earlier.changes, clean_again).run(is_outdated)


@dataclass
class _Reviser(RowHandler):
    """Finds the outdated rows of a log, and corrects them."""

    log: Changes
    clean_again: Callable[[Ints], tuple[Changes, Ints]]  # gives the log of some rows, and which rows those are

    def run(self, is_outdated: Mask) -> Changes:
        self._is_outdated = is_outdated
        flow = Flow()
        self._results: Stream = flow.extract("results")
        self._results.handle(self, edits=self._results).output("revised")
        given: Mapping[str, Any] = log_by_row(self.log, self.log, len(is_outdated)) | {"outdated": is_outdated}
        result = flow.run(results=given)
        return with_rows_of(self.log, given, result.read(self._results))

    def detect(self, rows: Rows) -> Mask:
        return rows["outdated"]

    def correct(self, rows: TracedRows) -> None:
        outdated = rows.ancestors(self._results)
        fresh, seen = self.clean_again(outdated.positions)
        at = seen.searchsorted(outdated.positions)
        causes = list(dict.fromkeys([*self.log.causes, *fresh.causes]))
        estimates = {(int(seen[one.row]), one.seconds): one.values for one in fresh.inserted}
        inserted = [
            one._replace(values=estimates.get((one.row, one.seconds), one.values))
            if self._is_outdated[one.row]
            else one
            for one in self.log.inserted
        ]
        self.log = replace(self.log, causes=causes, inserted=inserted)
        columns = log_by_row(fresh, self.log, len(seen))
        outdated.edit({name: cells[at] for name, cells in columns.items()} | {"outdated": False})
