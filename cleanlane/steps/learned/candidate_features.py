"""The features by which the trees tell faults from real events, one row for each candidate.

Saved trees find a feature by its place, so neither the order nor the meaning of these may change.
A *step* is the column's usual step. See `repairs.py` for energy, gain and surprise.
"""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Floats, Ints
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.learned.candidates import CandidateKind, Candidates
from cleanlane.steps.learned.column_norms import Norms
from cleanlane.steps.learned.reference import Reference, running_total
from cleanlane.steps.learned.repairs import BeforeAndAfter, Repairs
from cleanlane.steps.learned.trees import FeatureMatrix, NamedFeatures
from cleanlane.steps.series import Series
from cleanlane.steps.spans import Spans, on_grid

RISING_FEATURES = 16  # those of `_against_rivals` and `_signs_of_a_fault`: more of one never makes a fault less likely

_ROWS_AROUND = 12  # on either side, which show how noisy a column is at the time
_WIDEST_NARROW_SPAN = 3  # rows
_SPANS_AT_ONCE = 4000  # which bounds the memory of a `BeforeAndAfter`
_LARGEST = 1e30  # that LightGBM's single precision holds

# Caps, so that one wild cell does not decide a mean.
_MOST_NOISE = 6  # standard deviations
_MOST_MOVE = 8  # steps
_MOST_MOVE_OF_OTHERS = 4  # steps


@dataclass(frozen=True)
class Described:
    """The candidates in a series, each with its repair and its features."""

    candidates: Candidates
    repairs: Repairs
    features: FeatureMatrix


def describe_candidates(series: Series, model: Autoregression, norms: Norms) -> Described:
    """Find the candidates in a series, and compute the repair and the features of each."""
    candidates = Candidates.of(series, norms)
    reference = Reference.of(series, candidates.doubted_cells(norms), model)
    candidates = candidates.with_offsets(*reference.pulled_runs())
    if not len(candidates):
        nothing = np.empty(0)
        return Described(candidates, Repairs(factor=nothing, shift=nothing, size=nothing), FeatureMatrix.empty())

    activity = _Activity(reference, norms)
    gain, factor, shift, size = np.empty((4, len(candidates)))
    groups = _groups(candidates.spans)
    parts = []
    for group in groups:
        comparison = BeforeAndAfter(candidates.where(group), reference, norms)
        parts.append(_GroupFeatures(comparison, reference, norms, activity).matrix())
        gain[group] = comparison.gain
        factor[group] = comparison.factor
        shift[group] = comparison.shift
        size[group] = comparison.size
    own = FeatureMatrix.stacked(parts).rows(np.argsort(np.concatenate(groups)))
    leading: NamedFeatures = {
        # The number of the candidate's column, as a category.
        "column": candidates.spans.column,
        **_against_rivals(candidates.spans, gain),
    }
    return Described(candidates, Repairs(factor=factor, shift=shift, size=size), FeatureMatrix.of(leading).beside(own))


def _groups(spans: Spans) -> list[Ints]:
    """The spans in groups to compare at once. Each is padded to its widest span, so the many narrow ones go apart."""
    is_wide = spans.widths > _WIDEST_NARROW_SPAN
    order = np.argsort(is_wide, kind="stable")
    cuts = sorted({int(np.count_nonzero(~is_wide)), *range(_SPANS_AT_ONCE, len(order), _SPANS_AT_ONCE)})
    return [group for group in np.split(order, cuts) if len(group)]


def _against_rivals(spans: Spans, gain: Floats) -> NamedFeatures:
    """A fault also makes candidates of the cells around it, in any column. The true one gains most."""
    rows = spans.track.row[spans.positions]

    def share_of_best(score: Floats) -> Floats:
        best = np.zeros(spans.track.rows_in_all)
        np.maximum.at(best, rows, score.repeat(spans.lengths))
        return (score + 1) / (spans.each(np.add, best[rows]) / spans.lengths + 1)

    gain = np.maximum(gain, 0)
    return {
        # Its gain, over the best gain of any candidate in the same rows.
        "gain_against_rivals": share_of_best(gain),
        # The same, for the gain of each reading.
        "gain_per_reading_against_rivals": share_of_best(gain / spans.lengths),
    }


