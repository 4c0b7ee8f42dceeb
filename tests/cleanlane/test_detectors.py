"""Test each of health's detectors of lasting faults on its own, with input records that are written by hand.

The detectors run as plain Python here, and are not compiled.
"""

from types import SimpleNamespace

import numpy as np
import pytest

from cleanlane.faults import Fault, Flag
from cleanlane.health.detectors import (
    flat_line,
    joint_failures,
    lateness,
    limits,
    peers,
    relations,
    roughness,
    shifts,
    units,
)
from cleanlane.health.fitting import behaviour, fleet
from cleanlane.health.records import FLEET, HABITS, PHYSICS, STATE, TRAITS
from cleanlane.schema import quantities


def record(dtype, **fields):
    one = np.zeros(1, dtype)[0]
    for name, value in fields.items():
        one[name] = value
    return SimpleNamespace(**{name: one[name] for name in dtype.names})


@pytest.fixture
def state():
    return record(STATE, last=20, mean=20, seen=100, recent_step=0.1, usual_run=1, usual_step=0.05)


@pytest.fixture
def habits():
    """Return a `HABITS` record, which describes normal behaviour, for a sensor that reads from 15 to 25."""
    limits = {"jump_limits": 3, "flat_limit": 12, "still_limit": 48, "reversal_limit": 0.2, "roughness_limit": 0.3}
    return record(HABITS, level=20, low=15, high=25, scale=2, bend=4, step=0.1, **limits)


@pytest.fixture
def traits():
    return record(TRAITS, is_judged=True, resolution=0.1, rests=np.nan, leeway=1, missed_limit=20, rest_limit=np.inf)


@pytest.fixture
def physics():
    """Return a `PHYSICS` record with the physical limits of a temperature in °C, and its conversion from °F."""
    physics = record(PHYSICS, lowest=-90, highest=60, gains=np.nan, declared_low=np.nan, declared_high=np.nan)
    physics.gains[0], physics.offsets[0] = 1 / 1.8, -32 / 1.8
    return physics


@pytest.mark.parametrize(
    ("name", "level", "quantity"),
    [
        ("AirTemp_C", 12, "air_temperature"),
        ("oven_temp", 180, "temperature"),
        ("decoded.co2", 450, "carbon_dioxide"),
        ("humidity", 0.006, "none"),
        ("No", -5000, "none"),
        ("wind_speed", 4, "wind_speed"),
        ("fan_speed", 900, "speed"),
        ("phase", 7, "none"),
    ],
)
def test_a_quantity_is_guessed_from_the_name_unless_the_values_contradict_it(name, level, quantity):
    assert quantities.guess_quantity(name, [], level + np.linspace(-1, 1, 50)) == quantity


def test_a_value_beyond_the_limits_is_impossible_unless_another_unit_explains_it(state, habits, traits, physics):
    judgements = [bool(limits.is_impossible(state, habits, traits, physics, value)) for value in (55, 68, 394, -100)]
    assert judgements == [False, False, True, True]


def test_many_impossible_readings_make_the_others_suspect_until_they_stop(state, habits):
    def judgement(is_impossible, time):
        state.is_impossible = is_impossible
        limits.follow_limits(state, habits, 394 if is_impossible else 20, time)
        return limits.limits_judgement(state, time)

    assert [judgement(time == 0, time)[1] for time in range(2)] == [Flag.BAD, Flag.GOOD]
    assert [judgement(time % 2 == 0, time) for time in range(2, 40)][-1] == (Fault.OUT_OF_RANGE, Flag.SUSPECT, 0)
    assert [judgement(False, time)[0] for time in range(40, 70)][-1] == Fault.NONE


def test_a_conversion_must_lead_back_to_the_earlier_level(habits, physics):
    assert [units.best_conversion(habits, physics, 20, after) for after in (68.2, 30, 120)] == [1, 0, 0]


def after_a_flat_line(state, habits, traits, physics, value, readings):
    for time in range(readings):
        flat_line.follow_flat_line(state, habits, value, time, 1.0)
        state.last, state.last_time = value, time
        flat_line.judge_flat_line(state, habits, traits, physics)
    return state.flat_fault, state.flat_flag


@pytest.mark.parametrize(
    ("value", "readings", "judgement"),
    [
        (21, 10, (Fault.NONE, Flag.GOOD)),
        (21, 30, (Fault.FROZEN, Flag.SUSPECT)),
        (21, 60, (Fault.FROZEN, Flag.BAD)),
        (25, 60, (Fault.NONE, Flag.GOOD)),
    ],
)
def test_a_flat_line_is_bad_only_when_long_and_not_at_a_ceiling(
    state, habits, traits, physics, value, readings, judgement
):
    assert after_a_flat_line(state, habits, traits, physics, value, readings) == judgement


