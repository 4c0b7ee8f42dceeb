"""Runs health's compiled loop, which puts each reading through every test and gives the reading one fault and flag."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cleanlane.arrays import Floats, Ints, Mask
from cleanlane.compiled import compiled, inlined
from cleanlane.faults import Fault, Flag
from cleanlane.health.detectors.flat_line import (
    compare_columns,
    follow_flat_line,
    follow_neighbours,
    is_resting,
    is_still,
    judge_flat_line,
)
from cleanlane.health.detectors.joint_failures import failing_since, note_joint_jump
from cleanlane.health.detectors.lateness import follow_time, is_behind, untimely_judgement
from cleanlane.health.detectors.limits import (
    follow_limits,
    has_lasting_breach,
    is_beyond_limits,
    is_impossible,
    limits_judgement,
)
from cleanlane.health.detectors.new_sensors import learn_habits
from cleanlane.health.detectors.peers import follow_peers
from cleanlane.health.detectors.recalibration import follow_recalibration
from cleanlane.health.detectors.relations import (
    follow_relation,
    has_parted,
    is_step_shared,
    isolate_fault,
    join_neighbours,
    neighbours_value,
    predict,
    reset_errors,
    standard_value,
    trusted_value,
)
from cleanlane.health.detectors.roughness import follow_roughness, is_wild, rough_fault
from cleanlane.health.detectors.shifts import compare_with_fleet, follow_shift, is_jump, shift_fault, spans_outside
from cleanlane.health.records import BRIEF, LASTING, MOST_COUNTED, RELATION, Record, Records

_STEP_MEMORY = 32  # the memory of the recent mean step, in readings
_MEAN_MEMORY = 100  # the memory of the recent mean value, in readings
_UNUSUAL_STEP = 5  # a step is unusual if it is over this many times the recent mean step
_BLANKS_IN_AN_OUTAGE = 3  # a gap is an outage only if it is over this many times the column's regular gap


class Sensors(NamedTuple):
    """The learned limits and the running state of a stream's sensors, as health's compiled loop takes them.

    `habits` and `states` are [sensor, column]. The other arrays have one record for each column.
    """

    traits: Records
    physics: Records
    usual: Records  # each column's habits for a sensor that the sample lacks
    habits: Records
    states: Records
    fleet: Records
    interval: float  # the usual seconds between two readings; infinite where the stream has no time
    reporting: int  # the number of sensors that have reported, or the number in the sample if that is more


class Batch(NamedTuple):
    """The readings and settings of one batch, as health's compiled loop reads them.

    `values` and `recalibrated` are [row, column].
    """

    values: Floats  # infinite where the user's range has ruled a reading out
    times: Floats
    is_ahead: Mask  # for each row, whether the batch itself shows its time to be wrong
    key_of_row: Ints
    ignored: Ints  # [key, column]: one bit for each `Fault` that the user has turned off
    recalibrated: Floats  # the time of the cell's last recalibration, or NaN. The array is empty if no label applies


class Results(NamedTuple):
    """The arrays into which health's compiled loop writes its judgement on each cell.

    Each is [column, row].
    """

    fault: NDArray[np.uint8]
    flag: NDArray[np.uint8]
    age: NDArray[np.int32]  # the rows that the fault or a flat line has lasted
    since: Floats  # the time at which the fault began, where there is a fault
    is_aside: Mask  # the readings that were skipped for being out of time order
    evidence: Records  # the tests' running statistics. The array is empty unless limits are being learned


@inlined
def _step_to(state: Record, traits: Record, value: float) -> float:
    step = value - state.last if state.seen else 0.0
    return (step + 180) % 360 - 180 if traits.is_angle else step


@inlined
def _is_being_learned(state: Record, habits: Record) -> bool:
    return habits.is_new and state.seen <= LASTING


@inlined
def _is_on(ignored: int, fault: Fault) -> bool:
    return fault != Fault.NONE and not ignored >> fault.value & 1


@inlined
def _take_in(sensors: Sensors, sensor: int, row: Floats, time: float, is_ahead: bool, ignored: Ints) -> int:
    """Prepare one row of a sensor for the tests, and return how many of its columns have changed abruptly.

    A change is abrupt if it is over 5 times the column's mean change, or begins a series of impossible values.

    Readings that are missing, out of time order or impossible are noted in the sensor's state, and go through no
    further test. For each other reading, the state gets `is_present`, the change from the previous reading, and the
    distance from the sensor's median in standard deviations. `ignored` has each column's bit mask of the faults that
    the user has turned off.
    """
    unusual_steps = 0
    for column in range(len(row)):
        state = sensors.states[sensor, column]
        habits = sensors.habits[sensor, column]
        traits = sensors.traits[column]
        physics = sensors.physics[column]
        value = row[column]
        state.is_present = state.is_unusual = state.is_impossible = False
        if math.isnan(value):
            # A long table may bring one quantity after another. One that has come up to a later time is not missing.
            state.is_passed_over = is_ahead or is_behind(state, time)
            if not state.is_passed_over:
                state.missing_since = state.missing_since if state.missing else time
                state.missing = min(state.missing + 1, MOST_COUNTED)
            continue
        follow_time(state, time, sensors.interval, is_ahead)
        if _is_on(ignored[column], Fault.OUT_OF_RANGE):
            state.is_impossible = is_impossible(state, sensors.usual[column], traits, physics, value)
        if state.is_passed_over:
            continue
        state.missing = 0
        follow_limits(state, habits, value, time)
        if state.is_impossible or math.isinf(value) or not traits.is_judged:
            state.is_unusual = state.impossible_count == 1 and state.is_impossible
            state.last_time = time
            state.seen = max(state.seen, 0 if traits.is_judged else 1)
        else:
            state.is_present = True
            state.is_beyond_limits = is_beyond_limits(physics, value) and _is_on(ignored[column], Fault.OUT_OF_RANGE)
            step = _step_to(state, traits, value)
            state.step = step
            state.before_step = state.last
            is_in_doubt = state.fault or state.shift_run or state.odd_votes or state.flat_run > LASTING
            if habits.is_new and not (is_in_doubt or habits.is_odd or state.is_beyond_limits):
                learn_habits(state, habits, sensors.usual[column], value, step)
            standard = standard_value(habits, traits, value)
            state.earlier_step = state.standard_step
            state.standard_step = standard - state.standard if state.seen else 0.0
            state.standard = standard
            state.is_unusual = abs(step) > _UNUSUAL_STEP * max(state.recent_step, habits.step)
        unusual_steps += state.is_unusual
    return unusual_steps


@inlined
def _follow_own_signals(sensors: Sensors, sensor: int, row: Floats, time: float, unusual_steps: int) -> None:
    """Put each reading of one row through the tests that compare it with its own column's past.

    These tests look for a value that stays flat, is unlike the other sensors', jumps to a new level, or zigzags. The
    reading then becomes the column's last one in the sensor's state. `unusual_steps` is the number of the row's columns
    that changed abruptly.
    """
    states = sensors.states[sensor]
    for column in range(len(row)):
        state = states[column]
        if not state.is_present:
            if state.is_unusual:
                note_joint_jump(states, unusual_steps)
            continue
        habits = sensors.habits[sensor, column]
        traits = sensors.traits[column]
        physics = sensors.physics[column]
        fleet = sensors.fleet[column]
        value = row[column]
        step = _step_to(state, traits, value)
        elapsed = (time - state.last_time) / sensors.interval
        intervals = max(elapsed, 1.0) if state.seen and elapsed >= 0 else math.inf
        is_rest = is_resting(traits, physics, value)
        follow_flat_line(state, habits, value, time, sensors.interval)
        if physics.regional:
            follow_neighbours(state, fleet, value != 0, time, sensors.interval)
        if habits.is_odd:
            follow_peers(state, habits, value, step, time)
        if not (traits.is_angle or state.odd_votes) and (
            state.is_beyond_limits or not _is_being_learned(state, habits)
        ):
            jumped = is_jump(state, habits, traits, physics, step, intervals)
            is_large = jumped or abs(state.standard_step) > habits.reversal_limit
            is_shared = is_large and is_step_shared(states, state, traits)
            if jumped and not state.shift_run:
                # A jump that other columns share is an event, unless it leaves the range far behind.
                is_event = is_shared or (unusual_steps > 1 and spans_outside(habits, value) < 0.5)
                jumped = not (is_event or is_rest or is_resting(traits, physics, state.last))
            follow_shift(state, habits, traits, physics, value, time, jumped)
            compare_with_fleet(state, fleet, sensors.reporting, sensors.interval)
            is_excused = is_shared or physics.switches or intervals > LASTING or shift_fault(state) == Fault.UNIT
            follow_roughness(state, habits, traits, time, is_excused)
        if state.shift_run == 1:
            note_joint_jump(states, unusual_steps)
        if not (state.shift_run or state.odd_votes):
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
    """Update each column's prediction error, from its sensor's other columns and from the other sensors."""
    states = sensors.states[sensor]
    slot = np.floor(time / sensors.interval)
    for column in range(len(states)):
        state = states[column]
        traits = sensors.traits[column]
        if not traits.is_judged or traits.is_angle or state.is_passed_over:
            continue
        if math.isinf(min(traits.apart_limit[0], traits.apart_limit[1]) * traits.leeway[RELATION]):
            state.is_apart = False
            continue
        neighbours = neighbours_value(sensors.fleet[column], state, slot)
        relation, prediction, is_supported = predict(states, traits, neighbours)
        is_learned = not _is_being_learned(state, sensors.habits[sensor, column])
        has_plainer_fault = state.flat_fault > 0 or state.is_rough or state.is_odd or shift_fault(state) != Fault.NONE
        has_plainer_fault |= state.fault == Fault.FROZEN or has_lasting_breach(state)
        if state.is_present and is_supported and is_learned and not has_plainer_fault:
            follow_relation(state, traits, relation, state.standard - prediction, time)
        elif state.is_present:
            state.is_apart = False
            state.apart = state.astray = 0
            state.apart_since = time
        if not state.is_present or state.fault or state.shift_run or state.is_apart:
            state.trusted = trusted_value(prediction + state.baseline[relation])
        elif is_learned:
            join_neighbours(sensors.fleet[column], state, slot)
    isolate_fault(states)


@inlined
def _judgement(
    state: Record, habits: Record, traits: Record, physics: Record, ignored: int, time: float, interval: float
) -> tuple[Fault, Flag, float]:
    """Return the fault of one column's current reading, its flag, and the time at which the fault began.

    If several tests have found a fault, a fixed order decides. An impossible value comes first, then a dead or frozen
    signal, and a departure from related columns comes last. `ignored` is the bit mask of the faults that the user has
    turned off. With no fault, the result is `Fault.NONE`, `Flag.GOOD` and NaN.
    """
    breach, flag, since = limits_judgement(state, time)
    if breach != Fault.NONE:
        return breach, flag, since
    if state.flat_fault == Fault.DEAD and _is_on(ignored, Fault.DEAD):
        return Fault.DEAD, Flag.BAD if state.flat_flag == Flag.BAD else Flag.SUSPECT, state.flat_since
    if state.flat_fault == Fault.FROZEN and _is_on(ignored, Fault.FROZEN):
        return Fault.FROZEN, Flag.BAD if state.flat_flag == Flag.BAD else Flag.SUSPECT, state.flat_since
    if state.is_odd and _is_on(ignored, Fault.UNLIKE_PEERS):
        return Fault.UNLIKE_PEERS, Flag.SUSPECT, state.odd_since
    is_rough = state.is_rough and _is_on(ignored, rough_fault(state))
    if is_rough and shift_fault(state) != Fault.UNIT and is_wild(state, habits, traits, physics):
        return rough_fault(state), Flag.BAD, state.rough_since
    if _is_on(ignored, shift_fault(state)):
        return shift_fault(state), Flag.SUSPECT, state.shift_since
    if traits.is_judged and is_still(state, habits, traits, physics) and _is_on(ignored, Fault.FROZEN):
        return Fault.FROZEN, Flag.SUSPECT, state.still_since
    if is_rough:
        return rough_fault(state), Flag.SUSPECT, state.rough_since
    apart = Fault.DRIFT if abs(state.apart) > state.astray else Fault.OUT_OF_STEP
    if has_parted(state, time, interval) and _is_on(ignored, apart):
        return apart, Flag.SUSPECT, state.apart_since
    return Fault.NONE, Flag.GOOD, math.nan


@inlined
def _decide(sensors: Sensors, sensor: int, time: float, ignored: Ints) -> None:
    """Give each column of a sensor's current row its fault, its flag and the time at which the fault began.

    The outcome is stored in the column's state. Besides the tests' results, it covers a long gap, columns that fail
    together, and a sensor that is still being learned. A column whose reading is out of time order keeps the judgement
    that it had. `ignored` has each column's bit mask of the faults that the user has turned off.
    """
    states = sensors.states[sensor]
    compare_columns(states, sensors.traits)
    joint_since = failing_since(states)
    for column in range(len(states)):
        state = states[column]
        habits = sensors.habits[sensor, column]
        traits = sensors.traits[column]
        physics = sensors.physics[column]
        if state.is_passed_over:
            continue
        if state.is_present:
            judge_flat_line(state, habits, traits, physics)
        fault, flag, since = _judgement(state, habits, traits, physics, ignored[column], time, sensors.interval)
        is_outage = state.missing > max(LASTING, _BLANKS_IN_AN_OUTAGE * traits.usual_blank)
        if is_outage and state.seen and traits.is_judged and _is_on(ignored[column], Fault.MISSING):
            fault, flag, since = Fault.MISSING, Flag.MISSING, state.missing_since
        fails_jointly = state.is_in_probe and not math.isnan(joint_since)
        if fault == Fault.NONE and fails_jointly and _is_on(ignored[column], Fault.PROBE):
            fault, flag, since = Fault.PROBE, Flag.SUSPECT, joint_since
        if fault == Fault.NONE and traits.is_judged and (not state.seen or _is_being_learned(state, habits)):
            flag = Flag.UNCHECKED if state.seen else Flag.MISSING
        if fault != Fault.NONE and not state.fault:
            reset_errors(states)
        if state.clear_run < 2 and not state.fault:  # the first good reading after an episode stays good
            state.clear_since = time
        if fault == Fault.NONE:
            state.clear_run = min(state.clear_run + 1, 2)
        elif state.age + 1 >= BRIEF:
            state.clear_run = 0
        state.age = min(state.age + 1, MOST_COUNTED) if fault != Fault.NONE else 0
        state.fault = fault.value
        state.flag = flag.value
        state.since = min(max(since, state.clear_since), time) if fault != Fault.NONE else math.nan


@inlined
def _take_new_levels(sensors: Sensors, sensor: int, row: Floats, moments: Floats) -> None:
    """Accept the new level of each column of a sensor that a user says was recalibrated.

    `moments` has the time in seconds of each column's last recalibration, or NaN if it had none.
    """
    for column in range(len(row)):
        if sensors.traits[column].is_judged:
            state = sensors.states[sensor, column]
            habits = sensors.habits[sensor, column]
            follow_recalibration(state, habits, row[column], moments[column], sensors.interval)


@inlined
def _report(state: Record, value: float, time: float, out: Results, column: int, row: int) -> None:
    """Write health's judgement on one cell from the column's state into the arrays of `out`."""
    fault, flag = int(state.fault), int(state.flag)
    age = max(state.age, state.flat_run - 1 if state.is_present else 0, state.shift_run if fault else 0)
    if has_lasting_breach(state):  # such a sensor gets no estimates
        age = max(age, state.impossible_span, LASTING + 1)
    since = state.since
    if state.is_passed_over:
        fault, flag = untimely_judgement(state, value, time)
        age = LASTING + 1 if fault == Fault.TIME else state.age if fault else 0
        since = math.nan
        if state.is_impossible and not (fault and fault != Fault.TIME and flag == Flag.BAD):
            fault, flag = Fault.OUT_OF_RANGE.value, Flag.BAD.value
    out.fault[column, row] = fault
    out.flag[column, row] = flag
    out.age[column, row] = age
    out.since[column, row] = since
    out.is_aside[column, row] = state.is_passed_over
    if out.evidence.size:
        evidence = out.evidence[column, row]
        evidence.still_run = state.still_run
        evidence.roughness = state.roughness
        evidence.missed = state.missed
        evidence.apart = abs(state.apart)
        evidence.astray = state.astray


@compiled
def judge(sensors: Sensors, batch: Batch, sensor_of_row: Ints, order: Ints, out: Results) -> None:
    """Run health's tests on a batch's rows, update the sensors' states, and write health's judgements into `out`.

    `order` lists the rows to judge, in time order. `sensor_of_row` has each row's index into the arrays of `sensors`.
    """
    for row in order:
        sensor = sensor_of_row[row]
        values = batch.values[row]
        time = batch.times[row]
        ignored = batch.ignored[batch.key_of_row[row]]
        if batch.recalibrated.size:
            _take_new_levels(sensors, sensor, values, batch.recalibrated[row])
        unusual_steps = _take_in(sensors, sensor, values, time, batch.is_ahead[row], ignored)
        _follow_own_signals(sensors, sensor, values, time, unusual_steps)
        _follow_relations(sensors, sensor, time)
        _decide(sensors, sensor, time, ignored)
        for column in range(len(values)):
            _report(sensors.states[sensor, column], values[column], time, out, column, row)
