"""Measures a lane's quality on live data, by planting faults in a copy of a batch and cleaning the copy."""

import time
from dataclasses import dataclass, replace

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.health.rescaling import rescaled, unscaled
from cleanlane.pipeline.evidence.lasting_faults import lasting_cells
from cleanlane.pipeline.evidence.weighing import run_steps
from cleanlane.pipeline.history.last_readings import Context
from cleanlane.pipeline.lane import CASCADE, Lane
from cleanlane.pipeline.preparing import arrange
from cleanlane.pipeline.repair_limits import empty_unfillable_gaps
from cleanlane.pipeline.trace import UNTOUCHED
from cleanlane.schema.readings import Readings
from cleanlane.steps.faults import loss, plant
from cleanlane.workspace.state import TunedStream


@dataclass(frozen=True)
class Probe:
    """The result of one probe: the error that was planted in a batch, and the error that the lane left.

    A probe plants faults in a copy of a live batch, and cleans the copy. The lane's F, the share of the error that it
    leaves, is estimated over many probes as the sum of `left` divided by the sum of `planted`.
    """

    planted: float
    left: float
    seconds: float  # the time that the lane took on the batch without planted faults


def probe(stream: TunedStream, lane: Lane, readings: Readings, context: Context | None, seed: int) -> Probe:
    """Plant faults in a copy of a batch, clean the copy on a lane, and return the error before and after.

    Gaps that a real batch would leave empty are left empty here too. One `seed` plants the same faults for every lane.
    Both errors are 0 for the cascade lane, whose quality follows from that of the other lanes. They are also 0 for a
    lane that was tuned only on text, or for a predictive model.
    """
    is_tuned_on_readings = lane.pipeline.main.confidence is not None
    if not is_tuned_on_readings:  # its F is of text or of a model, which planted readings say nothing about
        return Probe(planted=0.0, left=0.0, seconds=lane.seconds_per_batch)

    started = time.perf_counter()
    judgements = context.judgements if context else None
    rescalings = judgements.rescalings if judgements else None
    is_lasting = lasting_cells(judgements, readings, stream.schema) if judgements else None
    if is_lasting is not None:
        readings = replace(readings, values=np.where(is_lasting, np.nan, readings.values))
    schema = stream.schema
    series, places = arrange(readings, schema.interval, context)
    measurements = slice(len(stream.sigma))

    def scored(values: Floats) -> Floats:
        return rescaled(values[measurements], rescalings, series.timeline.key_of_row)[:, places]

    # Live data is dirty too. What the lane doubts without our faults may be a real fault, so it is no truth.
    is_sound = run_steps(lane, schema, judgements, series).found_by == UNTOUCHED
    seconds = time.perf_counter() - started
    if lane.name == CASCADE:  # with faults planted it would redo every row; its F follows from the other lanes'
        return Probe(planted=0.0, left=0.0, seconds=seconds)

    decimals = np.array([column.decimals for column in stream.schema.measurements])
    key_of_row = series.timeline.key_of_row
    as_steps_see_it = series.with_values(rescaled(series.values[measurements], rescalings, key_of_row))
    planted = plant(as_steps_see_it, stream.sigma, decimals, np.random.default_rng(seed))
    dirty = series.values.copy()
    np.copyto(dirty[measurements], unscaled(planted.values, rescalings, key_of_row), where=planted.kinds >= 0)
    cleaned = run_steps(lane, schema, judgements, series.with_values(dirty))
    empty_unfillable_gaps(cleaned, places, schema, context)
    truth = scored(np.where(is_sound, series.values, np.nan))
    return Probe(
        planted=float(loss(scored(dirty), truth, stream.sigma).sum()),
        left=float(loss(scored(cleaned.values), truth, stream.sigma).sum()),
        seconds=seconds,
    )
