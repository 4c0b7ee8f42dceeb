"""The Python API: pandas in, pandas out."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import pandas as pd

from cleanlane.errors import InputError, quoted
from cleanlane.evolution.tracker import Tracker
from cleanlane.health.episodes import Episodes
from cleanlane.io.limits import DEFAULT_LIMITS
from cleanlane.io.pandas_table import FrameTable
from cleanlane.io.table import Table
from cleanlane.labels.label import NO_LABELS, Labels
from cleanlane.labels.rows import LabelRow, entries_of
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.cleaning import clean_batch
from cleanlane.pipeline.lane import Lane
from cleanlane.pipeline.output.cleaned_table import cleaned_table
from cleanlane.result import Result
from cleanlane.schema.model import Flags
from cleanlane.sequencer import Sequencer
from cleanlane.workspace.folder import open_workspace, save_stream
from cleanlane.workspace.labels import add_rows, added_columns, entries_by_stream, labels_of
from cleanlane.workspace.state import TunedStream


class Feed:
    """The batches of one stream, in order. It remembers each sensor's health and last readings, as the service does."""

    def __init__(self, stream: TunedStream, tracker: Tracker, labels: Labels = NO_LABELS) -> None:
        self._labels = labels
        self._stream = stream
        self._tracker = tracker
        self._episodes = Episodes()
        self._sequencer = Sequencer(DEFAULT_LIMITS.max_state_bytes, self._episodes)

    def clean(
        self, batch: pd.DataFrame, lane: str = "thorough", *, flag_only: bool = False, flags: Flags | None = None
    ) -> Result:
        """Clean the next batch, as `Cleaner.clean` does. The result's `health` has the feed's episodes so far."""
        self._stream.lane(lane)  # refuses an unknown name before any state is touched
        if flags not in (None, False, True, "qartod"):
            raise InputError(f'flags cannot be {quoted(flags)}. Give True, False or "qartod".')
        table: Table = FrameTable.of_a_copy(batch)
        if not len(table):
            return Result(batch.copy(), table, Changes.none(), ())
        adaptation, table = self._tracker.preview(table)
        stream = adaptation.stream
        if flags is None:
            flags = self._stream.settings.python_flags and self._stream.settings.flags
        schema = stream.schema.with_options(flags=flags, flag_only=flag_only)
        readings = schema.read(table)
        context = self._sequencer.advance(adaptation.lanes, readings, schema, labels=self._labels)
        changes = clean_batch(stream.lane(lane), table, readings, schema, context, stream.version)
        cleaned = cleaned_table(table, changes, schema)
        assert isinstance(cleaned, FrameTable)
        return Result(
            cleaned.frame, table, changes, adaptation.version.changes, schema, stream.name, self._episodes.so_far()
        )


class Cleaner:
    """One tuned stream. Get one from `tune` or `load`."""

    def __init__(
        self, stream: TunedStream, report: Callable[[], str] | None = None, labels: Sequence[LabelRow] = ()
    ) -> None:
        self._stream = stream
        self._report = report
        self._label_rows = labels
        self._labels = labels_of(entries_of(labels, stream.schema, added_columns(stream)))
        self._tracker = Tracker(stream, stores=False)

    def __repr__(self) -> str:
        lanes = ", ".join(lane.name for lane in self.lanes)
        return f"<Cleaner of {self._stream.name!r}: {lanes}>"

    @property
    def lanes(self) -> list[Lane]:
        """The lanes, fastest first, each with `name`, `failure`, `seconds_per_batch` and `batch_rows`.

        A lane that would only be a copy of `thorough` is left out, though `clean` still takes its name.
        """
        return self._stream.distinct_lanes

    def clean(
        self, batch: pd.DataFrame, lane: str = "thorough", *, flag_only: bool = False, flags: Flags | None = None
    ) -> Result:
        """Clean a batch on its own; the cleaner remembers nothing of earlier ones. `batch` is left as it is.

        With `flag_only`, the log says what would be repaired, and the rows come back unchanged. With `flags`, True or
        "qartod", each cleaned column gets a `<column>_flag`. Without `flags`, the workspace's settings `flags` and
        `python_flags` decide. As `tune` writes them by default, the rows keep the columns of the batch.
        """
        return self.feed().clean(batch, lane, flag_only=flag_only, flags=flags)

    def feed(self) -> Feed:
        """Start a stream that comes in several batches. A feed remembers them, and so finds faults that outlast one."""
        return Feed(self._stream, self._tracker, self._labels)

    def save(self, workspace: str | PathLike[str]) -> None:
        """Write the stream, its report and its labels into a workspace folder, beside any other streams there."""
        save_stream(self._stream, Path(workspace), self._report() if self._report else None)
        if self._label_rows:
            add_rows(
                open_workspace(Path(workspace)), [replace(row, stream=self._stream.name) for row in self._label_rows]
            )


def load(workspace: str | PathLike[str], stream: str | None = None) -> Cleaner:
    """Open a workspace. Name the stream if it holds several."""
    opened = open_workspace(Path(workspace))
    tuned = opened.stream(stream)
    if tuned.is_untuned:
        raise InputError(f"the stream {tuned.name} is still being learned. Wait for serve, or run cleanlane tune.")
    return Cleaner(tuned, labels=[entry.row for entry in entries_by_stream(opened)[tuned.name]])
