"""From a dirty sample with no labels to a profile."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.faults import Fault
from cleanlane.health.detectors.relations import FARTHEST, standard_value
from cleanlane.health.fitting.behaviour import leap_limits, usual_blank, wrap_point
from cleanlane.health.fitting.breakdowns import without_breakdowns
from cleanlane.health.fitting.fleet import odd_sensors, share_behaviour
from cleanlane.health.fitting.habits import LIMITS, habits_of, set_running_limits
from cleanlane.health.fitting.margins import Margins
from cleanlane.health.fitting.regression import fit_relations, neighbours_of, without_seasons
from cleanlane.health.fitting.self_check import loosen_tests
from cleanlane.health.fitting.traits import traits_of
from cleanlane.health.monitor import Judged, Monitor
from cleanlane.health.physics import quantity_of
from cleanlane.health.profile import Profile
from cleanlane.health.reach_back import reach_back
from cleanlane.health.records import ALONE, AMONG_NEIGHBOURS, BRIEF, EVIDENCE, FLAT, HABITS, LASTING, Records
from cleanlane.health.rescaling import rescalings_of
from cleanlane.steps.series import Series, Timeline, runs
from cleanlane.tables.readings import Readings
from cleanlane.tables.schema import Schema

_MOST_SENSORS = 200  # those with the most rows; the others are learned as they go
_MOST_CELLS = 2_000_000
_FEW_SENSORS = 10  # up to so many keep all their rows
_ROWS_ALWAYS_KEPT = 5000  # of each sensor that is measured
_FEWEST_READINGS = 10  # of a sensor in a column, to measure anything
_READINGS_TO_KNOW = 100  # a sensor with fewer is learned as it goes
_READINGS_TO_BE_SURE = 500  # of a column; this and the next: a sample with less is thin
_SECONDS_TO_BE_SURE = 6 * 3600
_READINGS_OF_A_FAST_SENSOR = 10_000  # so many make up for a shorter time
_CAUTION = 2.0  # times the limit of a flat line, for a thin sample. The other learned tests are off then
_GAUGES_TO_COMPARE = 3
_TRIAL_LIMIT = 3.0  # standard values; so wide that a relation's statistics run free
_LEAST_ERROR = 0.4  # standard values; a smaller departure does no harm


def learn_profile(
    readings: Readings,
    schema: Schema,
    margins: Margins | None = None,
    is_called_sound: Mask | None = None,
    is_called_faulty: Mask | None = None,
) -> Profile:
    """Learn what is normal for each column and sensor, and loosen the tests that fire too often on the sample.

    The two masks have the cells that users have judged. Nothing is learned from a faulty one, and an alarm on a sound
    one counts against its test.
    """
    margins = margins or Margins()
    whole = _BySensor.of(readings, schema)
    is_sound, is_faulty = (whole.cells_of(mask) for mask in (is_called_sound, is_called_faulty))

    # 1. Learn twice: without what is impossible, and then also without the lasting faults that the first profile finds.
    is_odd = whole.without(is_faulty).odd_sensors(is_sound)
    wraps_at = np.array([wrap_point(whole.lines(line)) for line in range(len(schema.numbers))])
    sample = whole.without(
        is_faulty | _is_impossible(whole, wraps_at) | whole.repeated_rows() | (whole.breakdowns() & ~is_sound)
    )
    verdicts = sample.judged_by(_learn(sample, margins, is_odd), in_hindsight=True).verdicts
    is_broken = verdicts.is_plain | np.isin(verdicts.fault, [Fault.OFFSET, Fault.NOISY])
    sample = sample.without(is_broken & ~is_sound & (verdicts.fault != Fault.UNLIKE_PEERS))
    profile = _learn(sample, margins, is_odd)

    # 2. Note what only the whole sample shows.
    profile.traits["wraps_at"] = wraps_at
    for line in range(len(schema.numbers)):
        rows = np.split(np.where(whole.is_due[line], whole.readings.as_sent[line], 0), whole.bounds[1:-1])
        profile.traits["usual_blank"][line] = usual_blank(rows)
        profile.traits["is_thin"][line] = whole.is_thin(line)
        known = [sensor for sensor, rows in sample.known_rows(line).items() if len(rows) >= _READINGS_TO_KNOW]
        is_new = ~np.isin(np.arange(len(profile.habits)), known) & ~profile.habits["is_odd"][:, line]
        profile.habits[is_new, line] = profile.usual[line]
        profile.habits["is_new"][is_new, line] = True
    profile.traits["leeway"][profile.traits["is_thin"]] = np.inf
    profile.traits["leeway"][profile.traits["is_thin"], FLAT] = _CAUTION

    # 3. Check the tests.
    is_flat = np.diff(_filled(whole.readings.values), prepend=np.nan) == 0
    loosen_tests(profile, lambda one: whole.judged_by(one).verdicts, is_flat, whole.bounds, is_sound, is_faulty)
    has_frames = rescalings_of(profile.habits, profile.usual, profile.is_measurement) is not None
    return replace(profile, has_frames=has_frames)


def _filled(values: Floats) -> Floats:
    """Each missing value replaced by the one before it."""
    last_known = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(values.shape[1])), axis=1)
    return np.take_along_axis(values, last_known, axis=1)


def _is_impossible(sample: "_BySensor", wraps_at: Floats) -> Mask:
    values = sample.readings.values
    is_impossible = (wraps_at[:, None] > 0) & (values > wraps_at[:, None] / 2)
    for line, column in enumerate(sample.schema.numbers):
        if len(known := values[line, ~np.isnan(values[line]) & ~is_impossible[line]]):
            lowest, highest = quantity_of(column).limits(*np.quantile(known, [0.5, 0.99]))
            is_impossible[line] |= (values[line] < lowest) | (values[line] > highest)
    return is_impossible


@dataclass(frozen=True)
class _BySensor:
    """The readings of some sensors, in order of sensor and time."""

    readings: Readings
    schema: Schema
    rows: Ints  # of the sample as it was given
    is_due: Mask  # False where a long table has no row for a cell

    @classmethod
    def of(cls, readings: Readings, schema: Schema) -> Self:
        rows_of_key = np.bincount(readings.key_of_row)
        ranked = np.argsort(-rows_of_key, kind="stable")[:_MOST_SENSORS]
        # Comparing sensors needs many of them more than it needs each one's oldest rows.
        most_rows = (
            max(_MOST_CELLS // (len(readings.values) * len(ranked)), _ROWS_ALWAYS_KEPT)
            if len(ranked) > _FEW_SENSORS
            else len(readings)
        )
        kept = np.minimum(rows_of_key[ranked], most_rows)
        rows_before = kept.cumsum() - kept
        chosen = np.sort(ranked[rows_before * len(readings.values) < _MOST_CELLS])
        times = np.arange(len(readings)) if readings.times is None else readings.times
        order = np.lexsort((times, readings.key_of_row))
        rows_after = rows_of_key.cumsum()[readings.key_of_row[order]] - np.arange(len(order))
        order = order[np.isin(readings.key_of_row[order], chosen) & (rows_after <= most_rows)]
        values = readings.values[:, order]
        ordered = Readings(
            values=values,
            as_sent=readings.as_sent[:, order],
            unreadable=np.zeros(values.shape, dtype=bool),
            times=None if readings.times is None else readings.times[order],
            key_of_row=chosen.searchsorted(readings.key_of_row[order]),
            keys=[readings.keys[key] for key in chosen],
        )
        return cls(ordered, schema, order, np.broadcast_to(readings.table_rows >= 0, readings.values.shape)[:, order])

    def cells_of(self, mask: Mask | None) -> Mask:
        """A mask over the sample as it was given, in the order of these readings. None marks no cell."""
        return np.zeros(self.readings.values.shape, dtype=bool) if mask is None else mask[:, self.rows]

    def lines(self, line: int) -> list[Floats]:
        """Each sensor's known values in one column."""
        return [self.readings.values[line, rows] for rows in self.known_rows(line).values()] or [np.zeros(1)]

    def is_thin(self, line: int) -> bool:
        """Whether a column has too few readings, or too short a time, to show what its sensors do."""
        times = self.readings.times
        counts = list(map(len, self.lines(line)))
        is_short = times is not None and self.schema.interval and 0 < np.ptp(times) < _SECONDS_TO_BE_SURE
        return bool(is_short and np.median(counts) < _READINGS_OF_A_FAST_SENSOR) or sum(counts) < _READINGS_TO_BE_SURE

    def breakdowns(self) -> Mask:
        """The cells of wild runs, which can be so many that they would pass for their sensor's range."""
        parts = []
        for values in np.split(self.readings.values, self.bounds[1:-1], axis=1):
            timeline = Timeline.of_sorted(None, np.zeros(values.shape[1], dtype=np.int64), [""], None)
            parts.append(np.isnan(without_breakdowns(Series(values.copy(), timeline)).values) & ~np.isnan(values))
        return np.hstack(parts)

    def odd_sensors(self, is_sound: Mask) -> Mask:
        """For each sensor and column, whether it is unlike all its peers. One that was called sound is not."""
        is_odd = np.zeros((len(self.readings.keys), len(self.schema.numbers)), dtype=bool)
        for line, column in enumerate(self.schema.measurements):
            if (rows_of := self.known_rows(line)) and not quantity_of(column).sized:
                is_excused = np.array([is_sound[line, rows].any() for rows in rows_of.values()])
                is_odd[list(rows_of), line] = (
                    odd_sensors(self.lines(line), 10.0 ** -(column.decimals or 0)) & ~is_excused
                )
        return is_odd

    def repeated_rows(self) -> Mask:
        """The cells of long runs of rows that repeat whole, in three or more columns that otherwise keep moving."""
        values = self.readings.values[: len(self.schema.measurements)]
        is_same = np.diff(values, prepend=np.nan) == 0
        is_repeat = (is_same | np.isnan(values)).all(axis=0) & (np.count_nonzero(is_same & (values != 0), axis=0) >= 3)
        _, lengths = runs(np.diff(is_repeat, prepend=~is_repeat[:1]))
        is_stuck = is_repeat & (lengths.repeat(lengths) > BRIEF // 2)
        is_lively = np.count_nonzero(is_same[:, ~is_stuck], axis=1) < 0.5 * np.count_nonzero(~is_stuck)
        return np.broadcast_to(is_stuck & (is_lively.sum() >= 2), self.readings.values.shape)

    @cached_property
    def bounds(self) -> Ints:
        """Each sensor's first row, and then the end."""
        return self.readings.key_of_row.searchsorted(np.arange(len(self.readings.keys) + 1))

    def known_rows(self, line: int) -> dict[int, Ints]:
        """For each sensor that has enough readings in a column, their rows."""
        known = np.flatnonzero(~np.isnan(self.readings.values[line]))
        parts = np.split(known, known.searchsorted(self.bounds[1:-1]))
        return {sensor: rows for sensor, rows in enumerate(parts) if len(rows) >= _FEWEST_READINGS}

    def without(self, cells: Mask) -> Self:
        return replace(self, readings=replace(self.readings, values=np.where(cells, np.nan, self.readings.values)))

    def judged_by(self, profile: Profile, *, in_hindsight: bool = False) -> Judged:
        judged = Monitor(profile, _MOST_SENSORS).advance(self.readings, self.schema, with_evidence=True)
        if in_hindsight:
            reach_back(judged.verdicts, self.readings, judged.times)
        return judged


def _learn(sample: _BySensor, margins: Margins, is_odd: Mask) -> Profile:
    profile = _measured(sample, margins, is_odd)
    is_strong = _fit_relations(profile, sample)
    evidence = _set_relation_limits(profile, sample, is_strong, margins)
    for line in np.flatnonzero(profile.traits["is_judged"]).tolist():
        own = profile.habits[:, line]
        measured = {sensor: rows for sensor, rows in sample.known_rows(line).items() if not own["is_odd"][sensor]}
        for sensor, rows in measured.items():
            set_running_limits(own[sensor], evidence[line, rows], margins)
        _share_limits(own, list(measured))
        # The gauge that missed the most may be broken. What the next one missed is normal.
        most_missed = sorted(evidence["missed"][line, rows].max() for rows in measured.values())
        if len(measured) >= _GAUGES_TO_COMPARE:
            profile.traits["missed_limit"][line] = max(margins.flat * most_missed[-2], 2 * LASTING)
    return profile


def _measured(sample: _BySensor, margins: Margins, is_odd: Mask) -> Profile:
    """Traits and habits, without relations and without the limits of running statistics."""
    readings = sample.readings
    schema = sample.schema
    all_traits = []
    habits = np.zeros((len(readings.keys) + 1, len(schema.numbers)), HABITS)
    for line, column in enumerate(schema.numbers):
        odd = np.flatnonzero(is_odd[:, line])
        lines = {
            sensor: readings.values[line, rows] for sensor, rows in sample.known_rows(line).items() if sensor not in odd
        }
        varying = [known for known in lines.values() if np.ptp(known) > 0]
        traits = traits_of(column, varying, margins)
        all_traits.append(traits)
        if not traits["is_judged"]:
            if lines:  # its quantity's limits still need its level
                habits["level"][:, line], habits["high"][:, line] = np.quantile(
                    np.hstack([*lines.values()]), [0.5, 0.99]
                )
            continue
        own = np.array([habits_of(known, traits, margins) for known in lines.values()])
        share_behaviour(own, list(lines.values()))
        moves = np.array([np.count_nonzero(np.diff(known)) for known in lines.values()])
        is_lively = moves >= np.median(moves) / 4  # a sensor that hardly moves may be stuck
        habits[:, line] = _usual(own[is_lively])
        habits[list(lines), line] = own
        rescalings = rescalings_of(own[:, None], habits[-1:, line], np.ones((len(own), 1), dtype=bool))
        gains = np.ones(len(own)) if rescalings is None else rescalings[0, :, 0]
        traits["leap_limit"] = leap_limits([gain * known for gain, known in zip(gains, lines.values(), strict=True)])
        habits["is_odd"][odd, line] = True
        habits["low"][odd, line] = own["low"].min()
        habits["high"][odd, line] = own["high"].max()
        habits["step"][odd, line] = np.quantile(own["step"], 0.9)
    interval = None if readings.times is None else schema.interval
    return Profile(traits=np.array(all_traits), keys=readings.keys, habits=habits, interval=interval)


def _usual(habits: Records) -> Records:
    """The habits of the sensor whose level and scale are nearest to the middle ones; in a tie, of the larger scale."""
    middle = (len(habits) - 1) / 2
    level_rank, scale_rank = (np.argsort(np.argsort(habits[name])) for name in ("level", "scale"))
    return habits[np.argmin(np.abs(level_rank - middle) + np.abs(scale_rank - middle) - 1e-6 * scale_rank)]


def _share_limits(habits: Records, measured: list[int]) -> None:
    """No sensor gets a tighter limit than most have: its own sample may have been a lively time."""
    is_measured = np.isin(np.arange(len(habits)), measured)
    for name in LIMITS:
        usual = np.median(habits[name][measured])
        habits[name] = np.where(is_measured, np.maximum(habits[name], usual), usual)


def _fit_relations(profile: Profile, sample: _BySensor) -> Mask:
    """Fit the relations on standard values, into the traits. Returns [column, relation]: which are strong."""
    readings = sample.readings
    traits = profile.traits
    standard = np.full(readings.values.shape, np.nan)
    for line in np.flatnonzero(profile.is_measurement & ~traits["is_at_rest"]).tolist():
        standard[line] = standard_value(profile.habits[readings.key_of_row, line], traits[line], readings.values[line])
    standard[np.abs(standard) > FARTHEST] = np.nan
    neighbours = np.full(standard.shape, np.nan)
    if readings.times is not None and profile.interval and len(readings.keys) > 1:
        slots = np.floor(readings.times / profile.interval).astype(np.int64)
        neighbours = neighbours_of(standard, slots, readings.key_of_row)
    return fit_relations(traits, *(without_seasons(matrix, sample.bounds) for matrix in (standard, neighbours)))


def _set_relation_limits(profile: Profile, sample: _BySensor, is_strong: Mask, margins: Margins) -> Records:
    """Run the sample once for each relation in use, to see how large its errors get. Returns the last evidence."""
    evidence: Records = np.empty(0, EVIDENCE)
    for relation in (ALONE, AMONG_NEIGHBOURS) if is_strong[:, AMONG_NEIGHBOURS].any() else (ALONE,):
        trial = profile.traits.copy()
        trial["apart_limit"] = trial["astray_limit"] = np.where(is_strong, _TRIAL_LIMIT, np.inf)
        if relation == ALONE:
            trial["neighbour_weight"] = 0
        evidence = sample.judged_by(replace(profile, traits=trial)).evidence
        for line in np.flatnonzero(is_strong[:, relation]).tolist():
            compared = evidence[line][evidence["astray"][line] > 0]
            if not len(compared):
                continue
            for name in ("apart", "astray"):
                usual: Floats = _TRIAL_LIMIT * np.quantile(compared[name], 0.9)
                profile.traits[f"{name}_limit"][line, relation] = np.maximum(margins.relation * usual, _LEAST_ERROR)
    return evidence
