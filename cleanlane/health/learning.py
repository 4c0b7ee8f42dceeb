"""From a dirty sample with no labels to a profile."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.faults import Fault
from cleanlane.health.habits import LIMITS, habits_of, set_running_limits
from cleanlane.health.margins import Margins
from cleanlane.health.monitor import Judged, Monitor
from cleanlane.health.profile import Profile
from cleanlane.health.records import ALONE, AMONG_NEIGHBOURS, EVIDENCE, HABITS, Records
from cleanlane.health.regression import fit_relations, neighbours_of, without_seasons
from cleanlane.health.relations import FARTHEST, standard_value
from cleanlane.health.rescaling import rescalings_of
from cleanlane.health.traits import traits_of
from cleanlane.tables.readings import Readings
from cleanlane.tables.schema import Schema

_MOST_SENSORS = 200  # those with the most rows; the others are learned as they go
_MOST_CELLS = 2_000_000
_FEWEST_READINGS = 10  # of a sensor in a column, to measure anything
_READINGS_TO_KNOW = 100  # a sensor with fewer is learned as it goes
_TRIAL_LIMIT = 3.0  # standard values; so wide that a relation's statistics run free
_LEAST_ERROR = 0.4  # standard values; a smaller departure does no harm


def learn_profile(readings: Readings, schema: Schema, margins: Margins | None = None) -> Profile:
    """Learn twice: from all readings, and then without the lasting faults that the first profile finds."""
    sample = _BySensor.of(readings)
    first = _learn(sample, schema, margins or Margins())
    verdicts = sample.judged_by(first).verdicts
    is_faulty = verdicts.is_plain | np.isin(verdicts.fault, [Fault.OFFSET, Fault.NOISY])
    sample = sample.without(is_faulty)
    profile = _learn(sample, schema, margins or Margins())

    profile.habits["is_new"] = True
    for line in range(len(profile.traits)):
        known = [sensor for sensor, rows in sample.known_rows(line).items() if len(rows) >= _READINGS_TO_KNOW]
        is_new = ~np.isin(np.arange(len(profile.habits)), known)
        profile.habits[is_new, line] = profile.usual[line]
        profile.habits["is_new"][known, line] = False
    has_frames = rescalings_of(profile.habits, profile.usual, profile.is_measurement) is not None
    return replace(profile, has_frames=has_frames)


@dataclass(frozen=True)
class _BySensor:
    """The readings of some sensors, in order of sensor and time."""

    readings: Readings

    @classmethod
    def of(cls, readings: Readings) -> Self:
        rows_of_key = np.bincount(readings.key_of_row)
        ranked = np.argsort(-rows_of_key, kind="stable")[:_MOST_SENSORS]
        rows_before = rows_of_key[ranked].cumsum() - rows_of_key[ranked]
        chosen = np.sort(ranked[rows_before * len(readings.values) < _MOST_CELLS])
        times = np.arange(len(readings)) if readings.times is None else readings.times
        order = np.lexsort((times, readings.key_of_row))
        order = order[np.isin(readings.key_of_row[order], chosen)]
        values = readings.values[:, order]
        ordered = Readings(
            values=values,
            as_sent=values,
            unreadable=np.zeros(values.shape, dtype=bool),
            times=None if readings.times is None else readings.times[order],
            key_of_row=chosen.searchsorted(readings.key_of_row[order]),
            keys=[readings.keys[key] for key in chosen],
        )
        return cls(ordered)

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
        return type(self)(replace(self.readings, values=np.where(cells, np.nan, self.readings.values)))

    def judged_by(self, profile: Profile) -> Judged:
        return Monitor(profile, _MOST_SENSORS).advance(self.readings, with_evidence=True)


def _learn(sample: _BySensor, schema: Schema, margins: Margins) -> Profile:
    profile = _measured(sample, schema, margins)
    is_strong = _fit_relations(profile, sample)
    evidence = _set_relation_limits(profile, sample, is_strong, margins)
    for line in np.flatnonzero(profile.traits["is_judged"]).tolist():
        own = profile.habits[:, line]
        measured = sample.known_rows(line)
        for sensor, rows in measured.items():
            set_running_limits(own[sensor], evidence[line, rows], profile.traits[line], margins)
        _share_limits(own, list(measured))
    return profile


def _measured(sample: _BySensor, schema: Schema, margins: Margins) -> Profile:
    """Traits and habits, without relations and without the limits of running statistics."""
    readings = sample.readings
    all_traits = []
    habits = np.zeros((len(readings.keys) + 1, len(schema.numbers)), HABITS)
    for line, column in enumerate(schema.numbers):
        lines = {sensor: readings.values[line, rows] for sensor, rows in sample.known_rows(line).items()}
        varying = [known for known in lines.values() if np.ptp(known) > 0]
        traits = traits_of(column, varying, margins)
        all_traits.append(traits)
        if traits["is_judged"]:
            own = np.array([habits_of(known, traits, margins) for known in lines.values()])
            moves = np.array([np.count_nonzero(np.diff(known)) for known in lines.values()])
            is_lively = moves >= np.median(moves) / 4  # a sensor that hardly moves may be stuck
            habits[:, line] = _usual(own[is_lively])
            habits[list(lines), line] = own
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
