"""The loop over readings: each goes through every test, and its column gets one verdict."""

import math
from collections.abc import Callable
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cleanlane.arrays import Floats, Ints
from cleanlane.compiled import compiled, inlined
from cleanlane.faults import Fault, Flag
from cleanlane.health.activity import follow_activity
from cleanlane.health.flat_line import flat_verdict, follow_flat_line, is_still
from cleanlane.health.lateness import is_behind, is_passed_over, late_verdict
from cleanlane.health.new_sensors import READINGS_TO_LEARN, learn_habits
from cleanlane.health.probes import failing_since, note_joint_jump
from cleanlane.health.recalibration import follow_recalibration
from cleanlane.health.records import MOST_COUNTED, Record, Records
from cleanlane.health.relations import (
    follow_relation,
    is_step_shared,
    isolate_fault,
    join_neighbours,
    neighbours_value,
    predict,
    reset_errors,
    standard_value,
    trusted_value,
)
from cleanlane.health.roughness import follow_roughness, is_wild, rough_fault
from cleanlane.health.shifts import follow_shift, is_jump, shift_verdict

_LONGEST_GAP = 48  # intervals; across a longer one a step is no jump, and an outage is a lasting fault
_STEP_MEMORY = 32  # readings
_MEAN_MEMORY = 100  # readings
_UNUSUAL_STEP = 5  # times the recent mean step
# Numba renews its cached code only when this file changes. This digest makes it do so for the whole package.
_SOURCES = sha256(b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))).hexdigest()


class Sensors(NamedTuple):
    """All that is known of a stream's sensors. The matrices are [sensor, column]."""

    traits: Records
    usual: Records  # each column's habits for a sensor that the sample lacks
    habits: Records
    states: Records
    fleet: Records
    interval: float  # the usual seconds between two readings; infinite where the stream has no time


class Batch(NamedTuple):
    """What the loop reads. The matrices are [row, column]."""

    values: Floats
    times: Floats
    recalibrated: Floats  # when a user says that it last was; NaN for never, and empty if none was


class Results(NamedTuple):
    """What the loop writes. The matrices are [column, row]."""

    fault: NDArray[np.uint8]
    flag: NDArray[np.uint8]
    age: NDArray[np.int32]  # the rows that the fault has been known for, or that a flat line has lasted
    since: Floats  # only where there is a fault
    evidence: Records  # empty, unless limits are being learned


@inlined
def _intervals_since(state: Record, time: float, interval: float) -> float:
    """From the last reading to this one. A step back in time, as in a replay, counts as a long gap."""
    elapsed = (time - state.last_time) / interval
    return max(elapsed, 1.0) if state.seen and elapsed >= 0 else math.inf


@inlined
def _step_to(state: Record, traits: Record, value: float) -> float:
    step = value - state.last if state.seen else 0.0
    return (step + 180) % 360 - 180 if traits.is_angle else step


@inlined
def _verdict(state: Record, habits: Record, traits: Record) -> tuple[Fault, Flag, float]:
    """The first fault that a test has found, from the plainest test down; its flag; and when it began."""
    flat, flat_flag = flat_verdict(state, habits, traits)
    shift, shift_flag = shift_verdict(state, habits, traits)
    if flat != Fault.NONE:
        flag = Flag.BAD if shift_flag == Flag.BAD else flat_flag
        return flat, flag, state.flat_since
    if shift != Fault.NONE:
        return shift, shift_flag, state.shift_since
    if is_still(state, habits):
        return Fault.FROZEN, Flag.SUSPECT, state.still_since
    if state.is_rough:
        flag = Flag.BAD if is_wild(state, habits, traits) else Flag.SUSPECT
        return rough_fault(state), flag, state.rough_since
    if state.is_apart:
        fault = Fault.DRIFT if abs(state.apart) > state.astray else Fault.OUT_OF_STEP
        return fault, Flag.SUSPECT, state.apart_since
    if state.activity_fault:
        fault = Fault.ATTENUATED if state.activity_fault == Fault.ATTENUATED else Fault.NOISY
        return fault, Flag.SUSPECT, state.activity_since
    return Fault.NONE, Flag.GOOD, math.nan


