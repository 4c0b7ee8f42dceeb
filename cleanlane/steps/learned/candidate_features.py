"""The features by which boosted trees tell faults from real events, with one record for each candidate.

A *candidate* is a run of readings that may be a fault, and its *neighbours* are the readings just before and after it.
The *reference* is the series with its doubtful cells refilled by the autoregression. A *step*, as a unit, is the
column's usual change between readings, and σ is its standard deviation. A candidate's *energy* is its negative
log-likelihood under the autoregression, less that of the reference. Its *surprise* is how many standard deviations its
readings lie from what all other cells imply.

Saved trees find a feature by its name. So a feature may be added or moved, but one whose meaning changes needs a new
name.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.compiled import compiled, inlined, shared
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.learned.candidates import CandidateKind, Candidates, find_candidates
from cleanlane.steps.learned.column_norms import NormRecords, Norms
from cleanlane.steps.learned.reference import Reference
from cleanlane.steps.learned.repairs import (
    CandidateRows,
    Span,
    best_shift,
    is_known,
    rating,
    read_as_given,
    refill,
    undo,
)
from cleanlane.steps.learned.trees import FeatureMatrix, FeatureRecords, feature_type
from cleanlane.steps.series import Series
from cleanlane.steps.spans import best_factor, is_among, is_on_grid, larger, neighbours, smaller, spread_out, width_of
from cleanlane.steps.track import Track

# The trees are constrained so that a higher value of one of these features never makes a fault less likely.
# In the comments, "it" is the candidate, and the *gain* is the log-likelihood that its repair gains.
SIGNS_OF_A_FAULT = (
    "gain_against_rivals",  # its gain, over the best gain of any candidate in the same rows
    "gain_per_reading_against_rivals",  # the same, for the gain of each reading
    "gain",
    "gain_over_noise",  # the gain, over the square of `noise_around`
    "gain_over_energy_left",  # the gain, over the energy that the repair leaves
    "gain_per_reading",
    "surprise_ratio",  # the surprise as given, over the surprise as repaired
    "jump",  # the smaller of the jumps at its two ends, in steps
    "jump_over_moves",  # that jump, over `moves_around`
    "jump_over_repaired_jump",
    "jump_over_roughness",  # that jump, over `repaired_roughness`
    "jump_symmetry",  # the smaller jump over the larger: 1 if it returns by as much as it left
    "trailing_zeros",  # for a slip upward, the trailing zeros that speak for a slip, less those that are lacking
    "below_range",  # how far its lowest reading is below the sample's range, in σ
    "above_range",  # how far its highest reading is above that range, in σ
    "stuck_length",  # for a stuck run, its length in usual runs
)
_OF_THE_REPAIR = (
    "kind",  # its `CandidateKind`
    "log_factor",  # for a slip, its power of ten; otherwise 0
    "energy",  # the energy of the readings as given
    "repaired_energy",
    "repaired_surprise",
    "repair_size",  # the mean absolute change that the repair makes, in σ
    "repaired_jump",  # the larger jump that the repair leaves, in steps
    "signed_repair_size",  # the mean of given less repaired, in σ: positive if the readings are too high
    "from_reference",  # the mean distance of the given readings from the reference, in steps
    "repaired_from_reference",
    "roughness",  # the mean step inside the span as given, in steps
    "repaired_roughness",
    "reference_roughness",
    "level",  # the mean standard value as given: how unusual its level is for the sensor and the time of day
    "repaired_level",
    "level_gain",  # how much nearer to the usual level the repair brings it
    "repaired_outside_range",  # how far the repaired readings reach outside the range, in σ; negative if inside
    "from_peers",  # how far the given readings stray from the other sensors, in standard values
    "repaired_from_peers",
)
_OF_THE_SURROUNDINGS = (
    "noise_around",  # the model's mean absolute noise in the rows around, in standard deviations
    "moves_around",  # the mean move in the rows around, in steps
    "length",  # how many readings it has
    "lacking_neighbours",  # 0 if it has both neighbours; 1 if it lacks the one before, 2 the one after, 3 both
    "gap_to_neighbours",  # one more than the missing cells between it and its two neighbours
    "neighbour_error",  # how far a neighbour is from the reference, over the jump: high if the neighbour is the fault
    "resting_values",  # how many of its neighbours and its first reading are on a resting value
    "starts_at_zero",  # whether its first reading is zero
    "usual_decimals",  # the share of its readings that have no more than the column's usual decimals
    "others_move_at_start",  # the other columns' mean move into its first row, in their steps
    "others_move_at_end",  # the same, into the row of the neighbour after it
    "others_repeat",  # the share of the other columns' cells, in its rows, that repeat their last value
    "others_refilled",  # the share of the other columns' cells, in its rows, that are missing or doubted
)
_FEATURES = feature_type(*SIGNS_OF_A_FAULT, *_OF_THE_REPAIR, *_OF_THE_SURROUNDINGS)

_ROWS_AROUND = 12  # on either side, which show how noisy a column is at the time

# Caps, so that one wild cell does not decide a mean.
_MOST_NOISE = 6.0  # standard deviations
_MOST_MOVE = 8.0  # steps
_MOST_MOVE_OF_OTHERS = 4.0  # steps


@dataclass(frozen=True)
class Described:
    """The runs of readings in a series that may be faults, each with its proposed repair and its features for trees."""

    track: Track
    candidates: Candidates
    factor: Floats  # the repair divides by this, and then subtracts `shift`. It is NaN where the repair is to blank
    shift: Floats
    features: FeatureMatrix

    @cached_property
    def lengths(self) -> Ints:
        """The number of readings in each possibly faulty run."""
        return self.candidates.stop - self.candidates.first

    @property
    def column(self) -> Ints:
        """The index of the column that each possibly faulty run lies in."""
        return self.track.column[self.candidates.first]

    def repaired(self, chosen: Ints | Mask | slice) -> tuple[Ints, Floats]:
        """Return the cells of the chosen runs of readings, one run after another, and their values after repair.

        Cells are indexes into the flattened matrix. A value is NaN where the repair is to blank the reading.
        """
        lengths = self.lengths[chosen]
        positions = spread_out(self.candidates.first[chosen], lengths)
        values = self.track.values[positions] / self.factor[chosen].repeat(lengths) - self.shift[chosen].repeat(lengths)
        return self.track.cells[positions], values


def describe_candidates(series: Series, model: Autoregression, norms: Norms) -> Described:
    """Return the runs of readings in a series that may be faults, each with its proposed repair and its features."""
    candidates, reference = find_candidates(series, model, norms)
    features = np.empty(len(candidates.kind), _FEATURES)
    factor, shift = np.empty((2, len(features)))
    if len(features):
        activity = _Activity(np.empty(series.values.shape), *np.zeros((3, len(series))))
        _measure_activity(reference, norms.step, activity)
        room = CandidateRows.empty(), CandidateRows.empty(), CandidateRows.empty()
        _describe(series.track, candidates, reference, norms.records, activity, *room, factor, shift, features)
        _compare_with_rivals(series.track, candidates, np.zeros(len(series)), np.zeros(len(series)), features)
    return Described(series.track, candidates, factor, shift, FeatureMatrix.of_records(features))


class _Activity(NamedTuple):
    """How much the columns of a series change from row to row.

    `moves` has an entry for each cell. The other arrays have one for each row, which is a sum over all columns.
    """

    moves: Floats  # [column, row]: the step into each cell, in usual steps; NaN beside a missing cell
    total_move: Floats  # the sum of the row's moves, each of them capped
    repeats: Floats  # how many of the row's cells repeat the value before them
    refills: Floats  # how many of the row's cells are missing or doubted


@compiled
def _measure_activity(reference: Reference, step: Floats, activity: _Activity) -> None:
    columns, rows = reference.given.shape
    for column in range(columns):
        for row in range(rows):
            previous = max(row - 1, reference.first_row[row])
            move = abs(reference.given[column, row] - reference.given[column, previous]) / step[column]
            activity.moves[column, row] = move
            activity.total_move[row] += _capped(move, _MOST_MOVE_OF_OTHERS)
            activity.repeats[row] += move == 0
            activity.refills[row] += reference.is_refilled[column, row]


@inlined
def _capped(figure: float, most: float) -> float:
    return 0.0 if math.isnan(figure) else min(abs(figure), most)


@compiled
def _describe(
    track: Track,
    candidates: Candidates,
    reference: Reference,
    norms: NormRecords,
    activity: _Activity,
    given: CandidateRows,
    repaired: CandidateRows,
    spare: CandidateRows,
    factors: Floats,
    shifts: Floats,
    features: FeatureRecords,
) -> None:
    """Write each possible fault's repair into `factors` and `shifts`, and its features into `features`.

    The repair divides the readings by the factor, and then subtracts the shift. A factor of NaN means that the readings
    are to be blanked.

    The two features that compare a possible fault with the others in its rows are left to `_compare_with_rivals`.
    `given`, `repaired` and `spare` are scratch space.
    """
    for index in range(len(features)):
        first, stop, kind = candidates.first[index], candidates.stop[index], candidates.kind[index]
        column = track.column[first]
        before, after = neighbours(track, first, stop)
        row = track.cells[first] - column * reference.given.shape[1]
        span = Span(column, row, width_of(track, first, stop), stop - first, before, after)
        own = norms[column]

        read_as_given(reference, span, given)
        factor = best_factor(track, first, stop) if kind == CandidateKind.SLIP else 1.0
        shift = best_shift(reference, span, own.step, given, repaired, spare) if kind == CandidateKind.OFFSET else 0.0
        is_blanked = kind < CandidateKind.SLIP.value
        if is_blanked:
            refill(reference, span, repaired)
        else:
            undo(reference, span, given, factor, shift, repaired)
        factors[index] = math.nan if is_blanked else factor
        shifts[index] = shift

        feature = features[index]
        feature.column = column
        feature.kind = kind
        feature.log_factor = math.log10(factor)
        _describe_the_surroundings(reference, activity, span, feature)
        _describe_the_neighbours(track, first, stop, reference, activity, span, own, feature)
        _describe_the_repair(reference, span, given, repaired, own, feature)
        _describe_the_signs(reference, span, given, repaired, factor, own, feature)


@shared
def _describe_the_surroundings(reference: Reference, activity: _Activity, span: Span, feature: Any) -> None:
    column = span.column
    others = max(len(activity.moves) - 1, 1)
    feature.length = span.length
    feature.noise_around = _mean_around(reference, span, reference.noise, _MOST_NOISE)
    feature.moves_around = _mean_around(reference, span, activity.moves, _MOST_MOVE)
    feature.others_move_at_start = _move_of_others(activity, column, span.row)
    repeats = refills = 0.0
    for row in range(span.row, span.row + span.width):
        if is_known(reference, span, row - span.row):
            repeats += activity.repeats[row] - (activity.moves[column, row] == 0)
            refills += activity.refills[row] - reference.is_refilled[column, row]
    feature.others_repeat = repeats / others / span.length
    feature.others_refilled = refills / others / span.length


@inlined
def _move_of_others(activity: _Activity, column: int, row: int) -> float:
    own_move = _capped(activity.moves[column, row], _MOST_MOVE_OF_OTHERS)
    return (activity.total_move[row] - own_move) / max(len(activity.moves) - 1, 1)


@shared
def _mean_around(reference: Reference, span: Span, figures: Floats, most: float) -> float:
    """Return the mean absolute value of one column's `figures`, in up to 12 rows on either side of a run of readings.

    `figures` is a matrix [column, row] with a number for each cell, such as the error of its prediction. Each absolute
    value is capped at `most`, and NaN counts as 0. The rows do not reach into another sensor's, or across a long
    silence.

    The mean includes one made-up row with the value 0.7, so that a run with no rows around it gets an ordinary mean.
    """
    last_row = reference.last_row[span.row]
    row_after = min(span.row + span.width, last_row)
    start = max(span.row - _ROWS_AROUND, reference.first_row[span.row])
    stop = min(row_after + _ROWS_AROUND, last_row) + 1
    total = 0.7
    for row in range(start, span.row):
        total += _capped(figures[span.column, row], most)
    for row in range(row_after + 1, stop):
        total += _capped(figures[span.column, row], most)
    return total / (span.row - start + stop - row_after)


@shared
def _describe_the_neighbours(
    track: Track, first: int, stop: int, reference: Reference, activity: _Activity, span: Span, own: Any, feature: Any
) -> None:
    column = span.column
    lacks_before, lacks_after = math.isnan(span.before), math.isnan(span.after)
    row_before = span.row if lacks_before else span.row + track.cells[first - 1] - track.cells[first]
    row_after = span.row if lacks_after else span.row + track.cells[stop] - track.cells[first]
    opening = track.values[first]
    away, back = abs(opening - span.before), abs(track.values[stop - 1] - span.after)
    error = larger(
        abs(span.before - reference.values[column, row_before]), abs(span.after - reference.values[column, row_after])
    )
    feature.jump = smaller(away, back) / own.step
    feature.jump_symmetry = smaller(away, back) / larger(larger(away, back), 1e-9 * own.step)
    feature.lacking_neighbours = lacks_before + 2 * lacks_after
    feature.gap_to_neighbours = math.nan if lacks_before or lacks_after else row_after - row_before - span.width
    feature.neighbour_error = error / (own.step + smaller(away, back))
    feature.resting_values = (
        is_among(span.before, own.rests) + is_among(span.after, own.rests) + is_among(opening, own.rests)
    )
    feature.starts_at_zero = opening == 0
    feature.others_move_at_end = math.nan if lacks_after else _move_of_others(activity, column, row_after)


@shared
def _describe_the_repair(
    reference: Reference, span: Span, given: CandidateRows, repaired: CandidateRows, own: Any, feature: Any
) -> None:
    size = signed_size = 0.0
    outside = -math.inf
    for place in range(span.width):
        change = (given.readings[place] - repaired.readings[place]) * is_known(reference, span, place)
        size += abs(change)
        signed_size += change
        outside = max(outside, own.low - repaired.readings[place], repaired.readings[place] - own.high)
    feature.repair_size = size / span.length / own.sigma
    feature.signed_repair_size = signed_size / span.length / own.sigma
    feature.repaired_outside_range = outside / own.sigma
    left = larger(abs(repaired.readings[0] - span.before), abs(repaired.readings[span.width - 1] - span.after))
    feature.repaired_jump = left / own.step

    feature.roughness = _roughness(given.readings, span) / own.step
    feature.repaired_roughness = _roughness(repaired.readings, span) / own.step
    feature.reference_roughness = _roughness(reference.values[span.column, span.row :], span) / own.step
    feature.level, feature.from_reference, feature.from_peers = _position(reference, span, given, own.step)
    feature.repaired_level, feature.repaired_from_reference, feature.repaired_from_peers = _position(
        reference, span, repaired, own.step
    )
    feature.level_gain = abs(feature.level) - abs(feature.repaired_level)


@inlined
def _roughness(readings: Floats, span: Span) -> float:
    travelled = 0.0
    for place in range(1, span.width):
        travelled += abs(readings[place] - readings[place - 1])
    return travelled / max(span.width - 1, 1)


@shared
def _position(reference: Reference, span: Span, version: CandidateRows, step: float) -> tuple[float, float, float]:
    """Return three figures that say how unusual the level of a run of readings is, before or after its repair.

    `version` holds the run's readings, either as given or as repaired. The first figure is their mean standard value,
    which is a reading rescaled to mean 0 and deviation 1. The second is their mean distance from `reference`, the
    series with its doubtful cells estimated anew. That distance is in units of `step`, the column's usual change
    between readings.

    The third is how far the run strays from the other sensors' mean, in standard values, beyond the difference that the
    rows on either side already show. It is NaN if there is no other sensor to compare with.
    """
    column = span.column
    standard, peers = reference.standard[column], reference.peers[column]
    row_before = max(span.row - 1, reference.first_row[span.row])
    row_after = min(span.row + span.width, reference.last_row[span.row])
    at_sides = (standard[row_before] - peers[row_before] + standard[row_after] - peers[row_after]) / 2
    level = from_reference = from_peers = compared = 0.0
    for place in range(span.width):
        if is_known(reference, span, place):
            row = span.row + place
            level += standard[row] + version.departure[place]
            from_reference += abs(version.readings[place] - reference.values[column, row])
            apart = standard[row] + version.departure[place] - peers[row] - at_sides
            if not math.isnan(apart):
                from_peers += apart
                compared += 1
    return level / span.length, from_reference / span.length / step, abs(from_peers / compared)


@shared
def _describe_the_signs(
    reference: Reference,
    span: Span,
    given: CandidateRows,
    repaired: CandidateRows,
    factor: float,
    own: Any,
    feature: Any,
) -> None:
    """Write into `feature` the signs that a run of readings is a fault, such as the likelihood that its repair gains.

    A small number is added to some divisors, to keep a ratio finite where the divisor is near zero.
    """
    feature.energy, surprise = rating(reference, span, given)
    feature.repaired_energy, feature.repaired_surprise = rating(reference, span, repaired)
    # The last term is the Jacobian of dividing by the factor.
    gain = feature.gain = feature.energy - feature.repaired_energy + math.log(factor) * span.length
    feature.gain_over_noise = gain / feature.noise_around**2
    feature.gain_over_energy_left = gain / (1 + abs(feature.repaired_energy))
    feature.gain_per_reading = gain / span.length
    feature.surprise_ratio = surprise / (feature.repaired_surprise + 0.3)
    feature.jump_over_moves = feature.jump / feature.moves_around
    feature.jump_over_repaired_jump = feature.jump / (0.2 + feature.repaired_jump)
    feature.jump_over_roughness = feature.jump / (0.2 + feature.repaired_roughness)
    feature.stuck_length = span.length / own.run if feature.kind == CandidateKind.STUCK.value else 0

    lowest, highest = math.inf, -math.inf
    on_grid = on_grid_when_undone = 0
    for place in range(span.width):
        reading = given.readings[place]
        lowest, highest = min(lowest, reading), max(highest, reading)
        if is_known(reference, span, place):
            on_grid += is_on_grid(reading, own.decimals)
            on_grid_when_undone += factor > 1 and is_on_grid(reading / factor, own.decimals)
    feature.below_range = (own.low - lowest) / own.sigma
    feature.above_range = (highest - own.high) / own.sigma
    feature.usual_decimals = on_grid / span.length
    feature.trailing_zeros = (on_grid_when_undone - span.length / 2) * feature.log_factor if factor > 1 else 0


@compiled
def _compare_with_rivals(
    track: Track, candidates: Candidates, best: Floats, best_per_reading: Floats, features: FeatureRecords
) -> None:
    """Write the two features that compare each possible fault with the others that cover the same rows.

    A fault also makes the cells around it look suspicious, in any column, but repairing the true fault gains the most
    likelihood. So each gain is divided by the highest gain in the same rows. `best` and `best_per_reading` are scratch
    space for those highest gains, and must start as zeros.
    """
    rows = len(best)
    for index in range(len(features)):
        for position in range(candidates.first[index], candidates.stop[index]):
            row = track.cells[position] - track.column[position] * rows
            best[row] = larger(best[row], features[index].gain)
            best_per_reading[row] = larger(best_per_reading[row], features[index].gain_per_reading)
    for index in range(len(features)):
        feature = features[index]
        total = total_per_reading = 0.0
        for position in range(candidates.first[index], candidates.stop[index]):
            row = track.cells[position] - track.column[position] * rows
            total += best[row]
            total_per_reading += best_per_reading[row]
        feature.gain_against_rivals = (larger(feature.gain, 0.0) + 1) / (total / feature.length + 1)
        gain_per_reading = larger(feature.gain_per_reading, 0.0)
        feature.gain_per_reading_against_rivals = (gain_per_reading + 1) / (total_per_reading / feature.length + 1)
