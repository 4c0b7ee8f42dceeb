"""Which rows of a finished batch a change of the labels affects."""

from collections.abc import Sequence

import numpy as np

from cleanlane.arrays import Ints, Mask
from cleanlane.faults import Fault
from cleanlane.health.detectors.recalibration import LEEWAY
from cleanlane.labels.label import Label, Verdict
from cleanlane.labels.marks import Marks
from cleanlane.pipeline.history.last_readings import Context
from cleanlane.pipeline.preparing import arrange
from cleanlane.schema.model import DEFAULT_MAX_FILL, Schema
from cleanlane.schema.readings import Places, Readings


def affected_rows(readings: Readings, schema: Schema, context: Context, earlier: Sequence[Label], reach: int) -> Mask:
    """Those with a cell that the `earlier` labels saw otherwise than the context's do.

    Their neighbours within `reach` are affected too, since a repair is estimated from its neighbours.
    """
    if set(earlier) == set(context.labels):
        return np.zeros(len(readings), dtype=bool)
    series, places = arrange(readings, schema.interval, context)
    timeline = series.timeline
    with_history = Places(timeline.key_of_row, readings.keys, None if readings.times is None else timeline.times)
    numbers = {label: number for number, label in enumerate({*earlier, *context.labels})}

    def effects(labels: Sequence[Label]) -> list[Ints | Mask]:
        marks = Marks.of(labels, with_history, schema)
        own = np.array([*(numbers[label] for label in labels), -1])
        is_settling = timeline.times - marks.recalibrated <= max(DEFAULT_MAX_FILL, LEEWAY) * (schema.interval or 0)
        alarms = np.zeros(series.values.shape, dtype=bool)
        if context.verdicts:
            verdicts = marks.at(places).overruling(context.verdicts, readings.times, schema.interval)
            alarms[:, places] = verdicts.fault != Fault.NONE
        return [
            np.where(marks.called(Verdict.SOUND), -2, own[marks.judged_by]),
            own[marks.corrected_by],
            is_settling,
            alarms,
        ]

    differs = np.not_equal(effects(earlier), effects(context.labels)).any(axis=(0, 1))
    is_affected = np.zeros(len(series), dtype=bool)
    is_affected[timeline.neighbourhood(np.flatnonzero(differs), (reach, reach))] = True
    return is_affected[places]


def with_neighbours(rows: Ints, readings: Readings, reach: int) -> tuple[Ints, Mask]:
    """For each sensor, all from so far before the first of these rows to so far after the last.

    Also returns, for each key, whether they include its first row, which its history leads up to.
    """
    series, places = arrange(readings, None)
    timeline = series.timeline
    first = np.full(len(readings.keys), len(readings) + reach)
    last = np.full(len(readings.keys), -1 - reach)
    np.minimum.at(first, readings.key_of_row[rows], places[rows])
    np.maximum.at(last, readings.key_of_row[rows], places[rows])
    is_chosen = (places >= first[readings.key_of_row] - reach) & (places <= last[readings.key_of_row] + reach)
    starts = timeline.key_of_row.searchsorted(np.arange(len(readings.keys)))
    return np.flatnonzero(is_chosen), starts >= first - reach
