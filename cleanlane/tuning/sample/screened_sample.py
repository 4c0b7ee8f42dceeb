"""The sample without its own faults, which would otherwise be learned as normal and scored as truth."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.health.rescaling import rescaled
from cleanlane.health.verdicts import Verdicts
from cleanlane.labels.label import Verdict
from cleanlane.labels.marks import Marks
from cleanlane.pipeline.preparing import arrange
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings
from cleanlane.steps.learned.sample_faults import own_faults
from cleanlane.steps.series import Series
from cleanlane.steps.statistics import (
    spread,
)
from cleanlane.tuning.sample.screening import DIRTY_SHARE, share_blanked, without_evident_faults

_ROWS_USED = 60_000


@dataclass(frozen=True)
class Sample:
    """The trusted measurements of a sample."""

    series: Series
    held: Floats  # the other numeric columns
    arrival: Ints  # each row's turn in the stream, which interleaves the keys
    sigma: Floats  # each measurement's standard deviation
    decimals: Ints
    faulty_share: Floats  # each measurement's share of values that were taken for faults
    as_sent: Floats | None = None  # where the user has given the truth: the measurements with their real faults
    is_vouched_for: Mask | None = None  # the cells that a user has called sound, which screening must leave

    @classmethod
    def of(
        cls,
        readings: Readings,
        schema: Schema,
        truth: Floats | None = None,
        verdicts: Verdicts | None = None,
        marks: Marks | None = None,
    ) -> Self:
        """Sort the readings, and blank their evident faults; or replace them by the `truth`, which is in their order.

        With health's `verdicts`, lasting faults are blanked too, and each sensor is rescaled, as steps will see it.
        The users' `marks` settle the cells that they cover.
        """
        if marks and truth is None:
            readings = replace(readings, values=np.where(marks.is_rejected, np.nan, readings.values))
        if verdicts is not None:
            values = readings.values if truth is not None else np.where(verdicts.is_plain, np.nan, readings.values)
            readings = replace(readings, values=rescaled(values, verdicts.rescalings, readings.key_of_row))
            truth = None if truth is None else rescaled(truth, verdicts.rescalings, readings.key_of_row)
        everything, places = arrange(readings, schema.interval)
        given, held = np.split(everything.values, [len(schema.measurements)])
        is_vouched_for = marks.called(Verdict.SOUND)[: len(given), np.argsort(places)] if marks else None
        if truth is None:
            series = without_evident_faults(everything.with_values(given))
            if is_vouched_for is not None:
                series = series.with_values(np.where(is_vouched_for, given, series.values))
            faulty_share = share_blanked(given, series.values)
        else:
            series = everything.with_values(truth[: len(given), np.argsort(places)])
            faulty_share = np.mean((given != series.values) & ~np.isnan(series.values), axis=1)
        in_turn = places if readings.times is None else places[np.argsort(readings.times, kind="stable")]
        return cls(
            series=series,
            held=held,
            arrival=np.argsort(in_turn),
            sigma=spread(series.values),
            decimals=np.array([column.decimals for column in schema.measurements]),
            faulty_share=faulty_share,
            as_sent=None if truth is None else given,
            is_vouched_for=is_vouched_for,
        )

    @property
    def has_truth(self) -> bool:
        """Whether the user gave the true values, so that no faults are planted."""
        return self.as_sent is not None

    @property
    def is_dirty(self) -> Mask:
        """Which columns had many evident faults, and so are likely to have subtle ones left."""
        return (self.faulty_share > DIRTY_SHARE) & (not self.has_truth)

    def batches(self, rows: int) -> list[Series]:
        """The series cut into batches of so many rows, as they would have arrived."""
        batch_of_row = self.arrival // rows
        return [self.series.take(np.flatnonzero(batch_of_row == batch)) for batch in range(batch_of_row.max() + 1)]

    def bounded(self) -> Self:
        """No more rows than tuning has use for."""
        rows = self.series.some_rows(_ROWS_USED)
        arrival = np.argsort(np.argsort(self.arrival[rows]))  # their ranks
        as_sent = None if self.as_sent is None else self.as_sent[:, rows]
        return replace(
            self,
            series=self.series.take(rows),
            held=self.held[:, rows],
            arrival=arrival,
            as_sent=as_sent,
            is_vouched_for=None if self.is_vouched_for is None else self.is_vouched_for[:, rows],
        )

    def without_subtle_faults(self, effort: int) -> Self:
        """With the dirty columns searched by trees. In a clean column, most of what they doubted would be real."""
        is_doubted = own_faults(self.series, effort) & self.is_dirty[:, None]
        if self.is_vouched_for is not None:
            is_doubted &= ~self.is_vouched_for
        values = np.where(is_doubted, np.nan, self.series.values)
        faulty_share = self.faulty_share + share_blanked(self.series.values, values)
        return replace(self, series=self.series.with_values(values), sigma=spread(values), faulty_share=faulty_share)
