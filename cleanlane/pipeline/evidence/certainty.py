"""Which of a pipeline's findings are proven, which are only suspect, and which are no fault at all.

Steps are tuned where one cell in twenty is faulty. Real data has far fewer short faults, so most of what they find
there is a real event. Each finding is therefore weighed on its own: by the readings around it, by its sensor's other
columns, and by what health has learned of the column. Nothing else in the batch counts.
"""

from dataclasses import dataclass

import numpy as np

from cleanlane.arrays import Bytes, Floats, Ints, Mask
from cleanlane.faults import Fault
from cleanlane.health.records import BRIEF, DOWN, LASTING, UP, Records
from cleanlane.pipeline.trace import UNTOUCHED, Trace
from cleanlane.steps.series import Series
from cleanlane.steps.spans import Spans

_STEPS = 5.0  # a proven excursion stands out by so many times the steps of the readings around it
_SCALES = 2.0  # and by so many of the sensor's scales. One that stands out by more steps needs fewer scales
_DOUBT = 2 / 3  # of that proof makes an excursion suspect
_LARGE_STEP = 4  # times the usual step
_LEAST_SCALES = 0.5
_SHORTEST_FLAT_LINE = 6  # readings
_LONGEST_SPIKE = 3  # readings
_ABRUPT = 0.5  # of a longer finding's size: the least step with which it must begin and end
_COLUMNS_OF_AN_EVENT = 2  # others that step with it. One is enough if the two usually move together
_FAR_OUTSIDE = 3  # widths of the sensor's range
_CAUTION = 3  # times the proof, if the sample was thin


