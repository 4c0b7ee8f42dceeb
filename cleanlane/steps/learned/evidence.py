"""What speaks for and against each suspect: the features that the trees judge it by.

A suspect is compared with the reference as it was given, and as its remedy would leave it. The energy of either is
how much less likely than the reference the autoregression finds it. Saved trees depend on the features' order.
"""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.learned.reference import Reference, running_total
from cleanlane.steps.learned.suspects import Fault, Habits, Suspects
from cleanlane.steps.series import Series
from cleanlane.steps.spans import on_grid

SPEAK_FOR = 16  # after the column's number come this many features that can only speak for a fault
_AROUND = 12  # rows on either side that show how restless a column is at the time
_SPANS_AT_ONCE = 4000
_LARGEST = 1e30  # that LightGBM's single precision holds


@dataclass(frozen=True)
class Evidence:
    """For each suspect its features, and its remedy: divide by `factor`, then subtract `shift`."""

    features: Floats
    factor: Floats
    shift: Floats
    size: Floats  # how far the remedy moves its readings, in standard deviations

    def mended(self, suspects: Suspects, chosen: Ints) -> Floats:
        """The readings of the chosen spans after their remedies, one span after another; NaN where blanked."""
        spans = suspects.spans.where(chosen)
        factor = np.where(suspects.fault < Fault.SLIP, np.nan, self.factor)[chosen].repeat(spans.lengths)
        return suspects.values[spans.positions] / factor - self.shift[chosen].repeat(spans.lengths)


def examine(series: Series, model: Autoregression, habits: Habits) -> tuple[Suspects, Evidence]:
    """The suspects in a series, and the evidence on each."""
    suspects = Suspects.of(series, habits)
    reference = Reference.of(series, suspects.doubted(habits), model)
    suspects = suspects.with_offsets(*reference.pulled_runs())
    if not len(suspects.spans):
        return suspects, Evidence(*np.empty((4, 0)))
    # Spans are padded to one width and handled as a matrix. Most are short, so those go apart.
    is_long, scene = suspects.spans.widths > 3, _Scene(reference, habits)
    order = np.argsort(is_long, kind="stable")
    cuts = sorted({int(np.count_nonzero(~is_long)), *range(_SPANS_AT_ONCE, len(order), _SPANS_AT_ONCE)})
    parts = [_Group(suspects.where(group), scene).evidence() for group in np.split(order, cuts) if len(group)]
    own, gain, *remedy = (np.concatenate(arrays)[np.argsort(order)] for arrays in zip(*parts, strict=True))
    features = np.column_stack([suspects.spans.column, *_against_rivals(suspects, gain), own])
    return suspects, Evidence(features, *remedy)


def _against_rivals(suspects: Suspects, gain: Floats) -> list[Floats]:
    """A fault also disturbs its neighbours in time and in the other columns. The true explanation gains most."""
    spans, shares = suspects.spans, []
    rows = spans.track.row[spans.positions]
    for own in (np.maximum(gain, 0), np.maximum(gain, 0) / spans.lengths):
        best = np.zeros(spans.track.rows_in_all)
        np.maximum.at(best, rows, own.repeat(spans.lengths))
        shares.append((own + 1) / (spans.each(np.add, best[rows]) / spans.lengths + 1))
    return shares


class _Scene:
    """How restless each column, and each row, is."""

    def __init__(self, reference: Reference, habits: Habits) -> None:
        self.reference, self.habits, given = reference, habits, reference.given.values
        moves = np.abs(np.diff(given, axis=1, prepend=given[:, :1])) / habits.step[:, None]
        self.total_noise = running_total(np.minimum(np.abs(reference.noise), 6))
        self.total_moves = running_total(np.minimum(np.nan_to_num(moves), 8))
        self.others_move, self.others_repeat, self.others_are_refilled = (
            (own.sum(axis=0) - own) / max(len(given) - 1, 1)
            for own in (np.minimum(np.nan_to_num(moves), 4), (moves == 0) * 1.0, reference.is_refilled * 1.0)
        )


