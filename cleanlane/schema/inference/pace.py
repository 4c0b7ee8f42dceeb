"""Infers how a sample's sensors report: on a regular schedule, at uneven times, or when their value changes.

A step, in this module, is the time between two consecutive readings of one sensor.
"""

import numpy as np

from cleanlane.arrays import Floats, Ints

_JITTER = 0.25  # How far a step may be off the schedule, in intervals.
_REGULAR_SHARE = 0.8  # On a regular schedule, at least this share of the steps is a whole number of intervals.
_SILENCE = 10  # A step of over this many intervals is a silence.
_FEWEST_SILENCES = 5
_SILENT_SHARE = 0.3  # A sensor that is silent for over this share of the time may be reporting on change.
# The share of steps that must be pauses, of 3 to 10 intervals, for mostly even times to count as uneven. A sensor that
# is switched off at night has silences, but no pauses.
_LEAST_PAUSES = 0.01
_FEWEST_STEPS = 30
# A sensor with a deadband repeats its value in at most this share of steps. It mostly moves by just the deadband.
_MOST_REPEATS = 0.02


def usual_interval(times: Floats, keys: Ints) -> float | None:
    """Return the median number of seconds between two consecutive readings of one sensor.

    The rows must be sorted by key and time. Repeated times are ignored. Return None if no sensor has two different
    times.
    """
    steps = _steps(times, keys)
    return float(np.median(steps)) if len(steps) else None


def regular_interval(times: Floats, keys: Ints) -> float | None:
    """Return the period in seconds of the regular schedule that the readings follow, or None if there is none.

    Some scheduled readings may be absent. The rows must be sorted by key and time.
    """
    steps = _steps(times, keys)
    if not len(steps):
        return None
    shortest = np.quantile(steps, 0.1, method="lower")
    tick = float(np.median(steps[steps < 1.5 * shortest]))
    ticks = steps / tick
    is_on_a_tick = np.abs(ticks - ticks.round()) < _JITTER
    return tick if is_on_a_tick.mean() >= _REGULAR_SHARE and np.mean(ticks < 1.5) > 0.3 else None


def is_reported_on_change(values: Floats, times: Floats, keys: Ints) -> bool:
    """Return whether a column seems to be reported only when its value changes.

    The times of its readings must be uneven. The column must also have long silences, or move by one deadband (a fixed
    least change) at a time. The rows must be sorted by key and time.
    """
    is_known = ~np.isnan(values)
    values, times, keys = values[is_known], times[is_known], keys[is_known]
    steps = _steps(times, keys)
    if len(steps) < _FEWEST_STEPS:
        return False
    intervals = steps / np.median(steps)
    is_silence = intervals > _SILENCE
    pauses = np.mean((intervals > 3) & ~is_silence)
    if np.mean(np.abs(intervals - 1) < _JITTER) >= _REGULAR_SHARE and pauses < _LEAST_PAUSES:
        return False
    if is_silence.sum() >= _FEWEST_SILENCES and steps[is_silence].sum() > _SILENT_SHARE * steps.sum():
        return True
    moves = np.abs(np.diff(values))[np.diff(keys) == 0]
    return bool(np.mean(moves == 0) <= _MOST_REPEATS and np.median(moves) <= 1.5 * np.quantile(moves, 0.05))


def _steps(times: Floats, keys: Ints) -> Floats:
    steps = np.diff(times)[np.diff(keys) == 0]
    return steps[steps > 0]
