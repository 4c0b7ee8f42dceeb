"""Presents a finished batch for the dashboard's charts: its readings, and a change log that lines up with them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np

from cleanlane.arrays import Bytes, Ints, Mask
from cleanlane.faults import Flag
from cleanlane.pipeline.changelog.changes import Changes
from cleanlane.pipeline.changelog.long_tables import by_quantity
from cleanlane.schema.model import Schema, match_names
from cleanlane.schema.readings import Readings
from service.jobs.outcomes import Status
from service.storage.unwatched import Watched


@dataclass(frozen=True)
class ShownBatch:
    """A finished batch in the form that the dashboard counts and stores: its readings, schema and change log.

    A long table has one row for each value, and its readings get one column for each measured quantity. The change log
    of such a table is rearranged into the same columns.
    """

    stream: str
    received: float
    schema: Schema
    readings: Readings
    status: Status
    changes: Changes
    is_first: bool  # False if this result replaces an earlier one, and so must not be counted again

    @classmethod
    def of(cls, watched: Watched) -> Self | None:
        """Return the `ShownBatch` for a finished batch's stored result, or None if the charts cannot use that result.

        The charts cannot use a batch that was never read as numbers. Nor can they use a batch's second or later result
        if its readings have no times, because the readings cannot then be matched with their earlier copies.
        """
        logged, job, changes, is_new = watched
        if job.readings is None or job.schema is None:
            return None
        if not is_new and job.readings.times is None:  # only by their times can readings be told to be the same again
            return None
        changes = by_quantity(changes, job.readings, job.schema)
        return cls(logged.stream, job.ticket.received, job.schema, job.readings, logged.status, changes, is_new)

    @cached_property
    def names(self) -> list[str]:
        """The names of the change log's columns as the workspace knows them, even if sent under other names."""
        if not self.schema.aliases and self.schema.number_names.issuperset(self.changes.names):
            return self.changes.names
        sent = {alias[1]: alias[0] for alias in self.schema.aliases}
        spelled = match_names(
            [*sent, *(name for name in self.schema.names if name not in sent.values())], self.changes.names
        )
        ours = {spelling: sent.get(name, name) for name, spelling in spelled.items()}
        return [ours.get(name, name) for name in self.changes.names]

    @property
    def is_unchecked(self) -> Mask:
        """A mask of the batch's numeric cells whose values were passed on untested, shaped [column, row]."""
        flags, lines = self._flags
        is_unchecked = ~np.isnan(self.readings.as_sent)
        is_unchecked[lines] = flags == Flag.UNCHECKED
        return is_unchecked

    def flag_counts(self) -> Ints:
        """Return how many of the batch's numeric cells were output with each flag, as an array indexed by `Flag`.

        Dropped rows and failed batches are not output, so they are not counted.
        """
        if self.status is Status.FAILED:
            return np.zeros(len(Flag), dtype=np.int64)
        flags, lines = self._flags
        if self.readings.sources is None and not self.changes.remarks:
            return np.bincount(flags.ravel(), minlength=len(Flag))
        comes_out = self.readings.table_rows[lines] >= 0
        comes_out[:, self.changes.dropped] = False
        return np.bincount(flags[comes_out], minlength=len(Flag))

    @cached_property
    def _flags(self) -> tuple[Bytes, list[int]]:
        """The flag of each cell in the cleaned numeric columns, and the indices of those columns in `schema.numbers`.

        The flags are shaped [column, row].
        """
        changes = self.changes
        lines = {column.name: line for line, column in enumerate(self.schema.numbers)}
        if self.status is Status.DISCARDED:
            cleaned = [line for line, column in enumerate(self.schema.numbers) if column.clean]
            is_empty = np.isnan(self.readings.as_sent[cleaned])
            return np.where(is_empty, Flag.MISSING, Flag.UNCHECKED).astype(np.uint8), cleaned
        own = [lines[name] for name in self.names if name in lines]
        shape = len(own), len(self.readings)
        flags = np.full(shape, Flag.GOOD.value, np.uint8)
        if changes.unchecked:
            bits = np.unpackbits(np.frombuffer(changes.unchecked, np.uint8), count=flags.size)
            flags[bits.reshape(shape) == 1] = Flag.UNCHECKED.value
        flags[np.isnan(self.readings.values)[own]] = Flag.MISSING.value
        is_number = changes.column < len(own)
        flags[changes.column[is_number], changes.row[is_number]] = changes.flag[is_number]
        is_cleaned = [self.schema.numbers[line].clean for line in own]
        return flags[is_cleaned], list(compress(own, is_cleaned))