@dataclass(frozen=True)
class _Findings:
    """The runs of cells that steps doubted. Each array has an entry for each run."""

    lengths: Ints
    fault: Bytes
    mean: Floats  # of the values as they came
    size: Floats  # the mean distance from those to their repairs
    edge: Floats  # the smaller of the steps into it and out of it; negative if they lead the same way
    last_step: Floats  # the size of the step out of it; NaN if no reading follows
    is_upward: Mask
    is_one_value: Mask
    is_closed: Mask  # has a reading on either side
    is_undone: Mask  # was rescaled or shifted back, and not blanked and filled
    is_made_worse: Mask  # its repair lies further from the readings around it than it does
    is_shared: Mask  # other columns of its sensor began and ended something at the same readings
    step: Floats  # the median step of the readings around it, allowing for any silence beside it
    is_lively: Mask  # whether those readings keep moving
    own: Records  # the norms of its column

    def verdicts(self, is_possible: Mask) -> tuple[Mask, Mask]:
        """Which findings are proven, and which are at least suspect. docs/cleaning.md gives these rules in words.

        Where the user has declared that a finding's value `is_possible`, its distance from the range is no evidence.
        """
        is_stuck = self._is_stuck()
        is_excursion, is_strange = self._excursions(is_possible)
        is_too_fast = (self.fault == Fault.TOO_FAST) & self.is_closed & ~self.own["switches"]
        has_own_rules = (self.fault == Fault.OTHER) | (self.own["scale"] == 0)  # users' steps, and counters
        is_flat_line = is_stuck & self.is_one_value & ~self.is_shared
        is_proven = (is_flat_line | is_excursion | is_too_fast | has_own_rules) & ~self.is_made_worse
        is_proven &= ~(is_possible & (self.fault == Fault.OUT_OF_RANGE))
        return is_proven, is_proven | is_stuck | is_strange

    @property
    def _is_at_rest(self) -> Mask:
        return np.asarray((self.mean[:, None] == self.own["rests"]).any(axis=1))

    def _is_stuck(self) -> Mask:
        """The flat lines during which the signal has moved on. It is lively around them, or they end in a jump."""
        own = self.own
        is_unusual = self.is_lively & ((self.lengths >= own["flat_limit"] / 2) | (self.size > self.step))
        ends_in_a_jump = (self.last_step > _LARGE_STEP * self.step) & ~own["switches"]
        is_at_a_limit = own["switches"] & ((self.mean <= own["low"]) | (self.mean >= own["high"]))
        is_stuck = (self.fault == Fault.FROZEN) & (self.lengths >= _SHORTEST_FLAT_LINE) & (self.size > self.step / 2)
        return is_stuck & (is_unusual | ends_in_a_jump) & ~(self._is_at_rest | is_at_a_limit | own["is_thin"])

    def _excursions(self, is_possible: Mask) -> tuple[Mask, Mask]:
        """The findings that stand out further than their column does by nature: the proven, and the suspect."""
        own = self.own
        caution = np.where(own["is_thin"], _CAUTION, 1)
        is_spike = self.lengths <= _LONGEST_SPIKE
        height = np.where(is_spike, self.edge, np.minimum(self.size, self.edge / _ABRUPT))
        with np.errstate(divide="ignore", invalid="ignore"):
            by_steps = height / (_STEPS * self.step * caution)
            by_scales = height / (_SCALES * own["scale"] * caution)
            evidence = np.minimum(by_steps, np.sqrt(np.abs(by_steps * by_scales)))
            outside = np.maximum(own["low"] - self.mean, self.mean - own["high"]) / (own["high"] - own["low"])
        is_absurd = (outside > _FAR_OUTSIDE * caution) & (by_steps > _DOUBT / 2) & ~is_possible

        natural = own["leap_limit"][np.arange(len(own)), np.where(self.is_upward, UP, DOWN)]
        may_switch = own["switches"] & (own["is_thin"] | ~is_absurd)
        is_natural = self._is_at_rest | (height <= natural) | may_switch
        is_unnatural = (height > _LEAST_SCALES * own["scale"]) & ~is_natural & (self.fault != Fault.FROZEN)
        is_unnatural &= self.is_undone | (self.lengths <= LASTING)
        # A longer run has shown more than a spike: it kept its distance, and then stepped back by as much.
        is_clear = is_unnatural & ((evidence >= np.where(is_spike, 1, _DOUBT)) | is_absurd)

        # A run that a power of ten fits at both its ends is a slip, even in a column that leaps as far by nature.
        is_slip = self.is_undone & (self.fault == Fault.GAIN) & ((outside > 0) | ~self.is_upward)
        is_slip &= (
            is_absurd | (self.is_closed & (~is_spike | (is_unnatural & ~self.is_shared)) & (by_steps > _DOUBT))
        ) & ~(may_switch | own["is_thin"])
        is_proven = is_slip | (is_clear & self.is_closed & ~self.is_shared)
        return is_proven, is_clear | (is_unnatural & (evidence >= _DOUBT))


def with_sure_changes(trace: Trace, norms: Records, is_declared: Mask | None = None) -> Trace:
    """The trace with only its proven changes. Of its other findings, the strong ones are suspect and the rest dropped.

    `norms` has an entry for each line. `is_declared` marks the cells within a range that the user has declared.
    """
    track, values = trace.given.known()
    is_found = trace.found_by.take(track.cells) != UNTOUCHED
    if not is_found.any():
        return trace
    spans = Spans.of_runs(track, is_found)
    is_possible = np.zeros(len(spans), bool) if is_declared is None else is_declared.take(track.cells[spans.first])
    is_proven, is_suspect = _findings(trace, spans, values, is_found, norms).verdicts(is_possible)
    cells = track.cells[spans.positions]
    spared = trace.with_suspects(cells[~is_proven.repeat(spans.lengths)])
    return spared.without_doubts_of(cells[~is_suspect.repeat(spans.lengths)])


