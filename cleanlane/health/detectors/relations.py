"""A column that parts from what the sensor's other columns, and the other sensors, say that it should read.

One column that changes while all that it moves with stay put is a fault. All of them changing together is weather.
"""

import math
from typing import TypeVar

import numpy as np

from cleanlane.arrays import Floats
from cleanlane.compiled import inlined
from cleanlane.health.records import ALONE, AMONG_NEIGHBOURS, LASTING, RELATION, Record, Records

BASELINE_MEMORY = 400  # readings
_MEMORY = 12  # readings
_DAY = 86400  # seconds
_ERRORS_OF_LATE = 3.2  # the least limit, in long-run mean errors; a relation is looser in some seasons
_SLOWER_WHEN_APART = 4
_LARGEST_ERROR = 2.5  # limits; so that a spike counts for little
_MOST_LEEWAY = 20  # usual errors
_LEFT_TO_LAST = 0.6  # of the limit
FARTHEST = 8.0  # standard values
_UNSOUND_PARTNER = -2  # times its weight, so that support is positive while two thirds of the weight are sound
_SHARED_STEP = 0.5  # the share of a step that partners must account for
_NOT_MOVED = 0.75  # of the score of a column that has stayed at its own mean

Value = TypeVar("Value", float, Floats)


@inlined
def standard_value(habits: Record, traits: Record, value: Value) -> Value:
    """The distance from the sensor's level in its own scale; on a logarithmic one, for a skewed column."""
    if traits["is_skewed"]:
        return np.arcsinh((value - habits["level"]) / habits["bend"] + 1) - math.asinh(1)
    return (value - habits["level"]) / habits["scale"]


@inlined
def neighbours_value(fleet: Record, state: Record, slot: float) -> float:
    """The other sensors' mean standard value in the interval before this one; NaN if they had none.

    The present interval would depend on which sensor's reading came first.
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
    """Let a sound reading count for the other sensors, once in each interval."""
    if slot == fleet.slot and state.slot != slot:
        state.slot = slot
        state.contribution = state.trusted
        fleet.total += state.contribution
        fleet.count += 1


@inlined
def predict(states: Records, traits: Record, neighbours: float) -> tuple[int, float, bool]:
    """The relation that applies, its prediction, and whether two thirds of its weight rest on sound readings."""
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
    """Whether the steps of a column's partners account for most of its own."""
    expected = 0.0
    for place in range(traits.partner_count):
        partner = states[traits.partners[place]]
        expected += 0.0 if not partner.is_present else traits.weights[ALONE, place] * partner.standard_step
    return expected / state.standard_step > _SHARED_STEP


@inlined
def follow_relation(state: Record, traits: Record, relation: int, error: float, time: float) -> None:
    """Keep the running means of a relation's error, and of its size, each divided by its limit."""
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
    """Whether a column has been apart for longer than a day and than `LASTING` readings.

    Most real departures, such as the sun on one room, come back sooner. A drift does not.
    """
    lasted = time - state.apart_since
    return state.is_apart and (lasted > LASTING if math.isinf(interval) else lasted > max(_DAY, LASTING * interval))


@inlined
def relative_error(state: Record) -> float:
    """How far the column is from its relation, over the limit. Above 1 it is too far."""
    return max(abs(state.apart), state.astray)


@inlined
def isolate_fault(states: Records) -> None:
    """Mark at most one more column as apart. A fault also raises the errors of the columns that are predicted from it.

    The faulty one is the furthest from its relation, measured in its own usual errors.
    Twin sensors have like errors, so the one that has moved from its own mean goes first.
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
    """A column has been found faulty, so forget the errors that it caused in the others."""
    for state in states:
        if not (state.is_apart or state.shift_run):
            state.apart = state.astray = 0


@inlined
def clipped(value: float, most: float) -> float:
    """The value, kept within `most` of zero."""
    return min(max(value, -most), most)


@inlined
def trusted_value(standard: float) -> float:
    """A standard value, clipped so that one wild reading cannot spoil the predictions of other columns."""
    return clipped(standard, FARTHEST)
