"""Finds the rows of a finished batch that a change of the labels affects."""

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
    """Return a mask of the batch's rows that are affected by the change from the `earlier` labels to `context.labels`.

    A row is affected if the two sets of labels treat one of its cells differently. The same sensor's rows within
    `reach` rows of it are affected too, since a repair is estimated from its neighbours.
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
        if context.judgements:
            judgements = marks.at(places).overruling(context.judgements, readings.times, schema.interval)
            alarms[:, places] = judgements.fault != Fault.NONE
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
