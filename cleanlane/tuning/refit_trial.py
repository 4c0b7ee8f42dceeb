"""Compares a tuned lane with its refit for a changed schema, and combines the two column by column.

The tuned lane is the one from before the columns changed, and the refit is a lane that is tuned afresh for the new
columns.
"""

from dataclasses import dataclass, replace

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.health.monitor import Monitor
from cleanlane.io.table import Table
from cleanlane.pipeline.lane import Lane
from cleanlane.pipeline.pipelines import GONE, LanePipeline, PlainPipeline, RefitPipeline
from cleanlane.schema.model import Schema
from cleanlane.steps.faults import FAULTS, loss
from cleanlane.tuning.objectives.base import EPSILON, HARM
from cleanlane.tuning.objectives.folds import MOST_COPIES, PlantedBatch
from cleanlane.tuning.sample.screened_sample import Sample
from cleanlane.workspace.state import TunedStream

_CELLS_SCORED = 120_000
_FEWEST_BATCH_ROWS = 200
# Only the kinds of fault that detectors are trained on are planted. The others would only hide a gain.
_FAULT_RATES = np.array([1.0 if fault.is_taught else 0.0 for fault in FAULTS])

# A smaller gain than these is as likely luck.
_GAIN_BY_NEW_COLUMNS = 0.05  # of a column's loss
_GAIN_BY_REFIT_ALONE = 0.2  # of a column's loss
_GAIN_TO_TAKE_OVER = 0.35  # of the whole loss


@dataclass(frozen=True)
class ColumnErrors:
    """The error that a pipeline leaves in each measurement column, summed over the held-out batches."""

    left: Floats  # the error that is left after cleaning
    loss: Floats  # that error, plus a penalty for each good cell that was changed

    def of_lines(self, lines: Ints) -> "ColumnErrors":
        """Return the errors of only the columns whose indices are in `lines`."""
        return ColumnErrors(left=self.left[lines], loss=self.loss[lines])