def _findings(trace: Trace, spans: Spans, values: Floats, is_found: Mask, norms: Records) -> _Findings:
    track = spans.track
    own = norms[spans.column]
    first_cells = track.cells[spans.first]
    given = values[spans.positions]
    around = spans.surroundings(np.where(is_found, np.nan, values), BRIEF)
    level = _quantile(around, 0.5).repeat(spans.lengths)
    repaired = trace.values.take(track.cells[spans.positions])
    repaired = np.where(np.isnan(repaired), level, repaired)

    def mean(figures: Floats) -> Floats:
        return spans.each(np.add, figures) / spans.lengths

    before, after = spans.banks(values)
    into, out_of = values[spans.first] - before, values[spans.stop - 1] - after
    edge = np.fmin(np.abs(into), np.abs(out_of))
    steps = np.abs(around[:, 1:] - around[:, :-1])
    step = np.fmax(_quantile(steps, 0.75), np.maximum(own["step"], own["resolution"]))
    # The peak of a real event has shoulders: the signal is already on its way before it, and still returning after it.
    shoulders = (around[:, BRIEF - 1] - around[:, BRIEF - 2] + around[:, BRIEF] - around[:, BRIEF + 1]) / 2
    step = np.fmax(step, np.where(spans.lengths <= _LONGEST_SPIKE, shoulders * np.sign(into), 0))
    is_undone = ~trace.refilled.take(first_cells)
    fault = trace.faults()[trace.found_by.take(first_cells)]
    return _Findings(
        lengths=spans.lengths,
        fault=fault,
        mean=mean(given),
        size=mean(np.abs(given - repaired)),
        edge=np.where(into * out_of < 0, -edge, edge),
        last_step=np.abs(out_of),
        is_upward=np.where(np.isnan(into), out_of, into) > 0,
        is_one_value=spans.each(np.maximum, given) == spans.each(np.minimum, given),
        is_closed=~np.isnan(before) & ~np.isnan(after),
        is_undone=is_undone,
        is_made_worse=is_undone & (mean(np.abs(repaired - level)) > mean(np.abs(given - level))),
        is_shared=_is_shared(trace.given, spans, norms, fault == Fault.FROZEN),
        step=step * np.sqrt(_silence_beside(trace.given, spans)),
        is_lively=_quantile(steps, 0.25) > 0,
        own=own,
    )


def _is_shared(series: Series, spans: Spans, norms: Records, is_frozen: Mask) -> Mask:
    """Whether other columns stood still during a flat line, or stepped away and back with any other finding."""
    first = spans.track.row[spans.first]
    last = spans.track.row[spans.stop - 1]
    timeline = series.timeline
    before = np.maximum(first - 1, timeline.first[first])
    after = np.minimum(last + 1, timeline.last[last])
    values = series.values
    into, out_of = values[:, first] - values[:, before], values[:, last] - values[:, after]
    large = _LARGE_STEP * np.where(norms["scale"] > 0, np.maximum(norms["step"], norms["resolution"]), np.inf)[:, None]
    takes_part = ((np.abs(into) > large) | (before == first)) & ((np.abs(out_of) > large) | (after == last))
    takes_part &= into * out_of >= 0
    middle = values[:, (first + last) // 2]
    stands_still = (values[:, first] == middle) & (middle == values[:, last]) & (norms["scale"] > 0)[:, None]
    stands_still &= (middle[:, :, None] != norms["rests"][:, None]).all(axis=2)
    takes_part = np.where(is_frozen, stands_still & (out_of != 0), takes_part)

    finding = np.arange(len(first))
    takes_part[spans.column, finding] = False
    twin = norms["twin"][spans.column] - 1
    return (takes_part.sum(axis=0) >= _COLUMNS_OF_AN_EVENT) | ((twin >= 0) & takes_part[twin, finding])


def _silence_beside(series: Series, spans: Spans) -> Floats:
    """The longer of the times from each span to the readings on either side, in intervals; at least 1."""
    timeline = series.timeline
    times = timeline.times[spans.track.row] / (timeline.interval or 1)
    before, after = spans.banks(times)
    return np.fmax(np.fmax(times[spans.first] - before, after - times[spans.stop - 1]), 1)


def _quantile(rows: Floats, share: float) -> Floats:
    """The quantile of each row's known figures. NumPy's `nanquantile` would warn of a row that has none."""
    known = rows.shape[1] - np.isnan(rows).sum(axis=1)
    return np.sort(rows, axis=1)[np.arange(len(rows)), (known * share).astype(np.int64)]