@inlined
def _take_in(sensors: Sensors, sensor: int, row: Floats, time: float) -> int:
    """Turn a row into standard values and steps. Returns how many of its columns take an unusual step."""
    unusual_steps = 0
    for column in range(len(row)):
        state = sensors.states[sensor, column]
        habits = sensors.habits[sensor, column]
        traits = sensors.traits[column]
        value = row[column]
        if not math.isnan(value):
            state.missing = state.missing + 1 if is_passed_over(state, time) else 0
        elif is_behind(state, time):
            # A long table may bring one quantity after another. One that has come up to a later time is not missing.
            state.missing = state.missing if 0 < state.missing <= _LONGEST_GAP else 1
        else:
            state.missing = min(state.missing + 1, MOST_COUNTED)
        if state.missing == 1:
            state.missing_since = time
        if state.missing or not traits.is_judged:
            continue
        step = _step_to(state, traits, value)
        if habits.is_new and not (state.fault or state.shift_run or state.flat_run > _LONGEST_GAP):
            learn_habits(state, habits, sensors.usual[column], value, step)
        standard = standard_value(habits, traits, value)
        state.earlier_step = state.standard_step
        state.standard_step = standard - state.standard if state.seen else 0.0
        state.standard = standard
        state.is_unusual = abs(step) > _UNUSUAL_STEP * max(state.recent_step, habits.step)
        if state.is_unusual:
            unusual_steps += 1
    return unusual_steps


@inlined
def _follow_own_signals(sensors: Sensors, sensor: int, row: Floats, time: float, unusual_steps: int) -> None:
    """Put each of a row's readings through the tests of its own past."""
    states = sensors.states[sensor]
    for column in range(len(row)):
        state = states[column]
        habits = sensors.habits[sensor, column]
        traits = sensors.traits[column]
        value = row[column]
        if state.missing or not traits.is_judged:
            continue
        step = _step_to(state, traits, value)
        intervals = _intervals_since(state, time, sensors.interval)
        follow_flat_line(state, habits, value, time, sensors.interval)
        if not (traits.is_angle or _is_being_learned(state, habits)):
            jumped = intervals <= _LONGEST_GAP and is_jump(state, habits, step, intervals)
            is_large = jumped or abs(state.standard_step) > habits.reversal_limit
            is_shared = is_large and is_step_shared(states, state, traits)
            follow_shift(state, habits, traits, value, time, jumped and (state.shift_run > 0 or not is_shared))
            follow_roughness(state, habits, time, is_shared)
            if (state.activity_fault or not (state.fault or state.shift_run)) and intervals <= _LONGEST_GAP:
                follow_activity(state, habits, traits, step, time)
        if state.shift_run == 1:
            note_joint_jump(states, unusual_steps)
        if not state.shift_run:
            state.mean += (value - state.mean) / min(state.seen + 1, _MEAN_MEMORY)
            if not state.fault:
                state.trusted = trusted_value(state.standard)
        largest = _UNUSUAL_STEP * max(state.recent_step, habits.step)
        state.recent_step += (min(abs(step), largest) - state.recent_step) / _STEP_MEMORY
        state.last = value
        state.last_time = time
        state.seen = min(state.seen + 1, MOST_COUNTED)


@inlined
def _follow_relations(sensors: Sensors, sensor: int, time: float) -> None:
    """Compare each of a sensor's columns with what its other columns, and the other sensors, predict."""
    states = sensors.states[sensor]
    slot = np.floor(time / sensors.interval)
    for column in range(len(states)):
        state = states[column]
        traits = sensors.traits[column]
        if not traits.is_judged or traits.is_angle:
            continue
        if math.isinf(min(traits.apart_limit[0], traits.apart_limit[1])):
            continue
        neighbours = neighbours_value(sensors.fleet[column], state, slot)
        relation, prediction, is_supported = predict(states, traits, neighbours)
        is_learned = not _is_being_learned(state, sensors.habits[sensor, column])
        if not state.missing and is_supported and is_learned:
            follow_relation(state, traits, relation, state.standard - prediction, time)
        elif not state.missing:
            state.is_apart = False
            state.apart = state.astray = 0
        if state.missing or state.fault or state.shift_run:
            state.trusted = trusted_value(prediction + state.baseline[relation])
        elif is_learned:
            join_neighbours(sensors.fleet[column], state, slot)
    isolate_fault(states)


