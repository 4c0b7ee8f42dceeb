"""The Python API: pandas in, pandas out."""

from collections.abc import Callable, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path

import pandas as pd

from cleanlane.evolution.tracker import Tracker
from cleanlane.lane.changes import LOG_FIELDS, Changes, cleaned_table
from cleanlane.lane.lane import Lane
from cleanlane.tables.frames import FrameTable
from cleanlane.tables.table import Table
from cleanlane.workspace.folder import open_workspace, save_stream
from cleanlane.workspace.state import Stream
from cleanlane.workspace.versions import Change


class Result:
    """A cleaned batch."""

    def __init__(self, rows: pd.DataFrame, raw: Table, changes: Changes, schema_changes: Sequence[Change]) -> None:
        self.rows = rows
        """The batch with its repairs: the same rows, order, columns and index."""
        self.unrepaired = changes.unrepaired
        """How many cells are still missing, because their gap was too long to fill."""
        self.schema_changes = list(map(str, schema_changes))
        """How its columns differ from those of the nearest schema that the workspace knows."""
        self._raw, self._changes = raw, changes

    @cached_property
    def changes(self) -> pd.DataFrame:
        """One row for each changed cell: `row` (its position, from 0), `column`, `old`, `new`, `step`, `reason`,
        `confidence` and `applied`.
        """
        return pd.DataFrame(self._changes.to_records(self._raw), columns=list(LOG_FIELDS))


class Cleaner:
    """One tuned stream. Get one from `tune` or `load`."""

    def __init__(self, stream: Stream, report: Callable[[], str] | None = None) -> None:
        self._stream, self._report, self._tracker = stream, report, Tracker(stream, stores=False)

    def __repr__(self) -> str:
        lanes = ", ".join(f"{lane.name} F={lane.failure:.2f}" for lane in self.lanes)
        return f"<Cleaner of {self._stream.name!r}: {lanes}>"

    @property
    def lanes(self) -> list[Lane]:
        """The lanes, fastest first, each with `name`, `failure`, `seconds_per_batch` and `batch_rows`."""
        return list(self._stream.lanes.values())

    def clean(self, batch: pd.DataFrame, lane: str = "thorough", *, flag_only: bool = False) -> Result:
        """Clean a batch on its own; the cleaner remembers nothing of earlier ones. `batch` is left as it is.

        With `flag_only`, the log says what would be repaired, and the rows come back unchanged.
        """
        self._stream.lane(lane)
        if not len(FrameTable(batch)):
            return Result(batch.copy(), FrameTable(batch), Changes.none(), ())
        adaptation, table = self._tracker.preview(FrameTable(batch.copy(deep=False)))
        schema = adaptation.stream.schema.flagging_only() if flag_only else adaptation.stream.schema
        changes = adaptation.stream.lane(lane).clean(table, schema.read(table), schema)
        cleaned = cleaned_table(table, changes, schema)
        assert isinstance(cleaned, FrameTable)
        return Result(cleaned.frame, table, changes, adaptation.version.changes)

    def save(self, workspace: str | PathLike[str]) -> None:
        """Write the stream into a workspace folder, beside any other streams that it holds, with its report."""
        save_stream(self._stream, Path(workspace), self._report() if self._report else None)


def load(workspace: str | PathLike[str], stream: str | None = None) -> Cleaner:
    """Open a workspace. Name the stream if it holds several."""
    return Cleaner(open_workspace(Path(workspace)).stream(stream))
