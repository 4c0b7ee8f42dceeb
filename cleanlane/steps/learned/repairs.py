"""The repair that each candidate would get, and how the autoregression rates it with and without that repair.

The *energy* of a span's readings is their negative log-likelihood under the model, less that of the reference.
With d their departure from the reference in standard values, it is d · pull + d' A'A d / 2.
"""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.compiled import compiled
from cleanlane.steps.learned.candidates import CandidateKind, Candidates
from cleanlane.steps.learned.column_norms import Norms
from cleanlane.steps.learned.reference import Reference


@dataclass(frozen=True)
class Repairs:
    """For each candidate that is not blanked, its repair: divide by `factor`, then subtract `shift`."""

    factor: Floats
    shift: Floats
    size: Floats  # for every candidate, how far its repair moves its readings on average, in σ

    def applied(self, candidates: Candidates, chosen: Ints) -> Floats:
        """The readings of the chosen candidates after their repairs, one span after another; NaN where blanked."""
        spans = candidates.spans.where(chosen)
        factor = np.where(candidates.is_blanked, np.nan, self.factor)[chosen].repeat(spans.lengths)
        return candidates.values[spans.positions] / factor - self.shift[chosen].repeat(spans.lengths)


@dataclass(frozen=True)
class _Rated:
    """The readings of some candidates, either as given or as repaired."""

    readings: Floats  # [candidate, row of its span]
    departure: Floats  # from the reference, in standard values
    energy: Floats  # for each candidate
    surprise: Floats  # for each candidate: the root mean square of its cells' pulls, in standard deviations


class BeforeAndAfter:
    """Some candidates, each `given` and `repaired`.

    Matrices are [candidate, row of its span]. They are as wide as the widest span, and a narrower span repeats its
    last cell. `neighbours` and `jumps` are [side, candidate], the side before the span first.
    """

    def __init__(self, candidates: Candidates, reference: Reference, norms: Norms) -> None:
        spans = candidates.spans
        self.candidates = candidates
        self.spans = spans
        self.column = spans.column
        self.step = norms.step[spans.column]
        self._model = reference.model

        across = np.arange(spans.widths.max())
        self._is_inside = across < spans.widths[:, None]
        self.cells = spans.track.cells[spans.first, None] + np.minimum(across, spans.widths[:, None] - 1)
        self._expected = reference.expected.take(self.cells)
        self._pull = reference.pull.take(self.cells)
        self.standard = reference.standard.take(self.cells)
        self.refilled = reference.values.take(self.cells)
        given = reference.given.values.take(self.cells)
        self.is_known = self._is_inside & ~np.isnan(given)
        given = np.where(self.is_known, given, self.refilled)

        self.neighbours = spans.banks(candidates.values)
        self.jumps = spans.jumps(candidates.values)
        self.lacks_a_neighbour = np.isnan(self.neighbours).any(axis=0)
        self._share_of_neighbours = np.where(self.lacks_a_neighbour, 0.5, 1.0)

        self.factor = np.where(candidates.kind == CandidateKind.SLIP, spans.best_factor(candidates.values), 1.0)
        self.shift = self._best_shift(given)
        undone = given / self.factor[:, None] - self.shift[:, None]
        self.given = self._rated(given)
        self.repaired = self._rated(np.where(candidates.is_blanked[:, None], self.refilled, undone))

        # The log-likelihood that the repair gains. The last term is the Jacobian of dividing by the factor.
        self.gain = self.given.energy - self.repaired.energy + np.log(self.factor) * spans.lengths
        self.size = self.mean(np.abs(given - self.repaired.readings)) / norms.sigma[spans.column]

    def mean(self, matrix: Floats | Mask) -> Floats:
        """Each candidate's mean over its known cells."""
        return (matrix * self.is_known).sum(axis=1) / self.spans.lengths

    def roughness(self, readings: Floats) -> Floats:
        """Each candidate's mean absolute step, in usual steps."""
        return np.abs(np.diff(readings, axis=1)).sum(axis=1) / np.maximum(self.spans.widths - 1, 1) / self.step

    def _best_shift(self, given: Floats) -> Floats:
        """The size of each offset; 0 for the other kinds.

        It begins as the mean of the jumps. Those include the column's own movement, which one Newton step on the
        energy takes out. That step is limited to the difference between the jumps, plus two usual steps.
        """
        is_offset = self.candidates.kind == CandidateKind.OFFSET
        if not is_offset.any():
            return np.zeros(len(self.spans))
        shift = np.nansum(self.jumps, axis=0) / (2 * self._share_of_neighbours)
        departure = self._departure(given - shift[:, None])
        # The change of the departure for each usual step, by a finite difference of a hundredth of one.
        slope = (self._departure(given - (shift - 0.01 * self.step)[:, None]) - departure) * 100
        gradient = (slope * (self._pull + self._added_pull(departure))).sum(axis=1)
        curvature = np.maximum((slope * self._added_pull(slope)).sum(axis=1), 1e-9)
        newton_step = gradient / curvature * self.step
        limit = np.nan_to_num(np.abs(self.jumps[0] - self.jumps[1])) + 2 * self.step
        return np.where(is_offset, shift + newton_step.clip(-limit, limit), 0.0)

    def _rated(self, readings: Floats) -> _Rated:
        departure = self._departure(readings)
        added_pull = self._added_pull(departure)
        precision = self._model.coupling[self.column, 0, 0]
        return _Rated(
            readings=readings,
            departure=departure,
            energy=(departure * (self._pull + added_pull / 2)).sum(axis=1),
            surprise=np.sqrt(self.mean((self._pull + added_pull) ** 2) / precision),
        )

    def _departure(self, readings: Floats) -> Floats:
        """How far these readings are from the reference, in standard values; 0 in the padding."""
        standard = self._model.scaling.forward(readings, self._expected, self.column[:, None])
        return (standard - self.standard) * self._is_inside

    def _added_pull(self, departure: Floats) -> Floats:
        """A'A d, the pull that a departure adds. A span with one neighbour is pulled back by half as much."""
        added = np.zeros(departure.shape)
        _add_pulls(self._model.coupling, self.column, self.spans.widths, np.ascontiguousarray(departure), added)
        return added * self._share_of_neighbours[:, None]


@compiled
def _add_pulls(coupling: Floats, column: Ints, widths: Ints, departure: Floats, added: Floats) -> None:
    for span in range(len(column)):
        own = added[span]
        for moved in range(widths[span]):
            pulls = coupling[column[span], moved]
            distance = departure[span, moved]
            for pulled in range(widths[span]):
                own[pulled] += pulls[pulled] * distance
