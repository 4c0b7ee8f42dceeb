"""The runs of readings that may be faults, each with the remedies that could apply. Many are real; trees decide."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.steps.series import Series, Track, runs
from cleanlane.steps.spans import LONGEST, Spans, changes_scale, spread_out, steps_of
from cleanlane.steps.statistics import (
    distance_outside,
    mostly_at_rest,
    precision,
    quantile,
    spread,
    switch_size,
    usual_step,
)
from cleanlane.steps.stuck import Stuck

_SHORT = 3  # readings: a spike is no wider
_SHORTEST_STUCK, _SHORTEST_NEAR_STUCK = 3, 8
_TINY_STEP = 0.15  # of the step that one in ten is larger than


class Fault(IntEnum):
    """What a suspect may be. The first three are blanked, and the others undone."""

    SPIKE = 0
    STUCK = 1
    ERRATIC = 2
    SLIP = 3
    OFFSET = 4


@dataclass(frozen=True)
class Habits:
    """How each column usually behaves."""

    step: Floats  # that one in ten is larger than
    run: Floats  # of one value, that few are longer than
    rests: Floats
    low: Floats
    high: Floats
    sigma: Floats
    decimals: Ints
    resting: Mask
    switched: Mask

    @classmethod
    def of(cls, series: Series) -> "Habits":
        """Learn them."""
        values, repeats = series.values, Stuck().fit(series)
        usual = usual_step(series, 0.9), np.minimum(repeats.usual_run, 1e6), repeats.rests
        bounds = quantile(values, 0, -np.inf), quantile(values, 1, np.inf)
        is_eventful = mostly_at_rest(values), np.isfinite(switch_size(series))
        return cls(*usual, *bounds, spread(values), precision(values), *is_eventful)


@dataclass(frozen=True)
class Suspects:
    """Spans, with the fault that each may be. One span can appear as several."""

    spans: Spans
    fault: Ints
    values: Floats  # of the whole track

    @classmethod
    def of(cls, series: Series, habits: Habits) -> "Suspects":
        """Find them."""
        track, values = series.known()
        steps = steps_of(track, values) / habits.step[track.column]
        jumps = (steps > 1.5).nonzero()[0]
        spikes, offsets = _excursions(Spans.between(track, jumps, 5), values, habits)
        outside = _outside(track, values, habits)
        jumps = (steps > 0.7).nonzero()[0]
        rescaled = Spans.between(track, jumps[changes_scale(values, jumps)], 3)
        found = [
            (Fault.SPIKE, spikes),
            (Fault.STUCK, _repeats(track, steps, values, habits)),
            (Fault.STUCK, _near_repeats(track, steps, habits)),
            (Fault.ERRATIC, _other_gains(Spans.between(track, (steps > 2).nonzero()[0], 2), values)),
            (Fault.ERRATIC, outside),
            (Fault.ERRATIC, _bursts(track, steps)),
            (Fault.SLIP, _slips(rescaled, values)),
            (Fault.SLIP, _slips(outside, values)),
            (Fault.OFFSET, offsets),
        ]
        fault, first, stop = np.concatenate([[np.full(len(s), kind), s.first, s.stop] for kind, s in found], axis=1)
        everything = cls(Spans(track, first, stop), fault, values)
        return everything.where(np.unique(_names(everything.spans) * len(Fault) + fault, return_index=True)[1])

    def where(self, chosen: Ints) -> "Suspects":
        """Some of them."""
        return Suspects(self.spans.where(chosen), self.fault[chosen], self.values)

    def doubted(self, habits: Habits) -> Ints:
        """The cells that are so doubtful that no other should be judged by them."""
        is_usual = (self.fault == Fault.STUCK) & (self.spans.lengths < habits.run[self.spans.column])
        return self.spans.track.cells[self.spans.where((self.fault < Fault.SLIP) & ~is_usual).positions]

    def with_offsets(self, first_cells: Ints, last_cells: Ints) -> "Suspects":
        """With more possible offsets, each given by its first and its last cell."""
        old, cells = self.spans, self.spans.track.cells
        new = Spans(old.track, cells.searchsorted(first_cells), cells.searchsorted(last_cells, side="right"))
        offsets = old.where(self.fault == Fault.OFFSET)
        new = new.where((new.lengths > 2) & ~np.isin(_names(new), _names(offsets)))
        new = new.where(np.flatnonzero(~np.isnan(new.banks(self.values)).all(axis=0)))
        spans = Spans(old.track, np.append(old.first, new.first), np.append(old.stop, new.stop))
        return Suspects(spans, np.append(self.fault, np.full(len(new), Fault.OFFSET)), self.values)


def _names(spans: Spans) -> Ints:
    return spans.first * (LONGEST + 1) + spans.lengths


def _excursions(spans: Spans, values: Floats, habits: Habits) -> tuple[Spans, Spans]:
    """Of the spans that leave their banks on one side: the short ones, and the long ones that return by as much."""
    up, down = spans.jumps(values) / habits.step[spans.column]
    larger, smaller = np.fmax(abs(up), abs(down)), np.fmin(abs(up), abs(down))
    is_closed, is_short = up * down > 0, spans.lengths <= _SHORT
    is_open = np.isnan(up * down) & (larger > 2.5)
    spikes = is_short & (is_open | is_closed & (smaller > 0.7 + 0.8 * spans.lengths))
    offsets = (spans.lengths > 2) & (is_open | is_closed & (larger < 2.2 * smaller) & (larger + smaller > 4))
    return spans.where(spikes), spans.where(offsets)


def _slips(spans: Spans, values: Floats) -> Spans:
    as_is, undone = (np.nansum(np.abs(spans.jumps(values, f)), axis=0) for f in (1.0, spans.best_factor(values)))
    return spans.where((undone < 0.5 * as_is) & (values[spans.first] != 0))


def _repeats(track: Track, steps: Floats, values: Floats, habits: Habits) -> Spans:
    first, lengths = runs(track.starts | (steps > 0))
    long = lengths > np.maximum(_SHORTEST_STUCK, 0.6 * habits.run[track.column[first]])
    first, lengths = first[long], lengths[long]
    moving = ~(values[first, None] == habits.rests[track.column[first]]).any(axis=1)
    return Spans(track, first + 1, first + lengths).where(moving).short()  # the first was a real reading


def _near_repeats(track: Track, steps: Floats, habits: Habits) -> Spans:
    """Long runs of tiny steps, mostly not zero, after which the series catches up. A calm spell ends gently."""
    first, lengths = runs(track.starts | (steps > _TINY_STEP))
    is_long = lengths > np.maximum(_SHORTEST_NEAR_STUCK, habits.run[track.column[first]])
    catches_up = np.append(steps, 0)[first + lengths] > 1
    spans = Spans(track, first + 1, first + lengths).where(is_long & catches_up).short()
    return spans.where(spans.each(np.add, steps[spans.positions] > 0) > 0.3 * spans.lengths) if len(spans) else spans


def _other_gains(spans: Spans, values: Floats) -> Spans:
    """Runs that begin and end by much the same factor, which is no power of ten and so cannot be undone for sure."""
    with np.errstate(divide="ignore", invalid="ignore"):
        there, back = np.log10(values[[spans.first, spans.stop - 1]] / np.array(spans.banks(values)))
        is_gain = (np.abs(there - back) < 0.3 * np.abs(there)) & (np.abs(there) > 0.18) & (np.abs(there) < 0.85)
    return spans.where(is_gain & (spans.lengths > _SHORT))


def _outside(track: Track, values: Floats, habits: Habits) -> Spans:
    """Runs outside the sample's range. A sample seldom covers every season, so one that drifts there is believed."""
    margin = np.where(habits.resting, 0, 0.5 * habits.sigma)
    low, high = (habits.low - margin)[track.column], (habits.high + margin)[track.column]
    spans = Spans.of_runs(track, (values < low) | (values > high)).short()
    column, ends = spans.column, values[[spans.first, spans.stop - 1]]
    jump = np.fmin.reduce(np.abs([*spans.jumps(values), *(ends - spans.median_neighbours(values))]))
    # With no bank in sight, there is only the distance to go by.
    beyond = distance_outside(values[spans.positions], low[spans.positions], high[spans.positions])
    jump = np.where(np.isnan(jump), spans.each(np.minimum, beyond) / 10, jump)
    return spans.where(jump >= np.where(habits.resting, 0, np.maximum(3 * habits.step, habits.sigma))[column])


def _bursts(track: Track, steps: Floats) -> Spans:
    """Runs in which most steps are jumps."""
    jumps = (steps > 2.5).nonzero()[0]
    first, counts = runs(np.diff(jumps, prepend=-9) > 2)
    first, stop = jumps[first[counts >= 4]], jumps[(first + counts - 1)[counts >= 4]]
    rough = np.zeros(len(steps), dtype=bool)
    rough[spread_out(first, stop - first)] = True
    return Spans.of_runs(track, rough).short()