class _Group:
    """Some suspects, each a line of matrices that are as wide as the widest."""

    def __init__(self, suspects: Suspects, scene: _Scene) -> None:
        self.spans, self.fault, self.values, self.scene = suspects.spans, suspects.fault, suspects.values, scene
        spans, reference = self.spans, scene.reference
        self.column, self.step, across = spans.column, scene.habits.step[spans.column], np.arange(spans.widths.max())
        self.inside = across < spans.widths[:, None]
        self.cells = spans.track.cells[spans.first, None] + np.minimum(across, spans.widths[:, None] - 1)
        self.expected, self.standard, self.pull, self.refilled, given = (
            matrix.take(self.cells)
            for matrix in (
                reference.expected,
                reference.standard,
                reference.pull,
                reference.values,
                reference.given.values,
            )
        )
        self.known = self.inside & ~np.isnan(given)
        self.given = np.where(self.known, given, self.refilled)
        self.banks, self.jumps = np.array(spans.banks(self.values)), np.array(spans.jumps(self.values))
        self.held = np.where(np.isnan(self.banks).any(axis=0), 0.5, 1.0)  # with one bank, it is held from one side
        self.factor = np.where(self.fault == Fault.SLIP, spans.best_factor(self.values), 1.0)
        self.shift = self._shift() if (self.fault == Fault.OFFSET).any() else np.zeros(len(spans))
        undone = self.given / self.factor[:, None] - self.shift[:, None]
        self.mended = np.where((self.fault < Fault.SLIP)[:, None], self.refilled, undone)

    def evidence(self) -> tuple[Floats, ...]:
        """The features that need no other suspect, the gain in likelihood, and the fields of the remedy."""
        spans, habits, column, given, mended = self.spans, self.scene.habits, self.column, self.given, self.mended
        sigma, low, high = habits.sigma[column], habits.low[column, None], habits.high[column, None]
        as_given, as_mended = self._away(given), self._away(mended)
        (energy, strain), (mended_energy, mended_strain) = self._energy(as_given), self._energy(as_mended)
        gain = energy - mended_energy + np.log(self.factor) * spans.lengths
        size = self._mean(np.abs(given - mended)) / sigma
        jump, unrest, stir = (
            np.fmin(*np.abs(self.jumps)),
            *map(self._around, (self.scene.total_noise, self.scene.total_moves)),
        )
        miss = np.fmax(*np.abs(mended[:, [0, -1]].T - self.banks)) / self.step
        levels = self._mean(self.standard + as_given), self._mean(self.standard + as_mended)
        digits = self._mean(on_grid(given / self.factor[:, None], habits.decimals[column, None]))
        speak_for = [
            gain,
            gain / unrest**2,
            gain / (1 + np.abs(mended_energy)),
            gain / spans.lengths,
            strain / (mended_strain + 0.3),
            jump / self.step,
            jump / self.step / stir,
            jump / self.step / (0.2 + miss),
            jump / self.step / (0.2 + self._roughness(mended)),
            jump / np.fmax(np.fmax(*np.abs(self.jumps)), 1e-9 * self.step),
            np.where(self.factor > 1, (digits - 0.5) * spans.lengths * np.log10(self.factor), 0),
            (low - given).max(axis=1) / sigma,
            (given - high).max(axis=1) / sigma,
            np.where(self.fault == Fault.STUCK, spans.lengths / habits.run[column], 0),
        ]
        of_remedy = [
            self.fault,
            np.log10(self.factor),
            energy,
            mended_energy,
            mended_strain,
            size,
            miss,
            self._mean(given - mended) / sigma,
            *(self._mean(np.abs(readings - self.refilled)) / self.step for readings in (given, mended)),
            *map(self._roughness, (given, mended, self.refilled)),
            *levels,
            np.abs(levels[0]) - np.abs(levels[1]),
            np.maximum(low - mended, mended - high).max(axis=1) / sigma,
            *self._from_peers(as_given, as_mended),
        ]
        features = np.column_stack([*speak_for, *of_remedy, unrest, stir, *self._setting()])
        return features.clip(-_LARGEST, _LARGEST), gain, self.factor, self.shift, size

    def _setting(self) -> list[Floats | Ints | Mask]:
        """Where each span stands, whatever its remedy."""
        spans, scene, first = self.spans, self.scene, self.values[self.spans.first]
        bank_cells = spans.track.cells[[spans.first - 1, spans.stop % len(self.values)]]
        doubt_of_banks = np.fmax(*np.abs(self.banks - scene.reference.values.take(bank_cells)))
        return [
            spans.lengths,
            np.isnan(self.banks[0]) + 2 * np.isnan(self.banks[1]),
            np.where(self.held == 1, bank_cells[1] - bank_cells[0] - spans.widths, np.nan),
            doubt_of_banks / (self.step + np.fmin(*np.abs(self.jumps))),
            (np.array([*self.banks, first])[:, :, None] == scene.habits.rests[self.column]).any(axis=2).sum(axis=0),
            first == 0,
            self._mean(on_grid(self.given, scene.habits.decimals[self.column, None])),
            scene.others_move.take(self.cells[:, 0]),
            np.where(np.isnan(self.banks[1]), np.nan, scene.others_move.take(bank_cells[1])),
            self._mean(scene.others_repeat.take(self.cells)),
            self._mean(scene.others_are_refilled.take(self.cells)),
        ]

    def _shift(self) -> Floats:
        """The mean of the two jumps. They include the column's own movement, which one Newton step takes out."""
        shift = np.nansum(self.jumps, axis=0) / (2 * self.held)
        shifted = self._away(self.given - shift[:, None])
        slope = (self._away(self.given - (shift - 0.01 * self.step)[:, None]) - shifted) * 100
        stiffness = np.maximum((slope * self._coupled(slope)).sum(axis=1), 1e-9)
        further = (slope * (self.pull + self._coupled(shifted))).sum(axis=1) / stiffness * self.step
        leeway = np.nan_to_num(np.abs(self.jumps[0] - self.jumps[1])) + 2 * self.step
        return np.where(self.fault == Fault.OFFSET, shift + further.clip(-leeway, leeway), 0.0)

    def _away(self, readings: Floats) -> Floats:
        """How far these readings are from the reference, in the model's terms."""
        standard = self.scene.reference.model.scaling.forward(readings, self.expected, self.column[:, None])
        return (standard - self.standard) * self.inside

    def _coupled(self, away: Floats) -> Floats:
        """The pull that being so far away adds."""
        added, width = np.empty(away.shape), away.shape[1]
        for line in np.unique(self.column).tolist():
            own = self.column == line
            added[own] = away[own] @ self.scene.reference.model.coupling[line, :width, :width]
        return added * self.held[:, None]

    def _energy(self, away: Floats) -> tuple[Floats, Floats]:
        """The energy, and the typical pull on a cell in standard deviations."""
        added, stiffness = self._coupled(away), self.scene.reference.model.coupling[self.column, 0, 0]
        return (away * (self.pull + added / 2)).sum(axis=1), np.sqrt(self._mean((self.pull + added) ** 2) / stiffness)

    def _mean(self, matrix: Floats | Mask) -> Floats:
        return (matrix * self.known).sum(axis=1) / self.spans.lengths

    def _roughness(self, readings: Floats) -> Floats:
        return np.abs(np.diff(readings, axis=1)).sum(axis=1) / np.maximum(self.spans.widths - 1, 1) / self.step

    def _sides(self) -> tuple[Ints, Ints, Ints, Ints]:
        """The stretch's first row, the span's first row, the row after the span, and the stretch's last row."""
        start, timeline = self.spans.track.row[self.spans.first], self.scene.reference.given.timeline
        return (
            timeline.first[start],
            start,
            np.minimum(start + self.spans.widths, timeline.last[start]),
            timeline.last[start],
        )

    def _around(self, total: Floats) -> Floats:
        """The mean over the rows on either side, given the running total."""
        (first, start, following, last), column = self._sides(), self.column
        earlier, later = np.maximum(start - _AROUND, first), np.minimum(following + _AROUND, last) + 1
        before, after = (
            total[column, start] - total[column, earlier],
            total[column, later] - total[column, following + 1],
        )
        return (before + after + 0.7) / (start - earlier + later - following)

    def _from_peers(self, *aways: Floats) -> Floats:
        """How far each version strays from the other sensors, beyond what the banks do."""
        reference, (first, start, following, _) = self.scene.reference, self._sides()
        if reference.peers is None:
            return np.full((len(aways), len(self.spans)), np.nan)
        sides = self.column, np.array([np.maximum(start - 1, first), following])
        usual = (reference.standard[sides] - reference.peers[sides]).mean(axis=0)
        apart = self.standard - reference.peers.take(self.cells) - usual[:, None]
        seen = self.known & ~np.isnan(apart)
        count = np.where(seen.any(axis=1), seen.sum(axis=1), np.nan)
        return np.abs([np.where(seen, apart + away, 0).sum(axis=1) / count for away in aways])
