"""Learns a stream's health profile from a sample that has no labels and may contain faults."""

from dataclasses import replace

import numpy as np

from cleanlane.arrays import Floats, Mask
from cleanlane.faults import Fault
from cleanlane.health.detectors.relations import FARTHEST, standard_value
from cleanlane.health.fitting.behaviour import leap_limits, usual_blank, wrap_point
from cleanlane.health.fitting.column_traits import traits_of
from cleanlane.health.fitting.fleet import share_behaviour
from cleanlane.health.fitting.margins import Margins
from cleanlane.health.fitting.regression import fit_relations, neighbours_of, without_seasons
from cleanlane.health.fitting.self_check import loosen_tests
from cleanlane.health.fitting.sensor_habits import LIMITS, habits_of, set_running_limits
from cleanlane.health.fitting.sensor_sample import SensorSample
from cleanlane.health.profile import Profile
from cleanlane.health.records import ALONE, AMONG_NEIGHBOURS, EVIDENCE, FLAT, HABITS, LASTING, Records
from cleanlane.health.rescaling import rescalings_of
from cleanlane.schema.model import Schema
from cleanlane.schema.readings import Readings

_READINGS_TO_KNOW = 100  # a sensor with fewer readings in the sample is learned later, as its readings arrive
_CAUTION = 2.0  # the factor on the limit of a flat line, for a thin sample. The other learned tests are then off
_GAUGES_TO_COMPARE = 3
_TRIAL_LIMIT = 3.0  # in standard values. It is so wide that a relation's running statistics are not clipped
_LEAST_ERROR = 0.4  # the tightest limit of a relation, in standard values. A smaller departure does no harm


def learn_profile(
    readings: Readings,
    schema: Schema,
    margins: Margins | None = None,
    is_called_sound: Mask | None = None,
    is_called_faulty: Mask | None = None,
) -> Profile:
    """Return a profile of what is normal for each column and sensor of a sample.

    Tests that fire too often on the sample are loosened. The two masks are [column, row], and mark the cells that users
    have called sound or faulty. Nothing is learned from a faulty cell, and an alarm on a sound cell counts against the
    test that raised it.
    """
    margins = margins or Margins()
    whole = SensorSample.of(readings, schema)
    is_sound, is_faulty = (whole.cells_of(mask) for mask in (is_called_sound, is_called_faulty))

    # 1. Learn twice: without what is impossible, and then also without the lasting faults that the first profile finds.
    is_odd = whole.without(is_faulty).odd_sensors(is_sound)
    wraps_at = np.array([wrap_point(whole.lines(line)) for line in range(len(schema.numbers))])
    sample = whole.without(
        is_faulty | whole.impossible_cells(wraps_at) | whole.repeated_rows() | (whole.breakdowns() & ~is_sound)
    )
    judgements = sample.judged_by(_learn(sample, margins, is_odd), in_hindsight=True).judgements
    is_broken = judgements.is_plain | np.isin(judgements.fault, [Fault.OFFSET, Fault.NOISY])
    sample = sample.without(is_broken & ~is_sound & (judgements.fault != Fault.UNLIKE_PEERS))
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
    loosen_tests(profile, lambda one: whole.judged_by(one).judgements, is_flat, whole.bounds, is_sound, is_faulty)
    has_frames = rescalings_of(profile.habits, profile.usual, profile.is_measurement) is not None
    return replace(profile, has_frames=has_frames)


def _filled(values: Floats) -> Floats:
    """Return a [column, row] matrix with each NaN replaced by the last value before it in the same column."""
    last_known = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(values.shape[1])), axis=1)
    return np.take_along_axis(values, last_known, axis=1)


def _learn(sample: SensorSample, margins: Margins, is_odd: Mask) -> Profile:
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


def _measured(sample: SensorSample, margins: Margins, is_odd: Mask) -> Profile:
    """Return a first profile, with the column traits and sensor habits that can be measured directly from a sample.

    Traits hold for all sensors of a column, such as its resolution. Habits are one sensor's usual level, range and
    limits. The profile has no regressions between columns yet, and no limits for the tests' running statistics.
    `is_odd` is [sensor, column], and marks the sensors that are unlike their peers. Such a sensor gets its peers' range
    and step.
    """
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
    """Return the `HABITS` record of the typical sensor, whose median and spread rank nearest to the middle.

    In a tie, the sensor with the larger spread is chosen.
    """
    middle = (len(habits) - 1) / 2
    level_rank, scale_rank = (np.argsort(np.argsort(habits[name])) for name in ("level", "scale"))
    return habits[np.argmin(np.abs(level_rank - middle) + np.abs(scale_rank - middle) - 1e-6 * scale_rank)]


def _share_limits(habits: Records, measured: list[int]) -> None:
    """Raise three limits of each sensor to at least their median over the sensors, in place.

    The limits say how long a value may repeat, how long it may only waver faintly, and how much it may zigzag. A
    sensor's own sample may come from a time when it moved unusually much. `measured` lists the sensors whose limits
    were measured, and any other sensor gets the median.
    """
    is_measured = np.isin(np.arange(len(habits)), measured)
    for name in LIMITS:
        usual = np.median(habits[name][measured])
        habits[name] = np.where(is_measured, np.maximum(habits[name], usual), usual)


def _fit_relations(profile: Profile, sample: SensorSample) -> Mask:
    """Fit the regressions that predict each column from other columns and sensors, and store them in `profile.traits`.

    The fit is on standard values, which are distances from each sensor's level in its own scale. The result is a
    [column, relation] mask of the regressions that are strong enough to use.
    """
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


def _set_relation_limits(profile: Profile, sample: SensorSample, is_strong: Mask, margins: Margins) -> Records:
    """Set the error limits of each strong regression in `profile.traits`, from how large its errors get on the sample.

    The regressions predict a column from other columns and sensors, and `is_strong` marks those that predict well
    enough to use. Health runs over the sample once for each kind of regression in use: without the other sensors, and
    with them. The result is the [column, row] matrix of `EVIDENCE` records from the last run.
    """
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
