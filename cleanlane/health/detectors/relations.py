"""Detects a column that departs from what its sensor's other columns, and the other sensors, predict for it.

One column that changes while its related columns stay put is a fault. All of them changing together is weather.

A *relation* is a linear regression on *standard values*, which are distances from a sensor's level in its own scale.
Its inputs are the column's *partners* (other columns of the same sensor), and optionally its *neighbours* (the other
sensors' mean in the same column). The test follows

    departure = standard value − prediction − long-run mean of that error

A column is *apart* once the running mean of the departure, or of the departure's size, exceeds its learned limit. It
stays apart until both means are under 0.6 of their limits. A column that is apart for over a day, and for over 48
intervals, has the fault `drift` or `out_of_step`.
"""

import math
from typing import TypeVar

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.compiled import inlined
from cleanlane.health.records import ALONE, AMONG_NEIGHBOURS, LASTING, RELATION, Record, Records

BASELINE_MEMORY = 400  # the memory of a relation's long-run mean error (its baseline), in readings
_MEMORY = 12  # the memory of the running mean of the departure, in readings
_DAY = 86400  # seconds
_ERRORS_OF_LATE = 3.2  # a limit is at least this many long-run mean errors, as a relation is looser in some seasons
_SLOWER_WHEN_APART = 4  # the baseline's memory is this many times longer while the column is apart
_LARGEST_ERROR = 2.5  # a departure is clipped to this many times its limit, so that a spike counts for little
_MOST_LEEWAY = 20  # the cap on `state.leeway`, in usual errors
_LEFT_TO_LAST = 0.6  # a column stays apart until its error falls under this share of the limit
FARTHEST = 8.0  # the largest standard value that is used to predict other columns
_UNSOUND_PARTNER = -2  # the factor on an unsound partner's weight. Support is positive while 2/3 of the weight is sound
_SHARED_STEP = 0.5  # the share of a step that partners must account for
_NOT_MOVED = 0.75  # the factor on the score of a column that has stayed at its own mean

Value = TypeVar("Value", float, Floats)


@inlined
def standard_value(habits: Record, traits: Record, value: Value) -> Value:
    """Return a value's distance from the sensor's level, in units of the sensor's scale.

    The level is the sensor's median, and the scale is its standard deviation without outliers. A skewed column, which
    has a long tail of high values, is measured on a logarithmic (arcsinh) scale instead.

    Parameters
    ----------
    habits
        The sensor's usual level, range, steps and limits in this column, as a `HABITS` record.
    traits
        What the sample showed of the column across all sensors, as a `TRAITS` record.
    value
        A reading, or an array of readings, in the column's unit.

    Examples
    --------
    >>> standard_value({"level": 20.0, "scale": 2.0}, {"is_skewed": False}, 23.0)
    1.5
    """
    if traits["is_skewed"]:
        return np.arcsinh((value - habits["level"]) / habits["bend"] + 1) - math.asinh(1)
    return (value - habits["level"]) / habits["scale"]


@inlined
def neighbours_value(fleet: Record, state: Record, slot: float) -> float:
    """Return the other sensors' mean standard value in the previous time slot, or NaN if they had none.

    A standard value is a reading's distance from its sensor's median, in that sensor's standard deviations. A time slot
    is one reporting interval long. The current slot is not used, because its mean would depend on which sensor's
    reading came first. The call also moves `fleet` on when a new slot begins.

    Parameters
    ----------
    fleet
        What all sensors have lately read in this column, as a `FLEET` record. It is updated in place.
    state
        The running state of one sensor's column, as a `STATE` record.
    slot
        The reading's time slot, which is its time in whole reporting intervals.
    """
    if slot != fleet.slot:
        follows = slot == fleet.slot + 1
        if follows or not fleet.slot - LASTING <= slot < fleet.slot:
            fleet.earlier_total = fleet.total if follows else 0.0
            fleet.earlier_count = fleet.count if follows else 0.0
            fleet.slot = slot
            fleet.total = fleet.count = 0.0
    own = 1 if state.slot == fleet.slot - 1 else 0  # this sensor's readings among them
    count = fleet.earlier_count - own
    if slot != fleet.slot or count < 1:
        return math.nan
    return (fleet.earlier_total - own * state.contribution) / count


