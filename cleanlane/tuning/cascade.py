"""Tunes the cascade lane, which cleans a batch with `fast` and then redoes the doubtful rows with `thorough`.

A row is doubtful if a linear model gives one of its cells a score above a threshold. Tuning chooses that threshold.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.pipeline.cascade_doubts import Doubts
from cleanlane.pipeline.lane import CASCADE, Lane
from cleanlane.pipeline.pipelines import CascadePipeline, LanePipeline
from cleanlane.steps.faults import loss
from cleanlane.tuning.objectives.base import EPSILON
from cleanlane.tuning.objectives.folds import PlantedBatch
from cleanlane.tuning.sample.screened_sample import Sample

_THRESHOLDS = (24.0, 16.0, 10.0, 6.0, 3.0)  # cheapest first
# The rate of planted faults, as a multiple of the usual rate. At the usual rate every row is redone, whatever the
# threshold.
_FAULT_RATE = 0.1
_GAIN_WANTED = 0.85  # of thorough's gain over fast
_MOST_ROWS_REDONE = 0.15  # Past this share, the cascade would take over half of thorough's time.
_BATCH_ROWS = 500
_FEWEST_BATCHES = 2


class _Trial(NamedTuple):
    """The error that a pipeline left in batches with planted faults, and the share of the rows that it redid.

    Only the cascade redoes rows: it cleans those that are doubtful after `fast` again with `thorough`.
    """

    error_left: float
    share_redone: float  # of the rows


def cascade_of(fast: Lane, thorough: Lane, sample: Sample, cells: int, seed: int) -> Lane:
    """Return the cascade lane, which runs `fast` and lets `thorough` redo the rows that are in doubt.

    A row is in doubt if a linear model gives one of its cells a score above a threshold. The highest threshold is
    chosen that keeps 85% of thorough's gain, which is how much less error it leaves than `fast`. If none does so while
    redoing at most 15% of the rows, the lowest one within that limit is chosen, or else the highest of all.

    The thresholds are tried on about `cells` cells of the sample, with faults planted at a tenth of the usual rate.
    """
    doubts = Doubts.fit(sample.series)
    batches = _planted_batches(sample, cells, np.random.default_rng(seed))
    fast_error = _try(fast.pipeline, batches, sample.sigma).error_left
    thorough_error = _try(thorough.pipeline, batches, sample.sigma).error_left

    def pipeline_with(doubts: Doubts) -> CascadePipeline:
        return CascadePipeline(fast=fast.pipeline, thorough=thorough.pipeline, doubts=doubts)

    for threshold in _THRESHOLDS:
        trial = _try(pipeline_with(replace(doubts, threshold=threshold)), batches, sample.sigma)
        if threshold != _THRESHOLDS[0] and trial.share_redone > _MOST_ROWS_REDONE:
            break
        gain = (fast_error - trial.error_left) / max(fast_error - thorough_error, EPSILON)
        doubts = replace(doubts, threshold=threshold, gain=float(np.clip(gain, 0, 1)))
        if doubts.gain >= _GAIN_WANTED:
            break
    return replace(fast, name=CASCADE, pipeline=pipeline_with(doubts))


def _planted_batches(sample: Sample, cells: int, rng: np.random.Generator) -> list[PlantedBatch]:
    """Return random batches of the sample with a few faults planted, about `cells` cells in all.

    If the sample is short, its batches are used several times.
    """
    batches = sample.batches(_BATCH_ROWS)
    wanted = max(cells // _BATCH_ROWS // len(sample.sigma), _FEWEST_BATCHES)
    return [
        PlantedBatch.of(batches[number], sample.sigma, sample.decimals, rng, _FAULT_RATE)
        for number in np.resize(rng.permutation(len(batches)), wanted)
    ]


def _try(pipeline: LanePipeline, batches: Sequence[PlantedBatch], sigma: Floats) -> _Trial:
    error_left = 0.0
    rows_redone = 0
    for batch in batches:
        trace = pipeline.trace(batch.dirty, held_kinds=())
        error_left += float(loss(trace.values, batch.truth, sigma).sum())
        rows_redone += trace.redone
    return _Trial(error_left, share_redone=rows_redone / sum(len(batch.dirty) for batch in batches))
