"""A series with its most doubtful cells refilled by the autoregression: what suspects are measured against."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.learned.peers import peer_values
from cleanlane.steps.series import Series
from cleanlane.steps.spans import LONGEST

_PULLED = 4.5  # standard deviations


@dataclass(frozen=True)
class Reference:
    """The series as it was given, and the matrices that describe it without those cells."""

    given: Series
    model: Autoregression
    is_refilled: Mask
    values: Floats
    expected: Floats  # this and the rest: in the model's own terms
    standard: Floats
    pull: Floats
    noise: Floats
    peers: Floats | None

    @classmethod
    def of(cls, series: Series, doubted: Ints, model: Autoregression) -> Self:
        """Refill the doubted cells, and the missing ones."""
        expected = model.scaling.expected(series)
        gapped = series.with_values(model.scaling.forward(series.changed(doubted), expected))
        standard = model.complete(gapped)
        values = model.scaling.backward(standard, expected, np.arange(len(standard))[:, None])
        pull, noise = model.pull(series.with_values(standard))
        return cls(series, model, np.isnan(gapped.values), values, expected, standard, pull, noise, peer_values(gapped))

    def pulled_runs(self) -> tuple[Ints, Ints]:
        """The first and last cells of runs that the model pulls one way as a whole.

        In a restless column an offset begins with no unusual jump, but the other columns give it away.
        """
        from scipy.ndimage import maximum_filter1d

        rows, total = len(self.given), running_total(self.pull)
        stiffness = self.model.coupling.cumsum(axis=1).cumsum(axis=2).diagonal(axis1=1, axis2=2)
        room = self.given.timeline.last - np.arange(rows) + 1
        best, width = np.zeros(self.pull.shape), np.zeros(self.pull.shape, dtype=np.int64)
        for length in range(4, min(LONGEST, room.max()) + 1):
            starts = rows - length + 1
            score = np.abs(total[:, length:] - total[:, :starts])
            score *= (room[:starts] >= length) / np.sqrt(np.maximum(stiffness[:, length - 1, None], 1e-9))
            np.putmask(width[:, :starts], score > best[:, :starts], length)
            np.maximum(best[:, :starts], score, out=best[:, :starts])
        first = np.flatnonzero((best > _PULLED) & (best == maximum_filter1d(best, 9, axis=1)))
        return first, first + width.take(first) - 1


def running_total(matrix: Floats) -> Floats:
    """Each line's sum up to, but not including, each row; so it has one row more."""
    return np.pad(matrix.cumsum(axis=1), ((0, 0), (1, 0)))