@inlined
def join_neighbours(fleet: Record, state: Record, slot: float) -> None:
    """Add a sensor's fault-free reading to the sum over all sensors for the current reporting interval.

    The sum is kept in `fleet`, and gives the mean from which the other sensors are predicted in the next interval. The
    reading is added as its distance from the sensor's median, in standard deviations. A sensor counts at most once in
    each interval.

    Parameters
    ----------
    fleet
        What all sensors have lately read in this column, as a `FLEET` record. It is updated in place.
    state
        The running state of one sensor's column, as a `STATE` record. It is updated in place.
    slot
        The reading's time slot, which is its time in whole reporting intervals.
    """
    if slot == fleet.slot and state.slot != slot:
        state.slot = slot
        state.contribution = state.trusted
        fleet.total += state.contribution
        fleet.count += 1


@inlined
def predict(states: Records, traits: Record, neighbours: float) -> tuple[int, float, bool]:
    """Predict a column's standard value from its sensor's related columns and, if possible, from the other sensors.

    A standard value is a distance from the sensor's median, in the sensor's standard deviations. The result has three
    items. The first names the regression that was used: `ALONE` without the other sensors, or `AMONG_NEIGHBOURS` with
    them. The second is the prediction. The third says whether over two thirds of the regression's weight rest on
    readings that are present and not in doubt.

    Parameters
    ----------
    states
        The `STATE` record of each of one sensor's columns.
    traits
        The `TRAITS` record of the column to predict, which holds the regression's inputs and weights.
    neighbours
        The other sensors' mean standard value in this column, or NaN if there is none.
    """
    relation = ALONE if math.isnan(neighbours) or not traits.neighbour_weight else AMONG_NEIGHBOURS
    prediction = traits.neighbour_weight * neighbours if relation == AMONG_NEIGHBOURS else 0.0
    support = abs(traits.neighbour_weight) if relation == AMONG_NEIGHBOURS else 0.0
    for place in range(traits.partner_count):
        partner = states[traits.partners[place]]
        weight = traits.weights[relation, place]
        prediction += weight * partner.trusted
        support += abs(weight) * (
            _UNSOUND_PARTNER if not partner.is_present or partner.fault or partner.shift_run or partner.is_apart else 1
        )
    return relation, prediction, support > 0


@inlined
def is_step_shared(states: Records, state: Record, traits: Record) -> bool:
    """Return whether a column's latest change is mostly explained by the changes in its sensor's other columns.

    That is so if the regression on those columns predicts over half of the change, which suggests a real event.

    Parameters
    ----------
    states
        The `STATE` record of each of one sensor's columns.
    state
        The `STATE` record of the column in question. Its last step must not be zero.
    traits
        That column's `TRAITS` record, which names the related columns and holds their weights.
    """
    expected = 0.0
    for place in range(traits.partner_count):
        partner = states[traits.partners[place]]
        expected += 0.0 if not partner.is_present else traits.weights[ALONE, place] * partner.standard_step
    return expected / state.standard_step > _SHARED_STEP


@inlined
def follow_relation(state: Record, traits: Record, relation: int, error: float, time: float) -> None:
    """Update the running means of how far a column departs from its prediction.

    `state.apart` is the mean of the signed departure, and `state.astray` is the mean of its size. Each is divided by
    its limit, so a size over 1 is too far. The departure is measured from the long-run mean error, which this function
    also updates. Once both means are under 0.6, the function clears `state.is_apart`, which marks the column as too far
    from its prediction.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record. It is updated in place.
    traits
        What the sample showed of the column across all sensors, as a `TRAITS` record.
    relation
        The regression that made the prediction: `ALONE` or `AMONG_NEIGHBOURS`.
    error
        The reading minus its prediction, in standard values (units of the sensor's scale).
    time
        The reading's time, in seconds.

    Examples
    --------
    The limit is 1. A column that has matched its prediction so far now lies 2 above it, for 12 readings.

    >>> from cleanlane.health.records import STATE, TRAITS
    >>> states, traits = np.zeros(1, STATE).view(np.recarray), np.zeros(1, TRAITS).view(np.recarray)[0]
    >>> traits.apart_limit = traits.astray_limit = traits.leeway = 1
    >>> states.compared = BASELINE_MEMORY
    >>> for minute in range(12):
    ...     follow_relation(states[0], traits, ALONE, error=2.0, time=60.0 * minute)
    >>> isolate_fault(states)
    >>> round(float(states[0].apart), 1), bool(states[0].is_apart)
    (1.3, True)
    """
    baseline = state.baseline[relation]
    departure = error - baseline
    if state.compared[relation] < LASTING and not state.is_apart:
        departure = 0.0
    elif abs(error) < abs(departure):  # a return toward the relation that the sample showed is a recovery
        departure = error if error * departure > 0 else 0.0
    of_late = _ERRORS_OF_LATE * state.usual_error
    apart_limit = max(traits.apart_limit[relation], of_late) * traits.leeway[RELATION]
    astray_limit = max(traits.astray_limit[relation], of_late) * traits.leeway[RELATION]
    state.apart += (clipped(departure / apart_limit, _LARGEST_ERROR) - state.apart) / _MEMORY
    size = min(abs(departure) / astray_limit, _LARGEST_ERROR)
    state.astray += (size - state.astray) / (2 * _MEMORY)
    state.leeway = astray_limit / max(state.usual_error, astray_limit / _MOST_LEEWAY)

    if not state.shift_run and (state.is_apart or not state.fault):
        state.compared[relation] = min(state.compared[relation] + 1, BASELINE_MEMORY)
        memory = state.compared[relation] * (_SLOWER_WHEN_APART if state.is_apart else 1)
        change = error - baseline
        if state.compared[relation] > LASTING:
            change = clipped(change, apart_limit)
        state.baseline[relation] += change / memory
        state.usual_error += (min(abs(change), astray_limit) - state.usual_error) / memory
        state.standard_mean += (clipped(state.standard, FARTHEST) - state.standard_mean) / memory

    if relative_error(state) < _LEFT_TO_LAST:
        state.is_apart = False
        state.apart_since = time