class _Activity:
    """How much each column moves along the series, and what the other columns do in each row."""

    def __init__(self, reference: Reference, norms: Norms) -> None:
        given = reference.given.values
        moves = np.abs(np.diff(given, axis=1, prepend=given[:, :1])) / norms.step[:, None]
        known_moves = np.nan_to_num(moves)
        self.total_noise = running_total(np.minimum(np.abs(reference.noise), _MOST_NOISE))
        self.total_moves = running_total(np.minimum(known_moves, _MOST_MOVE))
        self.others_move = _mean_of_other_columns(np.minimum(known_moves, _MOST_MOVE_OF_OTHERS))
        self.others_repeat = _mean_of_other_columns((moves == 0).astype(np.float64))
        self.others_are_refilled = _mean_of_other_columns(reference.is_refilled.astype(np.float64))


def _mean_of_other_columns(matrix: Floats) -> Floats:
    return (matrix.sum(axis=0) - matrix) / max(len(matrix) - 1, 1)


class _GroupFeatures:
    """The features of one group of candidates: all those that need no other candidate."""

    def __init__(self, comparison: BeforeAndAfter, reference: Reference, norms: Norms, activity: _Activity) -> None:
        self._comparison = comparison
        self._reference = reference
        self._norms = norms
        self._activity = activity

        spans = comparison.spans
        self._first_row = spans.track.row[spans.first]
        self._stretch_first = reference.given.timeline.first[self._first_row]
        self._stretch_last = reference.given.timeline.last[self._first_row]
        self._row_after = np.minimum(self._first_row + spans.widths, self._stretch_last)

        # What several features share.
        self._sigma = norms.sigma[spans.column]
        self._low, self._high = norms.low[spans.column, None], norms.high[spans.column, None]
        self._decimals = norms.decimals[spans.column, None]
        self._noise_around = self._mean_around(activity.total_noise)
        self._moves_around = self._mean_around(activity.total_moves)
        self._smaller_jump = np.fmin(*np.abs(comparison.jumps))
        repaired_ends = comparison.repaired.readings[:, [0, -1]].T
        self._repaired_jump = np.fmax(*np.abs(repaired_ends - comparison.neighbours)) / comparison.step
        self._repaired_roughness = comparison.roughness(comparison.repaired.readings)

    def matrix(self) -> FeatureMatrix:
        """One row for each candidate."""
        features = FeatureMatrix.of(self._signs_of_a_fault() | self._of_the_repair() | self._of_the_surroundings())
        return FeatureMatrix(features.names, features.values.clip(-_LARGEST, _LARGEST))

    def _signs_of_a_fault(self) -> NamedFeatures:
        """A small number in a divisor keeps a ratio finite where the divisor is near zero."""
        comparison = self._comparison
        given, repaired = comparison.given, comparison.repaired
        gain = comparison.gain
        factor = comparison.factor
        lengths = comparison.spans.lengths
        jump = self._smaller_jump / comparison.step
        larger_jump = np.fmax(np.fmax(*np.abs(comparison.jumps)), 1e-9 * comparison.step)
        share_on_grid = comparison.mean(on_grid(given.readings / factor[:, None], self._decimals))
        is_stuck = comparison.candidates.kind == CandidateKind.STUCK
        return {
            # The log-likelihood that the repair gains.
            "gain": gain,
            # The gain, over the square of the model's noise in the rows around.
            "gain_over_noise": gain / self._noise_around**2,
            # The gain, over the energy that the repair leaves.
            "gain_over_energy_left": gain / (1 + np.abs(repaired.energy)),
            # The gain for each reading.
            "gain_per_reading": gain / lengths,
            # The surprise as given, over the surprise as repaired.
            "surprise_ratio": given.surprise / (repaired.surprise + 0.3),
            # The smaller of the jumps at its two ends, in steps.
            "jump": jump,
            # That jump, over the mean move in the rows around.
            "jump_over_moves": jump / self._moves_around,
            # That jump, over the larger jump that the repair leaves.
            "jump_over_repaired_jump": jump / (0.2 + self._repaired_jump),
            # That jump, over the mean step inside the repaired span.
            "jump_over_roughness": jump / (0.2 + self._repaired_roughness),
            # The smaller jump over the larger: 1 if it returns by as much as it left.
            "jump_symmetry": self._smaller_jump / larger_jump,
            # For a slip upward, the trailing zeros that speak for it, less those that are lacking.
            "trailing_zeros": np.where(factor > 1, (share_on_grid - 0.5) * lengths * np.log10(factor), 0),
            # How far its lowest reading is below the sample's range, in σ.
            "below_range": (self._low - given.readings).max(axis=1) / self._sigma,
            # How far its highest reading is above the sample's range, in σ.
            "above_range": (given.readings - self._high).max(axis=1) / self._sigma,
            # For a stuck run, its length in usual runs.
            "stuck_length": np.where(is_stuck, lengths / self._norms.run[comparison.column], 0),
        }

    def _of_the_repair(self) -> NamedFeatures:
        comparison = self._comparison
        given, repaired = comparison.given, comparison.repaired
        level = comparison.mean(comparison.standard + given.departure)
        repaired_level = comparison.mean(comparison.standard + repaired.departure)
        repaired_outside = np.maximum(self._low - repaired.readings, repaired.readings - self._high)
        from_peers, repaired_from_peers = self._from_peers()
        return {
            # Its `CandidateKind`.
            "kind": comparison.candidates.kind,
            # For a slip, its power of ten; otherwise 0.
            "log_factor": np.log10(comparison.factor),
            # The energy as given.
            "energy": given.energy,
            # The energy as repaired.
            "repaired_energy": repaired.energy,
            # The surprise as repaired.
            "repaired_surprise": repaired.surprise,
            # The mean absolute change that the repair makes, in σ.
            "repair_size": comparison.size,
            # The larger jump that the repair leaves, in steps.
            "repaired_jump": self._repaired_jump,
            # The mean of given less repaired, in σ: positive if the readings are too high.
            "signed_repair_size": comparison.mean(given.readings - repaired.readings) / self._sigma,
            # The mean distance of the given readings from the reference, in steps.
            "from_reference": comparison.mean(np.abs(given.readings - comparison.refilled)) / comparison.step,
            # The same, as repaired.
            "repaired_from_reference": (
                comparison.mean(np.abs(repaired.readings - comparison.refilled)) / comparison.step
            ),
            # The mean step inside the span as given, in steps.
            "roughness": comparison.roughness(given.readings),
            # The same, as repaired.
            "repaired_roughness": self._repaired_roughness,
            # The same, in the reference.
            "reference_roughness": comparison.roughness(comparison.refilled),
            # The mean standard value as given: how unusual its level is for the sensor and the time of day.
            "level": level,
            # The same, as repaired.
            "repaired_level": repaired_level,
            # How much nearer to the usual level the repair brings it.
            "level_gain": np.abs(level) - np.abs(repaired_level),
            # How far the repaired readings reach outside the sample's range, in σ; negative if they are inside.
            "repaired_outside_range": repaired_outside.max(axis=1) / self._sigma,
            # How far the given readings stray from the other sensors, in standard values.
            "from_peers": from_peers,
            # The same, as repaired.
            "repaired_from_peers": repaired_from_peers,
        }

    def _of_the_surroundings(self) -> NamedFeatures:
        """The features that do not depend on the repair."""
        comparison = self._comparison
        activity = self._activity
        spans = comparison.spans
        values = comparison.candidates.values
        first_value = values[spans.first]
        lacks_before, lacks_after = np.isnan(comparison.neighbours)
        neighbour_cells = spans.track.cells[[spans.first - 1, spans.stop % len(values)]]
        cell_before, cell_after = neighbour_cells
        neighbour_error = np.fmax(*np.abs(comparison.neighbours - self._reference.values.take(neighbour_cells)))
        around_jumps = np.array([*comparison.neighbours, first_value])
        is_resting = (around_jumps[:, :, None] == self._norms.rests[comparison.column]).any(axis=2)
        return {
            # The model's mean absolute noise in the rows around, in standard deviations.
            "noise_around": self._noise_around,
            # The mean move in the rows around, in steps.
            "moves_around": self._moves_around,
            # How many readings it has.
            "length": spans.lengths,
            # Which neighbours it lacks: 0 for none, 1 for the one before, 2 for the one after, 3 for both.
            "lacking_neighbours": lacks_before + 2 * lacks_after,
            # One more than the missing cells between it and its two neighbours.
            "gap_to_neighbours": np.where(
                comparison.lacks_a_neighbour, np.nan, cell_after - cell_before - spans.widths
            ),
            # How far a neighbour is from the reference, over the jump: high if the neighbour is the fault.
            "neighbour_error": neighbour_error / (comparison.step + self._smaller_jump),
            # How many of its neighbours and its first reading are on a resting value.
            "resting_values": is_resting.sum(axis=0),
            # Whether its first reading is zero.
            "starts_at_zero": first_value == 0,
            # The share of its readings that have no more than the column's usual decimals.
            "usual_decimals": comparison.mean(on_grid(comparison.given.readings, self._decimals)),
            # The other columns' mean move into its first row, in their steps.
            "others_move_at_start": activity.others_move.take(comparison.cells[:, 0]),
            # The same, into the row of the neighbour after it.
            "others_move_at_end": np.where(lacks_after, np.nan, activity.others_move.take(cell_after)),
            # The share of the other columns' cells, in its rows, that repeat their last value.
            "others_repeat": comparison.mean(activity.others_repeat.take(comparison.cells)),
            # The share of the other columns' cells, in its rows, that are missing or doubted.
            "others_refilled": comparison.mean(activity.others_are_refilled.take(comparison.cells)),
        }

    def _mean_around(self, total: Floats) -> Floats:
        """The mean over the rows on either side of each span, within its stretch, given their running total.

        One more row, of 0.7, is counted. It gives a usual figure to a span that has no rows around it.
        """
        column = self._comparison.column
        start = np.maximum(self._first_row - _ROWS_AROUND, self._stretch_first)
        stop = np.minimum(self._row_after + _ROWS_AROUND, self._stretch_last) + 1
        before = total[column, self._first_row] - total[column, start]
        after = total[column, stop] - total[column, self._row_after + 1]
        return (before + after + 0.7) / (self._first_row - start + stop - self._row_after)

    def _from_peers(self) -> Floats:
        """The mean distance from the other sensors, less that of the rows on either side: as given, and as repaired."""
        comparison = self._comparison
        reference = self._reference
        if reference.peers is None:
            return np.full((2, len(comparison.spans)), np.nan)
        row_before = np.maximum(self._first_row - 1, self._stretch_first)
        sides = comparison.column, np.array([row_before, self._row_after])
        at_sides = (reference.standard[sides] - reference.peers[sides]).mean(axis=0)
        distance = comparison.standard - reference.peers.take(comparison.cells) - at_sides[:, None]
        is_seen = comparison.is_known & ~np.isnan(distance)
        count = np.where(is_seen.any(axis=1), is_seen.sum(axis=1), np.nan)
        versions = comparison.given, comparison.repaired
        return np.abs([np.where(is_seen, distance + version.departure, 0).sum(axis=1) / count for version in versions])
