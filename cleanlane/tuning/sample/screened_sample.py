"""Defines `Sample`, which holds the tuning sample with its own faults blanked (set to NaN).

Faults that stayed in the sample would be learned as normal, and scored as true values.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.health.judgements import Judgements
from cleanlane.health.rescaling import rescaled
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
    """The measurements of a tuning sample, sorted by sensor and time, with the sample's own faults removed.

    Steps learn from these values, and planted faults are scored against them.
    """

    series: Series
    held: Floats  # the numeric columns that are not measurements, such as counters
    arrival: Ints  # each row's position in the order of arrival, which interleaves the keys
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
        judgements: Judgements | None = None,
        marks: Marks | None = None,
    ) -> Self:
        """Return a `Sample` of the readings, sorted by sensor and time, with evident faults blanked (set to NaN).

        If `truth` is given, its values replace the readings and nothing is blanked. Its rows must be in the order of
        the readings.

        `judgements` are the results of the health tests. With them, unmistakable lasting faults are blanked too. Each
        sensor's readings also get the gain and shift that a lane applies before its steps see them. `marks` are users'
        verdicts by cell: a rejected cell is blanked, and a cell that was called sound is kept.
        """
        if marks and truth is None:
            readings = replace(readings, values=np.where(marks.is_rejected, np.nan, readings.values))
        if judgements is not None:
            values = readings.values if truth is not None else np.where(judgements.is_plain, np.nan, readings.values)
            readings = replace(readings, values=rescaled(values, judgements.rescalings, readings.key_of_row))
            truth = None if truth is None else rescaled(truth, judgements.rescalings, readings.key_of_row)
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
        """True if the user gave the sample's true values, in which case no faults are planted."""
        return self.as_sent is not None

    @property
    def is_dirty(self) -> Mask:
        """A mask of the measurement columns that had many evident faults, and so probably have subtle ones left.

        Evident faults are those that simple rules find, such as wild values and spikes. A column is dirty if over 0.5%
        of its values were taken for faults. No column counts as dirty if the user gave the true values.
        """
        return (self.faulty_share > DIRTY_SHARE) & (not self.has_truth)

    def batches(self, rows: int) -> list[Series]:
        """Return the sample's measurements cut into batches of `rows` rows, as they would have arrived in a stream."""
        batch_of_row = self.arrival // rows
        return [self.series.take(np.flatnonzero(batch_of_row == batch)) for batch in range(batch_of_row.max() + 1)]

    def bounded(self) -> Self:
        """Return the sample cut down to about 60,000 rows at most, which is as many as tuning has use for."""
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
        """Return the sample with the subtle faults that boosted trees find blanked (set to NaN).

        Only columns in which over 0.5% of the values have already been taken for faults are changed. In a clean column,
        most of what the trees doubt would be real events. Cells that a user has called sound are kept. `effort` is the
        number of cells that the trees learn from.
        """
        is_doubted = own_faults(self.series, effort) & self.is_dirty[:, None]
        if self.is_vouched_for is not None:
            is_doubted &= ~self.is_vouched_for
        values = np.where(is_doubted, np.nan, self.series.values)
        faulty_share = self.faulty_share + share_blanked(self.series.values, values)
        return replace(self, series=self.series.with_values(values), sigma=spread(values), faulty_share=faulty_share)
