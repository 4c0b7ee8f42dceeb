"""Defines `Result`, the cleaned batch that the Python API returns to notebooks and programs."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cleanlane.arrays import Bytes
from cleanlane.faults import FLAG_WORDS, Flag
from cleanlane.health.episodes import EPISODE_FIELDS, Episode, records_of
from cleanlane.io.table import Record, Table
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.changelog.records import LOG_FIELDS, log_records
from cleanlane.pipeline.output.flags import flags_of
from cleanlane.schema.model import Schema
from cleanlane.workspace.versions import Change

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_EPISODES_SHOWN = 5
_WIDTH = 100  # characters


class Result:
    """A cleaned batch, with its change log and the lasting faults that were found.

    `Cleaner.clean` and `Feed.clean` return a result. There is no need to construct one.

    Attributes
    ----------
    rows
        The batch with its repairs, as a DataFrame. It has the batch's rows, order, columns and index, and any flag
        columns that were asked for.
    unrepaired
        The number of cells that are still missing or were emptied, because no credible repair was found.
    missing_rows
        The number of rows that the batch's sensors did not send, if they report on a clock.
    schema_changes
        A description of each way in which the batch's columns differ from the nearest schema that the workspace knows.
    model
        The version of the tuning that cleaned the batch, or None if the tuning was not loaded from a workspace.

    Examples
    --------
    >>> import cleanlane
    >>> sample = pd.DataFrame({"time": pd.date_range("2024-03-01", periods=600, freq="min")})
    >>> sample["celsius"] = (20 + np.sin(np.arange(600) / 10)).round(1)
    >>> cleaner = cleanlane.tune(sample, budget=1, evaluations=1)
    >>> result = cleaner.clean(sample[:4].assign(celsius=[20.0, 20.1, None, 20.3]), lane="fast")
    >>> result.rows["celsius"].tolist()
    [20.0, 20.1, 20.2, 20.3]
    >>> result.changes[["row", "column", "new", "flag", "fault"]]
       row   column   new      flag    fault
    0    2  celsius  20.2  repaired  missing
    >>> result.summary()
             good  unchecked  suspect  repaired  bad  missing
    column
    celsius     3          0        0         1    0        0
    >>> result.health.empty
    True
    >>> [panel.get_ylabel() for panel in result.plot().axes]
    ['celsius']
    """

    def __init__(
        self,
        rows: pd.DataFrame,
        raw: Table,
        changes: Changes,
        schema_changes: Sequence[Change],
        schema: Schema = Schema(()),  # noqa: B008 (it is frozen)
        stream: str = "",
        episodes: Sequence[Episode] = (),
    ) -> None:
        self.rows = rows
        """The repaired batch, with the same rows, order, columns and index, and any flags that were asked for."""
        self.unrepaired = changes.unrepaired
        """The number of cells that are still missing or were emptied, because no credible repair was found."""
        self.missing_rows = changes.missing_rows
        """The number of rows that the batch's sensors did not send, if they report on a clock."""
        self.schema_changes = list(map(str, schema_changes))
        """The ways in which the batch's columns differ from the nearest schema that the workspace knows."""
        self.model = changes.model or None
        """The version of the tuning that cleaned the batch, or None if the tuning was not loaded from a workspace."""
        self._raw = raw
        self._changes = changes
        self._schema = schema
        self._stream = stream
        self._episodes_so_far = episodes

    def __repr__(self) -> str:
        totals = self.summary().sum()
        counts = ", ".join(f"{count:,} {flag}" for flag, count in totals.items() if count)
        lines = [f"<Result: {len(self._raw):,} rows. Values: {counts or 'none'}>"]
        for episode in sorted(self._episodes, key=lambda episode: -episode["readings"])[:_EPISODES_SHOWN]:
            place = " ".join(repr(name) for name in (episode["key"], episode["column"]) if name)
            lines.append(f"  {episode['fault']} from {episode['start']} to {episode['end']}: {place}"[:_WIDTH])
        more = len(self._episodes) - _EPISODES_SHOWN
        if more > 0:
            lines.append(f"  and {more:,} more lasting faults: see .health")
        return "\n".join(lines)

    @cached_property
    def changes(self) -> pd.DataFrame:
        """The change log, as a DataFrame with one row for each cell that was changed or doubted.

        The log's column `row` is a position in the batch, counted from 0, and not a label of the batch's index.
        """
        return pd.DataFrame(log_records(self._changes, self._raw, self._schema), columns=list(LOG_FIELDS))

    @cached_property
    def health(self) -> pd.DataFrame:
        """The lasting faults, as a DataFrame with one row for each episode of a fault in one sensor's column."""
        return pd.DataFrame(list(self._episodes), columns=list(EPISODE_FIELDS))

    def summary(self) -> pd.DataFrame:
        """Return a DataFrame that counts the values by flag, with a row for each cleaned column."""
        counts = [np.bincount(flags, minlength=len(Flag)) for flags in self._flags.values()]
        return pd.DataFrame(counts, index=pd.Index(list(self._flags), name="column"), columns=list(FLAG_WORDS))

    def plot(self, columns: str | Sequence[str] | None = None, key: str | None = None) -> "Figure":
        """Return a Matplotlib figure of one sensor's raw readings, with repairs and flags marked.

        Each column gets a panel of its own.

        Parameters
        ----------
        columns
            The name or names of the numeric columns to draw. By default these are the sensor's six columns with the
            most suspect, repaired or bad values.
        key
            The key of the sensor to draw. By default it is the sensor with the most such values.
        """
        from cleanlane.plot import plot_flags

        wanted = [columns] if isinstance(columns, str) else columns
        return plot_flags(self._raw, self._changes, self._schema, self._flags, wanted, key)

    @cached_property
    def _episodes(self) -> list[Record]:
        if not self._episodes_so_far:
            return []
        return records_of(self._episodes_so_far, self._stream, self._schema.time_speller(self._raw))

    @cached_property
    def _flags(self) -> dict[str, Bytes]:
        return flags_of(self._raw, self._changes, self._schema) if len(self._raw) else {}
