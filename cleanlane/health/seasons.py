"""Notices when most of a fleet has left the range that its sample showed, as happens when the season changes."""

import numpy as np

from cleanlane.faults import Fault, Flag
from cleanlane.health.judgements import Judgements
from cleanlane.health.profile import Profile
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings

_MEMORY = 100  # the memory of the share, in one sensor's readings. A much shorter spell of weather does not count
_FAULTS_OF_THEIR_OWN = Fault.UNIT, Fault.DEAD, Fault.FROZEN, Fault.OUT_OF_RANGE


class SeasonWatch:
    """Follows the share of each sensor's recent readings that lie outside the range that the tuning sample showed.

    The share is kept for each column of each sensor in the sample. `stale_columns` names the columns whose tuning is
    out of season.
    """

    def __init__(self, profile: Profile, schema: Schema) -> None:
        self._profile = profile
        self._names = [column.name for column in schema.numbers]
        self._outside = np.zeros((len(profile.keys), len(self._names)))
        self._has_reported = np.zeros(self._outside.shape, dtype=bool)

    def add(self, readings: Readings, judgements: Judgements) -> None:
        """Update each sensor's share of out-of-range readings with one more batch.

        Readings in a changed unit or from a broken sensor are skipped, since they say nothing of the season.
        """
        position_of = self._profile.positions
        positions = np.array([position_of.get(key, -1) for key in readings.keys])
        habits = self._profile.habits[positions]
        values = readings.values.T
        is_broken = (judgements.flag == Flag.BAD) | np.isin(judgements.fault, _FAULTS_OF_THEIR_OWN)
        counts = ~(np.isnan(values) | is_broken.T) & self._profile.is_measurement
        is_outside = (values < habits["low"][readings.key_of_row]) | (values > habits["high"][readings.key_of_row])
        cells = (readings.key_of_row[:, None] * len(self._names) + np.arange(len(self._names))).ravel()
        counted, outside = (
            np.bincount(cells, one.ravel(), habits.size).reshape(habits.shape) for one in (counts, counts & is_outside)
        )
        counted[habits["is_new"] | habits["is_odd"]] = 0
        own, counted, outside = positions[positions >= 0], counted[positions >= 0], outside[positions >= 0]
        weight = 1 - np.exp(-counted / _MEMORY)
        self._outside[own] += weight * (outside / np.maximum(counted, 1) - self._outside[own])
        self._has_reported[own] |= counted > 0

    def stale_columns(self) -> list[str]:
        """Return the names of the columns whose tuning no longer fits, as after a change of season.

        In such a column, over half of the sensors have had over half of their recent readings outside the range that
        the tuning sample showed.
        """
        is_stale = 2 * (self._outside > 0.5).sum(axis=0) > self._has_reported.sum(axis=0)
        return [self._names[line] for line in np.flatnonzero(is_stale).tolist()]