class HeldOutBatches:
    """The test data for comparing a tuned lane with its refit: batches with planted faults.

    The batches are cut from rows that neither the tuned lanes nor the refit have learned from.
    """

    def __init__(self, rows: Table, stream: TunedStream, batch_rows: int) -> None:
        readings = stream.schema.read(rows)
        judgements = (
            Monitor(stream.health, len(readings.keys)).advance(readings, stream.schema).judgements
            if stream.health
            else None
        )
        sample = Sample.of(readings, stream.schema, judgements=judgements)
        self._sigma = stream.sigma
        self._batches = []
        if len(self._sigma):
            rng = np.random.default_rng(0)
            copies = int(np.clip(_CELLS_SCORED // max(sample.series.values.size, 1), 1, MOST_COPIES))
            self._batches = [
                PlantedBatch.of(batch, self._sigma, sample.decimals, rng, _FAULT_RATES)
                for batch in sample.batches(max(batch_rows, _FEWEST_BATCH_ROWS)) * copies
            ]
        self.planted_error = self.errors(PlainPipeline()).left

    def errors(self, pipeline: LanePipeline, hidden_lines: Ints | None = None) -> ColumnErrors:
        """Clean every held-out batch with a pipeline, and return the error that is left in each column.

        The columns whose indices are in `hidden_lines` are set to NaN before the pipeline sees them.
        """
        left = np.zeros(len(self._sigma))
        with_harm = np.zeros(len(self._sigma))
        for dirty, truth in self._batches:
            given = dirty.values.copy()
            if hidden_lines is not None:
                given[hidden_lines] = np.nan
            cleaned = pipeline.trace(dirty.with_values(given), held_kinds=()).values
            error = loss(cleaned, truth, self._sigma).sum(axis=1)
            harmed = ((given == truth) & (cleaned != truth)).sum(axis=1)
            left += error
            with_harm += error + HARM * harmed
        return ColumnErrors(left=left, loss=with_harm)


@dataclass(frozen=True)
class CombinedLane:
    """A lane for a changed schema that `combine` has made from a tuned lane and its refit.

    The record also has F (the share of the planted error that is left) of the tuned lane and of the new lane. Both are
    measured on the columns that the old and the new schema share.
    """

    lane: Lane
    failure_before: float = 0.0  # the tuned lane's F; 0 if the schemas share no measurement
    failure_after: float = 0.0
    improved: tuple[str, ...] = ()  # the shared columns that the new lane cleans better


def combine(
    tuned: Lane, refitted: Lane, tuned_schema: Schema, schema: Schema, held_out: HeldOutBatches
) -> CombinedLane:
    """Return a lane for the changed schema that uses the refit only where it clearly beats the tuned lane.

    The tuned lane is the one from before the columns changed, and the refit was tuned afresh for the new columns. In
    each column that both have, a gap gets w × the refit's fill + (1 − w) × the tuned lane's fill. The weight w is 0, ½
    or 1, depending on the errors in the held-out batches. A refit that is far better overall replaces the tuned lane
    entirely.
    """
    line_of_name = {column.name: line for line, column in enumerate(schema.measurements)}
    current_lines = np.array([line_of_name.get(column.name, GONE) for column in tuned_schema.measurements], np.int64)
    shared = current_lines[current_lines != GONE]
    added = np.setdiff1d(np.arange(len(line_of_name)), shared)
    if not len(shared):
        return CombinedLane(refitted)

    def weighted(shared_weights: Floats | float) -> RefitPipeline:
        weights = np.zeros(len(line_of_name))
        weights[shared] = shared_weights
        return RefitPipeline(
            main=refitted.pipeline.main, tuned=tuned, current_lines=current_lines, refit_weights=weights
        )

    def errors(pipeline: LanePipeline, hidden_lines: Ints | None = None) -> ColumnErrors:
        return held_out.errors(pipeline, hidden_lines).of_lines(shared)

    as_tuned = errors(weighted(0))
    best = as_tuned
    weights = np.zeros(len(shared))
    if not all(step.is_rule for step in refitted.steps):  # rules make no use of other columns
        half = errors(weighted(0.5))
        whole = errors(weighted(1))
        # The held-out rows come right after those refitted on, which flatters the refit. So a gain must also be owed to
        # the new columns, or else be far clearer; and the tuned fill keeps half its weight unless that costs much.
        needed_gain = np.full(len(shared), _GAIN_BY_REFIT_ALONE)
        if len(added):
            without_new_columns = errors(weighted(0.5), hidden_lines=added)
            needed_gain[half.loss < (1 - _GAIN_BY_NEW_COLUMNS) * without_new_columns.loss] = _GAIN_BY_NEW_COLUMNS
        gets_half = half.loss < (1 - needed_gain) * as_tuned.loss
        gets_whole = gets_half & (whole.loss < (1 - _GAIN_BY_REFIT_ALONE) * half.loss)
        choices = [gets_whole, gets_half]
        weights = np.select(choices, [1.0, 0.5], 0.0)
        best = ColumnErrors(
            left=np.select(choices, [whole.left, half.left], as_tuned.left),
            loss=np.select(choices, [whole.loss, half.loss], as_tuned.loss),
        )

    pipeline: LanePipeline = weighted(weights)
    improved = shared[weights > 0]
    alone = errors(refitted.pipeline)
    if alone.loss.sum() < (1 - _GAIN_TO_TAKE_OVER) * best.loss.sum():  # as when the key has gone
        pipeline = refitted.pipeline
        improved = shared
        best = alone

    planted = max(held_out.planted_error[shared].sum(), EPSILON)
    before = as_tuned.left.sum() / planted
    after = best.left.sum() / planted
    return CombinedLane(
        lane=replace(refitted, pipeline=pipeline, failure=float(tuned.failure * after / max(before, EPSILON))),
        failure_before=before,
        failure_after=after,
        improved=tuple(schema.measurements[line].name for line in improved),
    )
