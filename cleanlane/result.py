"""A cleaned batch, for notebooks and programs."""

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
    """A cleaned batch."""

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
        """The batch with its repairs: the same rows, order, columns and index, and any flags that were asked for."""
        self.unrepaired = changes.unrepaired
        """How many cells are still missing or were emptied, since no credible repair was found."""
        self.missing_rows = changes.missing_rows
        """How many rows its sensors did not send, if they report on a clock."""
        self.schema_changes = list(map(str, schema_changes))
        """How its columns differ from those of the nearest schema that the workspace knows."""
        self.model = changes.model or None
        """The version of the tuning that cleaned it; None for one that was not loaded from a workspace."""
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
        """The change log: one row for each cell that was changed or doubted. Its `row` is a position, from 0."""
        return pd.DataFrame(log_records(self._changes, self._raw, self._schema), columns=list(LOG_FIELDS))

    @cached_property
    def health(self) -> pd.DataFrame:
        """The lasting faults: one row for each episode of a sensor's column."""
        return pd.DataFrame(list(self._episodes), columns=list(EPISODE_FIELDS))

    def summary(self) -> pd.DataFrame:
        """How many values of each column have each flag."""
        counts = [np.bincount(flags, minlength=len(Flag)) for flags in self._flags.values()]
        return pd.DataFrame(counts, index=pd.Index(list(self._flags), name="column"), columns=list(FLAG_WORDS))

    def plot(self, columns: str | Sequence[str] | None = None, key: str | None = None) -> "Figure":
        """Draw one sensor's readings as they came, with repairs and flags marked, a column to a panel.

        By default these are the sensor with the most flags, and its six columns with the most.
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
