"""The rules that find *candidates*, which are the runs of readings that may be faults.

The rules are loose on purpose, since boosted trees then decide which candidates are faults. Saved trees were trained on
the candidates that these limits give.

A *span* is a run of one column's readings, and its *neighbours* are the readings just before and just after it. Unless
a comment says otherwise, a length is in readings, and a step or a jump is in *usual steps*. A column's usual step
(`Norms.step`) is the 90th percentile of its changes from one reading to the next.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from cleanlane.arrays import Ints, Mask
from cleanlane.compiled import compiled, inlined, shared
from cleanlane.steps.learned.autoregression import Autoregression
from cleanlane.steps.learned.column_norms import NormRecords, Norms
from cleanlane.steps.learned.reference import Reference, pulled_runs, reference_of
from cleanlane.steps.series import Series
from cleanlane.steps.spans import (
    LONGEST,
    best_factor,
    beyond,
    is_among,
    jumps,
    larger,
    may_be_one_fault,
    median_neighbours,
    neighbours,
    next_change_of_scale,
    smaller,
    total_jump,
    width_of,
)
from cleanlane.steps.track import Track, end_of_run_outside, is_edge, next_jump

_EXCURSION_JUMP = 1.5  # the jump that begins or ends a spike or an offset
_LONE_JUMP = 2.5  # the jump that is needed where a span has only one neighbour
_SLIP_JUMP = 0.7  # this is small, since a slip of unit near zero moves a reading little
_GAIN_JUMP = 2.0
_BURST_JUMP = 2.5
_FEWEST_JUMPS_IN_A_BURST = 4  # a spike makes two
_TINY_STEP = 0.15
_WIDEST_SPIKE = 3
_SHORTEST_OFFSET = 3
_HARMLESS_REPEATS = 3  # a run of one value must be longer
_HARMLESS_NEAR_REPEATS = 8  # a run of tiny steps must be longer
_LEAST_LOG_GAIN = 0.18  # log10 of a factor of 1.5
_MOST_LOG_GAIN = 0.85  # log10 of a factor of 7; a larger one is taken for a slip of unit

# A span may reach over the jumps of other faults. These say how many of the next jumps are tried as its end.
_REACH_OF_AN_EXCURSION = 5
_REACH_OF_A_SLIP = 3
_REACH_OF_A_GAIN = 2


class CandidateKind(IntEnum):
    """The kind of fault that a suspicious run of readings may be.

    Spikes, stuck runs and erratic runs are repaired by blanking them, so they come before `SLIP`. A slip of unit, which
    multiplies readings by a power of ten, and an offset are undone instead. The numbers must not change, since saved
    trees use them as a feature.
    """

    SPIKE = 0
    STUCK = 1
    ERRATIC = 2
    SLIP = 3
    OFFSET = 4


class Candidates(NamedTuple):
    """The runs of readings that may be faults, as three arrays with one entry for each run.

    `first` is the position of a run's first reading in the series' `Track`, which is the flat list of its known
    readings, and `stop` is the position after its last. `kind` is the `CandidateKind` of fault that it may be. One run
    can appear several times, with different kinds.
    """

    first: Ints
    stop: Ints
    kind: Ints


def find_candidates(series: Series, model: Autoregression, norms: Norms) -> tuple[Candidates, Reference]:
    """Return the runs of readings in a series that may be faults, and the reference that they are compared with.

    The runs are ordered by column and then by row. The reference is the series with its missing and its most doubtful
    cells refilled by the autoregression.
    """
    track = series.track
    # [position, kind]: bit n is set if the span of n readings that starts there is a candidate of that kind.
    found = np.zeros((len(track.values), len(CandidateKind)), np.int64)
    is_doubted = np.zeros(series.values.shape, dtype=bool)
    _find_by_rules(
        track._replace(steps=track.steps / norms.step[track.column]), norms.records, found, is_doubted.ravel()
    )

    reference = reference_of(series, is_doubted, model)
    first_cells, last_cells = pulled_runs(reference, model)
    count = _add_offsets(
        track, track.cells.searchsorted(first_cells), track.cells.searchsorted(last_cells, "right"), found
    )
    candidates = Candidates(*np.empty((3, count), np.int64))
    _list(found, candidates)
    return candidates, reference


@compiled
def _find_by_rules(track: Track, norms: NormRecords, found: Ints, is_doubted: Mask) -> None:
    """Run every rule that looks for possible faults, and record in `found` the runs of readings that the rules find.

    The function also marks in `is_doubted` the cells that are too doubtful to compare others with. Those are the cells
    of possible spikes, stuck runs and erratic runs. A possibly stuck run is not marked if it is shorter than the
    column's usual run of one repeated value.
    """
    _find_excursions(track, norms, found)
    _find_repeats(track, norms, found)
    _find_near_repeats(track, norms, found)
    _find_wrong_gains(track, found)
    _find_changes_of_scale(track, found)
    _find_runs_out_of_range(track, norms, found)
    _find_bursts(track, found)
    for first in range(len(found)):
        for kind in range(CandidateKind.SLIP.value):
            length = 0
            while found[first, kind] >> (length + 1):
                length += 1
            if length and not (kind == CandidateKind.STUCK and length < norms[track.column[first]].run):
                for position in range(first, first + length):
                    is_doubted[track.cells[position]] = True


@compiled
def _add_offsets(track: Track, first: Ints, stop: Ints, found: Ints) -> int:
    """Record the given runs of readings in `found` as possible offsets, and return how many possible faults it holds.

    An offset is a fault that shifts a run of readings by one amount. A run is skipped if it has under 3 readings,
    covers over 48 rows, or has neither a reading before it nor one after it.
    """
    for span in range(len(first)):
        if stop[span] - first[span] >= _SHORTEST_OFFSET and may_be_one_fault(track, first[span], stop[span]):
            _add(track, first[span], stop[span], CandidateKind.OFFSET, found)
    count = 0
    for lengths in found.flat:
        while lengths:
            lengths &= lengths - 1
            count += 1
    return count


@compiled
def _list(found: Ints, candidates: Candidates) -> None:
    """Write each possible fault that `found` records into the arrays of `candidates`, in order of its first reading.

    `found` is a matrix [position of a reading, kind of fault]. Bit n of an entry is set if the n readings from that
    position on may be a fault of that kind.
    """
    count = 0
    for first in range(len(found)):
        of_any_kind = 0
        for kind in range(found.shape[1]):
            of_any_kind |= found[first, kind]
        for length in range(1, LONGEST + 1 if of_any_kind else 0):
            for kind in range(found.shape[1] if of_any_kind >> length & 1 else 0):
                if found[first, kind] >> length & 1:
                    candidates.first[count] = first
                    candidates.stop[count] = first + length
                    candidates.kind[count] = kind
                    count += 1


@inlined
def _add(track: Track, first: int, stop: int, kind: CandidateKind, found: Ints) -> None:
    if width_of(track, first, stop) <= LONGEST:
        found[first, kind.value] |= 1 << (stop - first)


@shared
def _find_excursions(track: Track, norms: NormRecords, found: Ints) -> None:
    """Record in `found` the possible spikes and offsets, which are runs of readings that jump away and come back.

    Such a run lies above both of the readings next to it, or below both. If it has only one such neighbour, it lies far
    from that one.
    """
    first = 0
    while first < len(found):
        stop = following = next_jump(track, first, _EXCURSION_JUMP)
        for _ in range(_REACH_OF_AN_EXCURSION):
            if not may_be_one_fault(track, first, stop):
                break
            away, back = jumps(track, first, stop, 1.0)
            away, back = away / norms[track.column[first]].step, back / norms[track.column[first]].step
            most, least = larger(abs(away), abs(back)), smaller(abs(away), abs(back))
            comes_back = away * back > 0
            has_a_lone_jump = math.isnan(away * back) and most > _LONE_JUMP
            is_steep = least > 0.7 + 0.8 * (stop - first)  # 1.5 for one reading; a wider spike must be higher
            has_like_jumps = most < 2.2 * least and most + least > 4
            if stop - first <= _WIDEST_SPIKE and (has_a_lone_jump or (comes_back and is_steep)):
                _add(track, first, stop, CandidateKind.SPIKE, found)
            if stop - first >= _SHORTEST_OFFSET and (has_a_lone_jump or (comes_back and has_like_jumps)):
                _add(track, first, stop, CandidateKind.OFFSET, found)
            if is_edge(track.starts, stop):
                break
            stop = next_jump(track, stop, _EXCURSION_JUMP)
        first = following


@shared
def _find_changes_of_scale(track: Track, found: Ints) -> None:
    """Record in `found` the possible slips of unit, which are runs of readings that are off by a power of ten.

    A run is tried if it lies between two jumps at which the readings become over three times larger or smaller. The
    start or the end of a sensor's unbroken run of readings may stand in for one of the jumps.
    """
    first = 0
    while first < len(found):
        stop = following = next_change_of_scale(track, first, _SLIP_JUMP)
        for _ in range(_REACH_OF_A_SLIP):
            if not may_be_one_fault(track, first, stop):
                break
            _add_if_slipped(track, first, stop, found)
            if is_edge(track.starts, stop):
                break
            stop = next_change_of_scale(track, stop, _SLIP_JUMP)
        first = following


@shared
def _add_if_slipped(track: Track, first: int, stop: int, found: Ints) -> None:
    """Record a run of readings in `found` as a possible slip of unit, if a power of ten makes it fit its neighbours.

    A slip of unit multiplies readings by a power of ten, and a run's neighbours are the readings just before and after
    it. Dividing the run by that power must shrink the sum of the jumps at its ends by over half.
    """
    rescaled = total_jump(track, first, stop, best_factor(track, first, stop))
    if rescaled < 0.5 * total_jump(track, first, stop, 1.0) and track.values[first] != 0:
        _add(track, first, stop, CandidateKind.SLIP, found)


@shared
def _find_wrong_gains(track: Track, found: Ints) -> None:
    """Record in `found` the runs that jump by a factor of 1.5 to 7, up or down, and return by much the same factor.

    Such a factor is no power of ten, so it cannot be undone for sure. The run is recorded as erratic, to be blanked.
    """
    first = 0
    while first < len(found):
        stop = following = next_jump(track, first, _GAIN_JUMP)
        for _ in range(_REACH_OF_A_GAIN):
            before, after = neighbours(track, first, stop)
            at_start, at_end = np.log10(track.values[first] / before), np.log10(track.values[stop - 1] / after)
            is_gain = _LEAST_LOG_GAIN < abs(at_start) < _MOST_LOG_GAIN and abs(at_start - at_end) < 0.3 * abs(at_start)
            if is_gain and stop - first > _WIDEST_SPIKE:
                _add(track, first, stop, CandidateKind.ERRATIC, found)
            if is_edge(track.starts, stop):
                break
            stop = next_jump(track, stop, _GAIN_JUMP)
        first = following


@shared
def _find_repeats(track: Track, norms: NormRecords, found: Ints) -> None:
    """Record in `found`, as possibly stuck, each run of one repeated value that is long for its column.

    The run must have over 3 readings, and be over 0.6 times as long as the column's usual run, which is a length that
    the sample's repeats seldom exceed. A value on which the column really stays for long, such as 0 for rain, does not
    count. The run's first reading is left out, since it was really measured.
    """
    first = 0
    while first < len(found):
        stop = next_jump(track, first, 0.0)
        if stop - first > _HARMLESS_REPEATS:
            own = norms[track.column[first]]
            if stop - first > 0.6 * own.run and not is_among(track.values[first], own.rests):
                _add(track, first + 1, stop, CandidateKind.STUCK, found)  # the first was a real reading
        first = stop


@shared
def _find_near_repeats(track: Track, norms: NormRecords, found: Ints) -> None:
    """Record in `found`, as possibly stuck, each long run of nearly equal readings that ends with a jump.

    Readings are nearly equal if each differs from the one before by at most 15% of the column's usual change between
    readings. Over 30% of those differences must be other than zero. The jump must exceed the usual change. It is
    required because a spell that is really calm ends gently.
    """
    first = 0
    while first < len(found):
        stop = next_jump(track, first, _TINY_STEP)
        is_long = stop - first > max(_HARMLESS_NEAR_REPEATS, norms[track.column[first]].run)
        if is_long and stop < len(found) and track.steps[stop] > 1:
            moves = 0
            for position in range(first + 1, stop):
                moves += track.steps[position] > 0
            if moves > 0.3 * (stop - first - 1):
                _add(track, first + 1, stop, CandidateKind.STUCK, found)
        first = stop


@shared
def _find_runs_out_of_range(track: Track, norms: NormRecords, found: Ints) -> None:
    """Record in `found` the runs of readings that jump to over half a standard deviation outside the sample's range.

    Each is recorded as erratic, a kind of fault that is repaired by blanking. It is also recorded as a slip of unit if
    dividing it by a power of ten makes it fit the readings on either side. A run that gets there gradually is a real
    change. In a column that mostly holds one value, every run outside the range counts.
    """
    first = 0
    while first < len(found):
        own = norms[track.column[first]]
        margin = 0.0 if own.resting else 0.5 * own.sigma
        low, high = own.low - margin, own.high + margin
        stop = end_of_run_outside(track, first, low, high)
        if stop > first and (
            own.resting or _jump_outside(track, first, stop, low, high) >= max(3 * own.step, own.sigma)
        ):
            _add(track, first, stop, CandidateKind.ERRATIC, found)
            _add_if_slipped(track, first, stop, found)
        first = max(stop, first + 1)


@shared
def _jump_outside(track: Track, first: int, stop: int, low: float, high: float) -> float:
    """Return the least jump between an out-of-range run of readings and the readings around it, in the column's unit.

    A run with neither a reading before it nor one after it has no jump. A tenth of its distance from the range `low` to
    `high` then stands in for one.
    """
    away, back = jumps(track, first, stop, 1.0)
    before, after = median_neighbours(track, first, stop)
    from_medians = smaller(abs(track.values[first] - before), abs(track.values[stop - 1] - after))
    jump = smaller(smaller(abs(away), abs(back)), from_medians)
    if math.isnan(jump):
        for position in range(first, stop):
            jump = smaller(jump, beyond(track.values[position], low, high) / 10)
    return jump


@shared
def _find_bursts(track: Track, found: Ints) -> None:
    """Record in `found`, as erratic, each burst of four or more jumps that are at most two readings apart.

    A jump is a change of over 2.5 times the column's usual change between readings. Erratic is a kind of possible fault
    that is repaired by blanking the readings.
    """
    first = last = count = 0
    for position in range(len(found) + 1):
        if count and (is_edge(track.starts, position) or position - last > 2):
            if count >= _FEWEST_JUMPS_IN_A_BURST:
                _add(track, first, last, CandidateKind.ERRATIC, found)
            count = 0
        if position < len(found) and track.steps[position] > _BURST_JUMP:
            first = first if count else position
            last = position
            count += 1
