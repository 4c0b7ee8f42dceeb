"""Candidates: the runs of readings that may be faults. The rules here are loose on purpose, and trees decide.

Saved trees were trained on the candidates that these limits give. Unless a comment says otherwise, a step or a jump is
in usual steps (`Norms.step`), and a length is in readings.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.learned.column_norms import Norms
from cleanlane.steps.series import Series, Track, runs
from cleanlane.steps.spans import LONGEST, Spans, changes_scale, spread_out, steps_of
from cleanlane.steps.statistics import distance_outside

_EXCURSION_JUMP = 1.5  # begins or ends a spike or an offset
_LONE_JUMP = 2.5  # is needed where a span has only one neighbour
_SLIP_JUMP = 0.7  # is small, since a slip near zero moves a reading little
_GAIN_JUMP = 2
_BURST_JUMP = 2.5
_FEWEST_JUMPS_IN_A_BURST = 4  # a spike makes two
_TINY_STEP = 0.15
_WIDEST_SPIKE = 3
_SHORTEST_OFFSET = 3
_HARMLESS_REPEATS = 3  # a run of one value must be longer
_HARMLESS_NEAR_REPEATS = 8  # a run of tiny steps must be longer
_LEAST_LOG_GAIN = 0.18  # log10 of a factor of 1.5
_MOST_LOG_GAIN = 0.85  # log10 of a factor of 7; a larger one is taken for a slip of unit


class CandidateKind(IntEnum):
    """The fault that a candidate may be. The numbers are a feature of saved trees."""

    SPIKE = 0
    STUCK = 1
    ERRATIC = 2
    SLIP = 3
    OFFSET = 4


@dataclass(frozen=True)
class Candidates:
    """Spans, each with the kind of fault that it may be. One span can appear with several kinds."""

    spans: Spans
    kind: Ints
    values: Floats  # of the whole track

    @classmethod
    def of(cls, series: Series, norms: Norms) -> "Candidates":
        """Find the candidates in a series, in the order of its track."""
        track, values = series.known()
        steps = steps_of(track, values) / norms.step[track.column]
        spikes, offsets = _excursions(track, steps, values, norms)
        outside = _out_of_range(track, values, norms)
        found = [
            (CandidateKind.SPIKE, spikes),
            (CandidateKind.STUCK, _repeats(track, steps, values, norms)),
            (CandidateKind.STUCK, _near_repeats(track, steps, norms)),
            (CandidateKind.ERRATIC, _wrong_gains(track, steps, values)),
            (CandidateKind.ERRATIC, outside),
            (CandidateKind.ERRATIC, _bursts(track, steps)),
            (CandidateKind.SLIP, _slips(_changes_of_scale(track, steps, values), values)),
            (CandidateKind.SLIP, _slips(outside, values)),
            (CandidateKind.OFFSET, offsets),
        ]
        kinds = np.concatenate([np.full(len(spans), kind) for kind, spans in found])
        first = np.concatenate([spans.first for _, spans in found])
        stop = np.concatenate([spans.stop for _, spans in found])
        everything = cls(spans=Spans(track, first, stop), kind=kinds, values=values)
        _, distinct = np.unique(_ids(everything.spans) * len(CandidateKind) + kinds, return_index=True)
        return everything.where(distinct)

    def __len__(self) -> int:
        return len(self.kind)

    @property
    def is_blanked(self) -> Mask:
        """Which candidates are repaired by blanking them. Slips and offsets are undone instead."""
        return self.kind < CandidateKind.SLIP

    def where(self, chosen: Ints) -> "Candidates":
        """The chosen candidates."""
        return Candidates(spans=self.spans.where(chosen), kind=self.kind[chosen], values=self.values)

    def doubted_cells(self, norms: Norms) -> Ints:
        """The cells that are too doubtful to compare others with: those that would be blanked, but for usual runs."""
        is_usual_run = (self.kind == CandidateKind.STUCK) & (self.spans.lengths < norms.run[self.spans.column])
        return self.spans.track.cells[self.spans.where(self.is_blanked & ~is_usual_run).positions]

    def with_offsets(self, first_cells: Ints, last_cells: Ints) -> "Candidates":
        """With more candidates for offsets, each given by its first and its last cell. Each must have a neighbour."""
        old = self.spans
        cells = old.track.cells
        new = Spans(old.track, cells.searchsorted(first_cells), cells.searchsorted(last_cells, side="right"))
        is_listed = np.isin(_ids(new), _ids(old.where(self.kind == CandidateKind.OFFSET)))
        new = new.where((new.lengths >= _SHORTEST_OFFSET) & ~is_listed)
        before, after = new.banks(self.values)
        new = new.where(~(np.isnan(before) & np.isnan(after)))
        return Candidates(
            spans=Spans(old.track, np.append(old.first, new.first), np.append(old.stop, new.stop)),
            kind=np.append(self.kind, np.full(len(new), CandidateKind.OFFSET)),
            values=self.values,
        )


def _ids(spans: Spans) -> Ints:
    """One number for each span, which only an equal span shares."""
    return spans.first * (LONGEST + 1) + spans.lengths


def _excursions(track: Track, steps: Floats, values: Floats, norms: Norms) -> tuple[Spans, Spans]:
    """Spikes and offsets: the spans that lie above both their neighbours, or below both, or far from their only one."""
    spans = Spans.between(track, (steps > _EXCURSION_JUMP).nonzero()[0], reach=5)
    away, back = spans.jumps(values) / norms.step[spans.column]
    larger, smaller = np.fmax(abs(away), abs(back)), np.fmin(abs(away), abs(back))
    comes_back = away * back > 0
    has_a_lone_jump = np.isnan(away * back) & (larger > _LONE_JUMP)
    is_steep = smaller > 0.7 + 0.8 * spans.lengths  # 1.5 for one reading; a wider spike must be higher
    has_like_jumps = (larger < 2.2 * smaller) & (larger + smaller > 4)
    is_spike = (spans.lengths <= _WIDEST_SPIKE) & (has_a_lone_jump | (comes_back & is_steep))
    is_offset = (spans.lengths >= _SHORTEST_OFFSET) & (has_a_lone_jump | (comes_back & has_like_jumps))
    return spans.where(is_spike), spans.where(is_offset)


def _changes_of_scale(track: Track, steps: Floats, values: Floats) -> Spans:
    """The spans between jumps that multiply or divide a reading several times."""
    jumps = (steps > _SLIP_JUMP).nonzero()[0]
    return Spans.between(track, jumps[changes_scale(values, jumps)], reach=3)


def _slips(spans: Spans, values: Floats) -> Spans:
    """The spans whose jumps shrink by over half when they are divided by a power of ten."""
    if not len(spans):
        return spans
    as_given = np.add(*np.fmax(np.abs(spans.jumps(values)), 0))
    rescaled = np.add(*np.fmax(np.abs(spans.jumps(values, spans.best_factor(values))), 0))
    return spans.where((rescaled < 0.5 * as_given) & (values[spans.first] != 0))


def _repeats(track: Track, steps: Floats, values: Floats, norms: Norms) -> Spans:
    """Runs of one value, other than a resting value, that are over 0.6 times as long as the usual run."""
    first, lengths = runs(track.starts | (steps > 0))
    is_long = lengths > np.maximum(_HARMLESS_REPEATS, 0.6 * norms.run[track.column[first]])
    first, lengths = first[is_long], lengths[is_long]
    is_moving = ~(values[first, None] == norms.rests[track.column[first]]).any(axis=1)
    return Spans(track, first + 1, first + lengths).where(is_moving).short()  # the first was a real reading


def _near_repeats(track: Track, steps: Floats, norms: Norms) -> Spans:
    """Long runs of tiny steps, over 30% of them not zero, that end with a jump. A really calm spell ends gently."""
    first, lengths = runs(track.starts | (steps > _TINY_STEP))
    is_long = lengths > np.maximum(_HARMLESS_NEAR_REPEATS, norms.run[track.column[first]])
    ends_with_a_jump = np.append(steps, 0)[first + lengths] > 1
    spans = Spans(track, first + 1, first + lengths).where(is_long & ends_with_a_jump).short()
    if not len(spans):
        return spans
    return spans.where(spans.each(np.add, steps[spans.positions] > 0) > 0.3 * spans.lengths)


def _wrong_gains(track: Track, steps: Floats, values: Floats) -> Spans:
    """Runs that begin and end by much the same factor. It is no power of ten, so it cannot be undone for sure."""
    spans = Spans.between(track, (steps > _GAIN_JUMP).nonzero()[0], reach=2)
    with np.errstate(divide="ignore", invalid="ignore"):
        at_start, at_end = np.log10(spans.ends(values) / spans.banks(values))
        size = np.abs(at_start)
        is_gain = (np.abs(at_start - at_end) < 0.3 * size) & (size > _LEAST_LOG_GAIN) & (size < _MOST_LOG_GAIN)
    return spans.where(is_gain & (spans.lengths > _WIDEST_SPIKE))


def _out_of_range(track: Track, values: Floats, norms: Norms) -> Spans:
    """Runs that jump to over half a σ outside the sample's range. One that gets there gradually is a real change.

    In a column that is mostly at rest, every run outside the range counts.
    """
    margin = np.where(norms.resting, 0, 0.5 * norms.sigma)
    low, high = (norms.low - margin)[track.column], (norms.high + margin)[track.column]
    spans = Spans.of_runs(track, (values < low) | (values > high)).short()
    ends = spans.ends(values)
    jump = np.fmin.reduce(np.abs([*spans.jumps(values), *(ends - spans.median_neighbours(values))]))
    # A span with no neighbour has no jump. A tenth of its distance from the range stands in for one.
    distance = distance_outside(values[spans.positions], low[spans.positions], high[spans.positions])
    jump = np.where(np.isnan(jump), spans.each(np.minimum, distance) / 10, jump)
    least_jump = np.where(norms.resting, 0, np.maximum(3 * norms.step, norms.sigma))
    return spans.where(jump >= least_jump[spans.column])


def _bursts(track: Track, steps: Floats) -> Spans:
    """Runs of several jumps, each at most two readings after the last."""
    jumps = (steps > _BURST_JUMP).nonzero()[0]
    first_jump, counts = runs(np.diff(jumps, prepend=-LONGEST) > 2)
    is_burst = counts >= _FEWEST_JUMPS_IN_A_BURST
    first, stop = jumps[first_jump[is_burst]], jumps[(first_jump + counts - 1)[is_burst]]
    is_inside = np.zeros(len(steps), dtype=bool)
    is_inside[spread_out(first, stop - first)] = True
    return Spans.of_runs(track, is_inside).short()
