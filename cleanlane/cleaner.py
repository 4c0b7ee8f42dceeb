"""The Python API for cleaning pandas DataFrames with a tuned stream: `Cleaner`, `Feed` and `load`."""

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
    """Cleans the batches of one stream in order, and remembers each sensor from one batch to the next.

    A feed keeps each sensor's health and last readings, as the service does. So it can find a fault that lasts longer
    than one batch. Get a feed from `Cleaner.feed`, which supplies the parameters.

    Parameters
    ----------
    stream
        The tuned stream, with its schema and its lanes.
    tracker
        The tracker that adapts the stream to a batch whose columns have changed.
    labels
        The users' verdicts and drift corrections, which are applied to each batch.

    Examples
    --------
    The gap at the start of the second batch is filled with the help of the first batch.

    >>> import cleanlane
    >>> import numpy as np
    >>> sample = pd.DataFrame({"time": pd.date_range("2024-03-01", periods=600, freq="min")})
    >>> sample["celsius"] = (20 + np.sin(np.arange(600) / 10)).round(1)
    >>> feed = cleanlane.tune(sample, budget=1, evaluations=1).feed()
    >>> feed.clean(sample[:2], lane="fast").rows["celsius"].tolist()
    [20.0, 20.1]
    >>> feed.clean(sample[2:5].assign(celsius=[None, 20.3, 20.4]), lane="fast").rows["celsius"].tolist()
    [20.2, 20.3, 20.4]
    """

    def __init__(self, stream: TunedStream, tracker: Tracker, labels: Labels = NO_LABELS) -> None:
        self._labels = labels
        self._stream = stream
        self._tracker = tracker
        self._episodes = Episodes()
        self._sequencer = Sequencer(DEFAULT_LIMITS.max_state_bytes, self._episodes)

    def clean(
        self, batch: pd.DataFrame, lane: str = "thorough", *, flag_only: bool = False, flags: Flags | None = None
    ) -> Result:
        """Clean the stream's next batch, using what the feed remembers of earlier batches.

        The result's `health` lists the lasting faults of all the batches that the feed has cleaned so far.

        Parameters
        ----------
        batch
            The rows to clean. The DataFrame is not modified.
        lane
            The name of the lane to run, such as "fast", "thorough" or "cascade".
        flag_only
            If true, the values come back unchanged, and the change log says what would have been repaired.
        flags
            With True, each cleaned column gets a `<column>_flag` of words, and with "qartod" one of QARTOD's numbers.
            False adds no columns. With None the stream's settings decide, as in `Cleaner.clean`.
        """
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
    """Cleans DataFrames with the tuned lanes of one stream.

    Get a cleaner from `tune` or `load`, which supply the parameters.

    Parameters
    ----------
    stream
        The tuned stream, with its schema and its lanes.
    report
        A function that returns the tuner's report as HTML, for `save` to write. With None, no report is written.
    labels
        The users' verdicts and drift corrections, as rows of `labels.csv`. They are applied to each batch.

    Examples
    --------
    >>> import cleanlane
    >>> import numpy as np
    >>> sample = pd.DataFrame({"time": pd.date_range("2024-03-01", periods=600, freq="min")})
    >>> sample["celsius"] = (20 + np.sin(np.arange(600) / 10)).round(1)
    >>> cleaner = cleanlane.tune(sample, budget=1, evaluations=1)
    >>> batch = sample[:4].assign(celsius=[20.0, 20.1, None, 20.3])
    >>> cleaner.clean(batch, lane="fast", flags=True).rows
                     time  celsius celsius_flag
    0 2024-03-01 00:00:00     20.0         good
    1 2024-03-01 00:01:00     20.1         good
    2 2024-03-01 00:02:00     20.2     repaired
    3 2024-03-01 00:03:00     20.3         good
    """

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
        """The stream's lanes, fastest first.

        Each lane has a `name` and a `failure`, which is F: the share of the error that the lane leaves, on faults that
        the tuner added to known values. Its `seconds_per_batch` is the time that it takes for `batch_rows` rows. A lane
        that would only be a copy of `thorough` is left out, though `clean` still accepts its name.
        """
        return self._stream.distinct_lanes

    def clean(
        self, batch: pd.DataFrame, lane: str = "thorough", *, flag_only: bool = False, flags: Flags | None = None
    ) -> Result:
        """Clean one batch on its own, and return the cleaned rows with a log of the changes.

        The cleaner remembers nothing of earlier batches. For a stream that comes in several batches, use `feed`.

        Parameters
        ----------
        batch
            The rows to clean. The DataFrame is not modified.
        lane
            The name of the lane to run, such as "fast", "thorough" or "cascade".
        flag_only
            If true, the values come back unchanged, and the change log says what would have been repaired.
        flags
            With True, each cleaned column gets a `<column>_flag` of words, and with "qartod" one of QARTOD's numbers.
            False adds no columns. With None, the stream's settings `flags` and `python_flags` decide. Under the
            settings that `tune` writes by default, no columns are added.
        """
        return self.feed().clean(batch, lane, flag_only=flag_only, flags=flags)

    def feed(self) -> Feed:
        """Return a new `Feed`, for cleaning a stream that comes in several batches.

        A feed remembers the earlier batches, and so finds faults that last longer than one batch. `Feed` has an
        example.
        """
        return Feed(self._stream, self._tracker, self._labels)

    def save(self, workspace: str | PathLike[str]) -> None:
        """Write the tuned stream, its report and its labels into a workspace folder.

        Any other streams in the workspace are kept. `load` has an example.

        Parameters
        ----------
        workspace
            The path of the workspace folder. A new workspace is made if there is none.
        """
        save_stream(self._stream, Path(workspace), self._report() if self._report else None)
        if self._label_rows:
            add_rows(
                open_workspace(Path(workspace)), [replace(row, stream=self._stream.name) for row in self._label_rows]
            )


def load(workspace: str | PathLike[str], stream: str | None = None) -> Cleaner:
    """Open a workspace, and return a `Cleaner` for one of its tuned streams.

    The cleaner applies the stream's labels, which are the users' verdicts and drift corrections in the workspace.

    Parameters
    ----------
    workspace
        The path of a folder that `Cleaner.save` or `cleanlane tune` has written.
    stream
        The name of the stream. It may be left out if the workspace holds only one.

    Raises
    ------
    WorkspaceError
        If the workspace is missing or damaged.
    InputError
        If the stream is still being learned, and so has no tuning yet.

    Examples
    --------
    >>> import tempfile
    >>> import cleanlane
    >>> import numpy as np
    >>> sample = pd.DataFrame({"celsius": (20 + np.sin(np.arange(600) / 10)).round(1)})
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     cleanlane.tune(sample, budget=1, evaluations=1).save(folder)
    ...     result = cleanlane.load(folder).clean(pd.DataFrame({"celsius": [20.0, None, 20.2]}), lane="fast")
    >>> result.rows["celsius"].tolist()
    [20.0, 20.1, 20.2]
    """
    opened = open_workspace(Path(workspace))
    tuned = opened.stream(stream)
    if tuned.is_untuned:
        raise InputError(f"the stream {tuned.name} is still being learned. Wait for serve, or run cleanlane tune.")
    return Cleaner(tuned, labels=[entry.row for entry in entries_by_stream(opened)[tuned.name]])