@inlined
def has_parted(state: Record, time: float, interval: float) -> bool:
    """Return whether a column has been far from its prediction for over a day and over `LASTING` (48) intervals.

    The prediction comes from the sensor's other columns and from the other sensors. Most real departures from it, such
    as the sun on one room, come back sooner. A drift does not. In a stream without times, the limit is 48 rows of the
    stream.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record.
    time
        The reading's time, in seconds.
    interval
        The usual time between two readings, in seconds. It is infinite if the stream has no times.

    Examples
    --------
    >>> from types import SimpleNamespace as Fields
    >>> state = Fields(is_apart=True, apart_since=0)
    >>> [has_parted(state, time=hours * 3600, interval=60) for hours in (8, 25)]
    [False, True]
    """
    lasted = time - state.apart_since
    return state.is_apart and (lasted > LASTING if math.isinf(interval) else lasted > max(_DAY, LASTING * interval))


@inlined
def relative_error(state: Record) -> float:
    """Return how far a column has lately been from its prediction, as a multiple of its limit.

    Over 1 is too far.

    Parameters
    ----------
    state
        The running state of one sensor's column, as a `STATE` record.
    """
    return max(abs(state.apart), state.astray)


@inlined
def isolate_fault(states: Records) -> None:
    """Find the column of a sensor that most likely causes its prediction errors, and mark it if its error is too large.

    Each column is predicted from the others, so one faulty column raises the errors of several. At most one more column
    therefore gets the mark `is_apart` in each call. The column chosen is the furthest from its prediction, measured in
    its own usual errors. Two columns that measure the same thing have like errors, so the one that has moved from its
    own mean is preferred.

    Parameters
    ----------
    states
        The `STATE` record of each of one sensor's columns. The records are updated in place.
    """
    worst = -1
    most = 0.0
    for column in range(len(states)):
        state = states[column]
        has_moved = (state.standard - state.standard_mean) * state.apart > 0
        score = relative_error(state) * state.leeway * (1.0 if has_moved else _NOT_MOVED)
        if not (state.is_apart or state.fault) and score > most:
            worst = column
            most = score
    if worst >= 0 and relative_error(states[worst]) > 1:
        states[worst].is_apart = True
        reset_errors(states)


@inlined
def reset_errors(states: Records) -> None:
    """Zero the running prediction errors of a sensor's columns, after one column has been found faulty.

    The faulty column may have caused those errors. A column keeps its errors if it is itself marked as far from its
    prediction, or is in a level shift.

    Parameters
    ----------
    states
        The `STATE` record of each of one sensor's columns. The records are updated in place.
    """
    for state in states:
        if not (state.is_apart or state.shift_run):
            state.apart = state.astray = 0


@inlined
def clipped(value: float, most: float) -> float:
    """Return a number clipped to the range from `-most` to `most`.

    Parameters
    ----------
    value
        The number to clip, in any unit.
    most
        The largest size allowed, in the same unit.
    """
    return min(max(value, -most), most)


@inlined
def trusted_value(standard: float) -> float:
    """Return a standardised reading clipped to ±8 standard deviations, for use in predicting other columns.

    One extreme reading then cannot spoil those predictions.

    Parameters
    ----------
    standard
        A reading's distance from its sensor's level, in units of the sensor's scale.
    """
    return clipped(standard, FARTHEST)