@inlined
def _is_being_learned(state: Record, habits: Record) -> bool:
    return habits.is_new and state.seen <= READINGS_TO_LEARN


@inlined
def _decide(sensors: Sensors, sensor: int) -> None:
    """Give each of a sensor's columns its verdict."""
    states = sensors.states[sensor]
    probe_since = failing_since(states)
    for column in range(len(states)):
        state = states[column]
        traits = sensors.traits[column]
        if not traits.is_judged:
            continue
        if state.missing > _LONGEST_GAP and state.seen:
            fault = Fault.MISSING
            flag = Flag.MISSING
            since = state.missing_since
        else:
            fault, flag, since = _verdict(state, sensors.habits[sensor, column], traits)
        if fault == Fault.NONE and state.is_in_probe and not math.isnan(probe_since):
            fault = Fault.PROBE
            flag = Flag.SUSPECT
            since = probe_since
        if fault == Fault.NONE and _is_being_learned(state, sensors.habits[sensor, column]):
            flag = Flag.UNCHECKED
        if not state.seen:
            flag = Flag.MISSING
        if fault != Fault.NONE and not state.fault:
            reset_errors(states)
        state.age = min(state.age + 1, MOST_COUNTED) if fault != Fault.NONE else 0
        state.fault = fault.value
        state.flag = flag.value
        state.since = since


@inlined
def _take_new_levels(sensors: Sensors, sensor: int, row: Floats, moments: Floats) -> None:
    """`moments` has when each column was last recalibrated."""
    for column in range(len(row)):
        if sensors.traits[column].is_judged:
            state = sensors.states[sensor, column]
            habits = sensors.habits[sensor, column]
            follow_recalibration(state, habits, row[column], moments[column], sensors.interval)


def _loop(sources: str) -> Callable[[Sensors, Batch, Ints, Ints, Results], None]:
    def judge(sensors: Sensors, batch: Batch, sensor_of_row: Ints, order: Ints, out: Results) -> None:
        """Advance the sensors' states by the rows in this order."""
        values = batch.values
        times = batch.times
        assert sources  # puts the digest in the closure, which is part of the cache's key
        for row in order:
            sensor = sensor_of_row[row]
            if batch.recalibrated.size:
                _take_new_levels(sensors, sensor, values[row], batch.recalibrated[row])
            unusual_steps = _take_in(sensors, sensor, values[row], times[row])
            _follow_own_signals(sensors, sensor, values[row], times[row], unusual_steps)
            _follow_relations(sensors, sensor, times[row])
            _decide(sensors, sensor)
            for column in range(values.shape[1]):
                state = sensors.states[sensor, column]
                out.fault[column, row] = state.fault
                out.flag[column, row] = state.flag
                out.age[column, row] = max(state.age, 0 if state.missing else state.flat_run - 1)
                if state.missing and not math.isnan(values[row, column]):
                    fault, flag = late_verdict(state, values[row, column], times[row])
                    out.fault[column, row] = fault
                    out.flag[column, row] = flag
                    out.age[column, row] = state.age if fault else 0
                if state.fault:
                    out.since[column, row] = state.since
                if out.evidence.size:
                    evidence = out.evidence[column, row]
                    evidence.still_run = state.still_run
                    evidence.roughness = state.roughness
                    evidence.activity = state.activity
                    evidence.apart = abs(state.apart)
                    evidence.astray = state.astray

    return compiled(judge)


judge = _loop(_SOURCES)