def test_a_rest_is_no_fault_until_the_neighbours_have_seen_much_meanwhile(state, habits, traits, physics):
    physics.rests = physics.regional = True
    assert after_a_flat_line(state, habits, traits, physics, 0, 500)[0] == Fault.NONE
    neighbours = record(FLEET, active_share=0.5, active_time=499)
    for _ in range(60):
        flat_line.follow_neighbours(state, neighbours, False, 500, 1.0)
    assert after_a_flat_line(state, habits, traits, physics, 0, 1) == (Fault.DEAD, Flag.SUSPECT)


def after_readings(state, habits, traits, physics, values):
    for time, value in enumerate(values):
        jumped = shifts.is_jump(state, habits, traits, physics, value - state.last, 1.0)
        shifts.follow_shift(state, habits, traits, physics, value, time, jumped)
        state.last = value
    return shifts.shift_fault(state)


@pytest.mark.parametrize(
    ("values", "fault"),
    [
        ([28] * 5, Fault.NONE),
        ([28] * 2000, Fault.OFFSET),
        ([28] * 50 + [20], Fault.NONE),
        ([68] * 50, Fault.UNIT),
        (np.linspace(20, 40, 100), Fault.NONE),
    ],
)
def test_a_shift_needs_a_jump_and_lasts_until_the_level_returns(state, habits, traits, physics, values, fault):
    assert after_readings(state, habits, traits, physics, values) == fault


def test_a_quantity_that_switches_may_jump(state, habits, traits, physics):
    physics.switches = True
    assert after_readings(state, habits, traits, physics, [28] * 50) == Fault.NONE


@pytest.mark.parametrize(("size", "is_excused", "is_rough"), [(1, False, True), (0.05, False, False), (1, True, False)])
def test_roughness_needs_large_steps_there_and_back(state, habits, traits, size, is_excused, is_rough):
    for time in range(40):
        state.earlier_step, state.standard_step = state.standard_step, size * (-1) ** time
        roughness.follow_roughness(state, habits, traits, time, is_excused)
    assert state.is_rough == is_rough


def test_a_departure_from_a_relation_counts_only_once_it_outlasts_a_day(state):
    state.is_apart = True
    assert [bool(relations.has_parted(state, hours * 3600, 60)) for hours in (8, 25)] == [False, True]


def test_an_odd_sensor_is_suspect_while_it_stays_unlike_its_peers(state, habits):
    found = []
    for value in (300, 20):
        for time in range(60):
            peers.follow_peers(state, habits, value, 0, time)
        found.append(state.is_odd)
    assert found == [True, False]


def test_only_a_lone_outsider_of_a_close_fleet_is_odd():
    wave = np.sin(np.arange(300) / 9)
    assert np.flatnonzero(fleet.odd_sensors([level + wave for level in (20, 21, 19, 20, 22, 90)], 0.01)).tolist() == [5]
    assert not fleet.odd_sensors([level + wave for level in (5, 20, 90, 300, 40, 700)], 0.01).any()


def test_columns_that_jumped_with_a_dead_one_are_suspect_only_if_they_stay_displaced():
    def since(others_now):
        states = np.zeros(4, STATE).view(np.recarray)
        states.is_unusual = states.is_present = True
        states.before_step, states.step, states.last = 10, 5, others_now
        joint_failures.note_joint_jump(states, 4)
        states[0].shift_run, states[0].shift_since, states[0].flat_fault = 13, 7, Fault.DEAD
        return joint_failures.failing_since(states), states.is_in_probe.any()

    assert (since(15), since(10)[1]) == ((7, True), False)


def test_late_readings_are_passed_over_for_as_long_as_a_fault_is_open(state):
    state.last_time = 1000
    passed_over = []
    for state.fault in (Fault.NONE, Fault.FROZEN):
        state.late_run = 0
        for time in range(49):
            lateness.follow_time(state, time, 1.0, False)
        passed_over.append(state.is_passed_over)
    assert passed_over == [False, True]


def test_two_refills_make_a_habit_and_two_offsets_do_not():
    assert behaviour.jump_limits(np.array([900.0, 1000.0])).tolist() == [0, 1800]
    assert behaviour.jump_limits(np.array([900.0, -900.0, 1000.0, -1000.0])).tolist() == [0, 0]
